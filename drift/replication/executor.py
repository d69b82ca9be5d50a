"""Carrying out a table's steps. Data goes first and state second.

A write that a replay would get wrong is preceded by an intent, which the next run settles.
In a plan, whose ledger is read-only, the same steps are printed and counted, and not made.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from uuid import uuid4

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.codes import Code
from drift.errors import DriftError, TableError
from drift.modes.base import staged
from drift.planning.narration import describe_change, describe_step
from drift.planning.steps import (
    Alter,
    Apply,
    Backfill,
    Create,
    Rewrite,
    SetProperties,
    Step,
    foreign_columns,
)
from drift.replication.prepared import Prepared
from drift.replication.tenants.shared import SharedTarget
from drift.replication.tenants.tenant import Tenant
from drift.reporting.table_result import TableResult
from drift.rows.casts import align, in_utc
from drift.rows.differences import Differences
from drift.rows.discards import WAITING, count_rows
from drift.rows.keys import Key, Match
from drift.rows.past import is_past
from drift.rows.replacement import IS_NEW
from drift.rows.reshape import as_fields, with_comments
from drift.rows.versions import in_micros
from drift.schema.changes import AddColumn, DropColumn
from drift.schema.columns import OP, RUN_ID, SYNCED_AT, Field, named
from drift.schema.events import SchemaEvent
from drift.schema.plan import Plan
from drift.schema.positions import Revision
from drift.spark.extract import FEW_ROWS
from drift.spark.failures import summarise
from drift.spark.sql import literal
from drift.state.model import Columns, Load, Migration, Outcome
from drift.state.table_store import TableStore
from drift.target import writes
from drift.target.locate import quarantine_name
from drift.target.protocol import (
    KEY_PROPERTY,
    QUARANTINE_OF,
    SOURCE_PROPERTY,
    Description,
    Target,
    Versions,
)


@dataclass(frozen=True)
class Pending:
    """A table's batch whose differences are still to be written."""

    executor: Executor
    step: Apply
    prepared: Prepared


def commit(
    write: writes.Merge | writes.Append, batches: Sequence[Pending]
) -> dict[str, int] | None:
    """One write for the batch of one table, or for those of a combined target's databases."""
    first = batches[0]
    # No replay would find again what a repair has put right, and so none would tell of it.
    is_repair = any(event.kind == "repaired" for event in first.step.outcome.events)
    if is_repair or not first.prepared.mode.can_repeat:
        tag = write.tag if isinstance(write, writes.Append) else uuid4().hex
        TableStore.begin_append({each.executor.store: each.step.outcome for each in batches}, tag)
    first.executor.store.ledger.require_sole_use()
    return first.executor.commits.write(write)


class Executor:
    def __init__(
        self,
        store: TableStore,
        result: TableResult,
        target: Target,
        open_target: Callable[[str], Target],
        tenant: Tenant | None = None,
    ) -> None:
        self.store, self.result, self.target, self.tenant = store, result, target, tenant
        # Where writes go and revisions come from. Those of a combined target are its epochs.
        self.commits: Target | SharedTarget = tenant.shared if tenant else target
        self.side_table = cache(open_target)  # a child, quarantine or staging table, by its name
        self.is_plan = store.ledger.is_read_only
        self._known: Revision | None = None  # what the run takes the target to be
        self._is_overtaken = False

    def describe(self, *, expected: Sequence[str] = ()) -> Description | None:
        found = self.target.describe(expected=expected) if expected else self.commits.describe()
        return self.tenant.own_description(found) if found and self.tenant else found

    def read(self, version: str | None = None) -> DataFrame:
        if self.tenant and version is not None:
            raise TableError(
                "One database's part of a combined target has no earlier versions.",
                Code.REQUEST_REFUSED,
            )
        rows = self.target.read(version)
        return self.tenant.own_rows(rows) if self.tenant else rows

    def start_from(self, revision: Revision | None) -> None:
        """The first look counts: a later one may already include another writer's commit."""
        self._known = self._known or revision

    # The steps of a batch

    def execute(self, steps: Sequence[Step], prepared: Prepared) -> None:
        for step in steps:
            self.result.steps += describe_step(step)
            if isinstance(step, Backfill):
                updates = self._backfill(prepared)
                step, prepared = Apply(step.outcome(updates.written)), prepared.writing(updates)
            if not self.is_plan:
                prepared = self._write(step, prepared)
            if not isinstance(step, SetProperties):
                self.finish(step, prepared)
            elif step.outcome:
                self.store.finish(step.outcome, self._settled())

    def _backfill(self, prepared: Prepared) -> Differences:
        assert prepared.fill
        stored = prepared.stored if self.is_plan else self.read()
        return staged(prepared.mode.backfill(prepared.fill, stored, prepared.key, prepared.batch))

    def _write(
        self, step: Create | Alter | Rewrite | SetProperties | Apply, prepared: Prepared
    ) -> Prepared:
        """Returns the batch with the differences that the write has found, if it looked itself."""
        match step:
            case Create():
                self._create(step, prepared)
            case Alter():
                self._begin_change(step)
                self.commits.write(writes.Alter(step.plan.changes))
            case Rewrite():
                self._rewrite(step, prepared)
            case SetProperties():
                self.store.claim()
                if prepared.nullable:
                    self.commits.write(writes.AllowNulls(prepared.nullable))
                own = writes.SetProperties(step.properties)
                if write := self.tenant.properties(own) if self.tenant else own:
                    self.commits.write(write)
            case Apply():
                if prepared.differences and not step.is_written:
                    return prepared.writing(self._apply(step, prepared, prepared.differences))
        return prepared

    def _create(self, step: Create, prepared: Prepared) -> None:
        batch = prepared.batch
        rows = prepared.mode.first_rows(align(batch.extract.rows, step.plan.casts), batch)
        rows = as_fields(self._stamped(rows, step.plan), step.plan.fields)
        count, is_merged = batch.extract.count, prepared.proposal.merges
        write = writes.Create(
            with_comments(rows, batch.comments),
            step.properties,
            batch.partition_by,
            tag=self.store.begin_create(step.outcome),
            is_long=count > FEW_ROWS,
            rows_per_file=writes.rows_per_file(count, len(step.plan.fields)) if is_merged else None,
        )
        self.commits.write(self.tenant.creation(write) if self.tenant else write)

    def _rewrite(self, step: Rewrite, prepared: Prepared) -> None:
        assert prepared.found
        rows = prepared.stored
        if step.from_batch:
            rows = prepared.mode.replacement(prepared.batch, rows, step.plan)
        marker = [Field(IS_NEW, "boolean")] * bool(step.from_batch and step.foreign)
        rows, keeps_time = as_fields(rows, (*step.plan.fields, *marker)), "false"
        if prepared.mode.settings.synced_at_column:  # It may be all that tells when a row went.
            keeps_time = is_past(rows) if step.plan.retypes or prepared.filled else "true"
        rows = self._stamped(rows, step.plan, keeps_time=keeps_time)
        self._begin_change(step)
        write = (
            self.tenant.rewrite(rows, step.plan)
            if self.tenant
            else writes.Rewrite(rows, step.plan.changes, prepared.found.revision)
        )
        if isinstance(write, writes.Rewrite):
            write = replace(write, nullable=prepared.nullable)
        self.commits.write(replace(write, foreign=step.foreign))

    def _begin_change(self, step: Alter | Rewrite) -> None:
        store, plan = self.store, step.plan
        store.ledger.require_sole_use()
        if self.tenant:
            self.tenant.before_change(plan)
        if plan.retypes and isinstance(self.commits, Versions):
            store.begin_migration(step.outcome, plan, pinned=self.commits.pin())
        elif plan.changes:
            store.begin_schema_change(
                step.outcome, plan, described=describe_change(plan.changes[0])
            )

    def _apply(self, step: Apply, prepared: Prepared, differences: Differences) -> Differences:
        is_large = prepared.batch.size == "large" and not self.target.traits.finds_keys
        write = self.write_of(differences, prepared, is_large=is_large)
        made = commit(self._own(write), [Pending(self, step, prepared)])
        return differences if made is None else replace(differences, counts=made)

    def write_of(
        self, differences: Differences, prepared: Prepared, *, is_large: bool
    ) -> writes.Merge | writes.Append:
        stamped = replace(differences, rows=self._stamped(differences.rows, prepared.plan))
        number = self.store.state.appends + 1
        return prepared.mode.write(stamped, prepared.key, is_large=is_large, number=number)

    def _own(self, write: writes.Merge | writes.Append) -> writes.Merge | writes.Append:
        return self.tenant.changes(write) if self.tenant else write

    def _stamped(self, rows: DataFrame, plan: Plan, *, keeps_time: str = "false") -> DataFrame:
        """Audit columns are kept up for as long as the target has them, so that none misleads."""
        stamps, now = {}, datetime.now(UTC)
        if synced_at := named(plan.fields, SYNCED_AT):
            time = f"timestamp_micros({in_micros(now)})"
            time = in_utc(time, source="timestamp", target=synced_at.type)
            if synced_at.type == "string":  # It has seconds, as the id of one of dlt's loads does.
                time = literal(f"{now.timestamp():.6f}")
            stored = SYNCED_AT if SYNCED_AT in rows.columns else "NULL"
            stamps[SYNCED_AT] = F.expr(f"coalesce(IF({keeps_time}, {stored}, NULL), {time})")
        if named(plan.fields, RUN_ID):
            stamps[RUN_ID] = F.lit(self.store.ledger.run_id)
        return rows.withColumns(stamps) if stamps else rows

    def finish(self, step: Create | Alter | Rewrite | Apply, prepared: Prepared) -> None:
        revision = self._settled(is_new=isinstance(step, Create))
        leaves_files = bool(prepared.differences) and isinstance(self.target, Versions)
        self.store.finish(step.outcome, revision, writes=isinstance(step, Apply) and leaves_files)
        result = self.result
        if isinstance(step, Create):
            result.table_created, result.rows_written = True, prepared.batch.extract.count
        elif not isinstance(step, Apply):
            changes = step.plan.changes
            result.columns_added += [c.column for c in changes if isinstance(c, AddColumn)]
            result.columns_dropped += [c.column for c in changes if isinstance(c, DropColumn)]
            result.rows_deleted += prepared.rows_dropped
        elif prepared.differences:
            result.rows_written += prepared.differences.written
            result.rows_deleted += prepared.differences.deleted
        else:
            return
        result.status = "ok"

    def _settled(self, *, is_new: bool = False) -> Revision | None:
        """The revision to record. Another writer's commit must stay ahead of it, to be seen."""
        if self.is_plan:
            return self._known
        now, gap = self.commits.after_writes(None if is_new else self._known)
        if gap and not self._is_overtaken:
            self.result.caveats.append(
                f"someone else changed the target during this run ({gap.reason}); "
                "the next sync deals with that"
            )
        self._is_overtaken = not is_new and (self._is_overtaken or bool(gap))
        self._known = self._known if self._is_overtaken else now
        return self._known

    # The tables beside the target

    def quarantine(self, changes: DataFrame, *, operations: Collection[str] | None) -> None:
        """`operations` is None for a quarantine table that does not exist yet."""
        if self.is_plan:
            return
        store, target = self.store, self.side_table(quarantine_name(self.store.state))
        # Noted first: a run that does not know of an entry would not supersede it.
        store.count_quarantined(max(1, store.state.quarantined))
        store.ledger.flush()
        if operations is None:
            properties = {KEY_PROPERTY: "[]", SOURCE_PROPERTY: QUARANTINE_OF + self.result.table}
            target.write(writes.Create(changes.drop(OP), properties))
        else:
            key = Key(("entry_id", "quarantined_at"), (None, None), has_nulls=False)
            target.write(writes.Merge(changes, Match(key), operations))
        store.count_quarantined(count_rows(target.read().where(WAITING)))

    def begin_staging(self, load: Load) -> None:
        self.discard_staging()
        # What a load with no record left there would otherwise be published along. It goes
        # first, since the next run would resume a load that is on record.
        self._discard(load)
        self.store.begin_staging(load)
        self.store.ledger.flush()

    def stage(self, load: Load, rows: DataFrame, *, tag: str, is_first: bool) -> None:
        properties = {SOURCE_PROPERTY: f"staging of {self.result.table}"}
        write = writes.Create(rows, properties, tag=tag) if is_first else writes.Append(rows, tag)
        self.side_table(load.target).write(write)

    def discard_staging(self) -> None:
        if self.is_plan or not (load := self.store.state.load):
            return
        try:
            self._discard(load)
        except DriftError:
            raise
        except Exception as error:
            # The target is right, and must not fail for good for want of a privilege.
            self.result.caveats.append(
                f"the staging table {load.target} could not be removed ({summarise(error)}); "
                "drop it by hand"
            )
        self.store.end_staging()

    def _discard(self, load: Load) -> None:
        staging = self.side_table(load.target)
        if not (found := staging.describe()):
            return
        names = (self.result.table, *self.store.state.former_names)
        if found.properties.get(SOURCE_PROPERTY) not in [f"staging of {name}" for name in names]:
            raise TableError(
                f"{load.target}, where this load is staged, is another table's. Move it.",
                Code.TARGET_TAKEN,
            )
        staging.write(writes.Drop())

    # What the guard forbids

    def replace_values(
        self, rows: DataFrame, plan: Plan, after: Columns, basis: Revision, nullable: Sequence[str]
    ) -> None:
        is_ours, store = self._is_ours(), self.store
        store.ledger.require_sole_use()
        store.begin_removal(after, plan)
        hashed = [event.column for event in plan.events if event.column and event.kind == "hashed"]
        rewrite = writes.Rewrite(rows, plan.changes, basis, hashed=hashed, nullable=nullable)
        write = self.tenant.rewrite(rows, plan) if self.tenant else rewrite
        foreign = [name for name in foreign_columns(plan.fields, after) if name not in hashed]
        self.commits.write(replace(write, foreign=foreign))
        self.commits.write(writes.Purge())  # The formats' statistics have such values too.
        store.finish(Outcome(), self._settled() if is_ours else store.state.revision)

    def replace_quarantined(self, entries: DataFrame) -> None:
        self.store.ledger.require_sole_use()
        self.quarantine(entries, operations=["update"])
        self.side_table(quarantine_name(self.store.state)).write(writes.Purge())

    def drop(self) -> None:
        """Of a child table."""
        self.store.ledger.require_sole_use()
        self.commits.write(writes.Drop())

    # On request

    def roll_back(self, migration: Migration, events: Sequence[SchemaEvent]) -> None:
        assert isinstance(self.commits, Versions)
        # Should this die before the state is saved, the next run sees a restore and reloads.
        self.commits.restore(migration.version)
        found = self.describe()
        self.store.roll_back(migration, found.revision if found else None, events)

    def remove(self, steps: Sequence[writes.Write]) -> None:
        """Take rows or values out of the target, and leave its position as it is."""
        with self._beside_syncs():
            for write in steps:
                self.commits.write(self._own(write) if isinstance(write, writes.Merge) else write)

    def erase(self, steps: Sequence[writes.Write]) -> None:
        """With no steps, the target has no such row now, but its files may."""
        self.remove([*steps, writes.Purge()])

    def expire(self) -> str | None:
        with self._beside_syncs():
            return self.commits.expire()

    @contextmanager
    def _beside_syncs(self) -> Iterator[None]:
        is_ours = self._is_ours()  # Asked first, since the recorded revision may expire.
        self.store.ledger.require_sole_use()
        yield
        if is_ours:
            self.store.finish(Outcome(), self._settled())

    def erase_quarantined(self, erasure: writes.Merge | None) -> None:
        target = self.side_table(quarantine_name(self.store.state))
        self.store.ledger.require_sole_use()
        if erasure:
            target.write(erasure)
        target.write(writes.Purge())
        self.store.count_quarantined(count_rows(target.read().where(WAITING)))

    def maintain(self, *, keep_hours: int) -> str:
        if self.store.state.intent or not (before := self.describe()):
            raise TableError(
                f"{self.target.name} is missing or half changed. Run sync first.", Code.SYNC_FIRST
            )
        self.start_from(before.revision)
        with self._beside_syncs():
            done = self.commits.maintain(keep_hours=keep_hours)
        self.store.note_maintained()
        return done

    def _is_ours(self) -> bool:
        """If another has written to the target, the recorded revision stays, to show that."""
        revision = self.store.state.revision
        return bool(revision and not self.commits.interference(revision))
