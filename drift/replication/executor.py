"""The only code that writes to a target. Data goes first and state second.

A write that a replay would get wrong is preceded by an intent, which the next run settles.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from uuid import uuid4

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.codes import Code
from drift.errors import DriftError, TableError
from drift.modes.base import Append, Merge, staged
from drift.planning.narration import describe_change, describe_step
from drift.planning.steps import Alter, Apply, Backfill, Create, Rewrite, SetProperties, Step
from drift.replication.prepared import Prepared
from drift.reporting.table_result import TableResult
from drift.rows.casts import align
from drift.rows.differences import Differences
from drift.rows.discards import WAITING, count_rows
from drift.rows.keys import Key
from drift.rows.reshape import as_fields, with_comments
from drift.rows.versions import in_micros
from drift.schema.changes import AddColumn, Change, DropColumn, steps_done, trace
from drift.schema.columns import OP, POSITION, RUN_ID, SYNCED_AT, named
from drift.schema.events import SchemaEvent
from drift.schema.plan import Plan
from drift.schema.positions import Revision
from drift.spark.extract import FEW_ROWS
from drift.spark.failures import summarise
from drift.spark.sql import literal
from drift.state.model import Intent, Load, Migration, Outcome
from drift.state.table_store import TableStore
from drift.target.locate import quarantine_name
from drift.target.protocol import (
    KEY_PROPERTY,
    SOURCE_PROPERTY,
    Description,
    Target,
    Versions,
    Writer,
)

Write = Create | Alter | Rewrite | SetProperties | Apply


class Executor:
    can_load = True  # in the ways that write while they read

    def __init__(
        self, store: TableStore, result: TableResult, open_writer: Callable[[str], Writer]
    ) -> None:
        self._store, self._result, self._writer = store, result, cache(open_writer)
        self._target = self._writer(store.state.target)
        self._known: Revision | None = None  # what the run takes the target to be
        self._is_overtaken = False

    def start_from(self, revision: Revision | None) -> None:
        """The first look counts: a later one may already include another writer's commit."""
        self._known = self._known or revision

    def compared(self, prepared: Prepared, *, is_steady: bool) -> Prepared:
        """A steady table's batch may leave the comparison to its write."""
        may_skip = is_steady and self._target.counts_merges
        return prepared.compared(may_skip=may_skip, takes_any=self._target.finds_keys)

    def view(self, name: str) -> Target:
        return self._writer(name)

    def execute(self, steps: Sequence[Step], prepared: Prepared, *, may_wait: bool = False) -> None:
        """`may_wait` says that nothing else of the table's sync depends on these writes."""
        for step in steps:
            self._result.steps += describe_step(step)
            if isinstance(step, Backfill):
                assert prepared.fill
                stored = self._stored(prepared)
                rows = prepared.mode.backfill(prepared.fill, stored, prepared.key, prepared.batch)
                updates = staged(rows)
                step, prepared = Apply(step.outcome(updates.written)), prepared.writing(updates)
            prepared = self._write(step, prepared)
            if not isinstance(step, SetProperties):
                self.finish(step, prepared)

    def finish(self, step: Create | Alter | Rewrite | Apply, prepared: Prepared) -> None:
        self._store.finish(step.outcome, self._settled(is_new=isinstance(step, Create)))
        self._count(step, prepared)

    def _settled(self, *, is_new: bool = False) -> Revision | None:
        """The revision to record. Another writer's commit must stay ahead of it, to be seen."""
        now, gap = self._target.after_writes(None if is_new else self._known)
        if gap and not self._is_overtaken:
            self._result.caveats.append(
                f"someone else changed the target during this run ({gap.reason}); "
                "the next sync deals with that"
            )
        self._is_overtaken = not is_new and (self._is_overtaken or bool(gap))
        self._known = self._known if self._is_overtaken else now
        return self._known

    def _stored(self, prepared: Prepared) -> DataFrame:
        return self._target.read()

    def _write(self, step: Write, prepared: Prepared) -> Prepared:
        """Returns the batch with the differences that the write has found, if it looked itself."""
        store, target, batch = self._store, self._target, prepared.batch
        match step:
            case Create():
                rows = prepared.mode.first_rows(align(batch.extract.rows, step.plan.casts), batch)
                rows = as_fields(self._stamped(rows, step.plan), step.plan.fields)
                rows, tag = with_comments(rows, batch.comments), store.begin_create(step.outcome)
                is_long = batch.extract.count > FEW_ROWS
                target.create(rows, step.properties, batch.partition_by, tag, is_long=is_long)
            case Alter():
                self._begin_change(step)
                target.alter(step.plan.changes)
            case Rewrite():
                assert prepared.found
                self._begin_change(step)
                rows = batch.extract.rows if step.from_batch else prepared.stored
                rows = as_fields(self._stamped(rows, step.plan), step.plan.fields)
                self._rewrite(rows, step.plan, prepared.found.revision)
            case SetProperties():
                store.claim()
                target.set_properties(step.properties)
            case Apply():
                if prepared.differences and not step.is_written:
                    made = self._apply(prepared.differences, prepared, step.outcome)
                    return prepared.writing(made)
        return prepared

    def _rewrite(self, rows: DataFrame, plan: Plan, basis: Revision) -> None:
        self._target.rewrite(rows, plan.changes, basis=basis)

    def _stamped(self, rows: DataFrame, plan: Plan) -> DataFrame:
        """Audit columns are kept up for as long as the target has them, so that none misleads."""
        now = f"timestamp_micros({in_micros(datetime.now(UTC))})"
        stamps = {SYNCED_AT: now, RUN_ID: literal(self._store.ledger.run_id)}
        present = {name: F.expr(sql) for name, sql in stamps.items() if named(plan.fields, name)}
        return rows.withColumns(present) if present else rows

    def to_write(
        self, differences: Differences, prepared: Prepared, *, is_large: bool
    ) -> Merge | Append:
        stamped = replace(differences, rows=self._stamped(differences.rows, prepared.plan))
        number = self._store.state.appends + 1
        return prepared.mode.write(stamped, prepared.key, is_large=is_large, number=number)

    def _begin_change(self, step: Alter | Rewrite) -> None:
        store, plan = self._store, step.plan
        store.ledger.require_sole_use()
        if plan.retypes and isinstance(self._target, Versions):
            store.begin_migration(step.outcome, plan, pinned=self._target.pin())
        elif plan.changes:
            store.begin_schema_change(
                step.outcome, plan, described=describe_change(plan.changes[0])
            )

    def _apply(self, differences: Differences, prepared: Prepared, outcome: Outcome) -> Differences:
        write = self.to_write(differences, prepared, is_large=prepared.batch.size == "large")
        if isinstance(write, Merge):
            self._store.ledger.require_sole_use()
            if write.is_numbered:
                self._store.begin_append(outcome)
            columns, operations = write.rows.drop(OP).columns, differences.counts
            made = self._target.merge(
                write.rows, key=write.key, on=write.on, columns=columns, operations=operations
            )
            return differences if made is None else replace(differences, counts=made)
        self._target.append(write.rows, tag=self._store.begin_append(outcome))
        return differences

    def _count(self, step: Create | Alter | Rewrite | Apply, prepared: Prepared) -> None:
        result = self._result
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

    def count_created(self) -> int:
        return self._target.count_created()

    # After a kill

    def recover(self) -> None:
        """Settle a dead run's intent. One that never reached the target is planned anew."""
        store, target, intent = self._store, self._target, self._store.state.intent
        if self.can_load:
            target.clear_scratch()
        if not intent:
            return
        if not (found := target.describe()):
            return store.abandon()
        # What others have written since must stay ahead of the revision that goes on record.
        if intent.tag:
            written = target.revision_of(intent.tag) or self._merged(intent, found)
            return store.finish(Outcome(), written) if written else store.abandon()
        done = steps_done(basis=intent.basis, changes=intent.changes, found=found.fields)
        if done is None:
            return store.require_reload(
                "a schema change was interrupted, and then the target was altered by hand"
            )
        if done == 0:
            # An upgrade is a commit of its own before the changes, and may have been made.
            fields = tuple(trace(intent.basis, intent.changes))
            lacking = target.upgrades(fields, intent.changes)
            made = (e for e in intent.events if e.kind == "protocol" and e.note not in lacking)
            return store.abandon(tuple(made))
        before = store.state.revision
        has_gap = before and target.interference(before)
        if remaining := intent.changes[done:]:
            self._finish_change(remaining)
        store.finish(Outcome(), before if has_gap else target.revision())

    def _merged(self, intent: Intent, found: Description) -> Revision | None:
        """A merge has no tag, but a numbered one leaves its number in the rows."""
        before, number = self._store.state.revision, intent.after.appends
        if not (before and number > self._store.state.appends and named(found.fields, POSITION)):
            return None
        if self._target.read().where(f"startswith({POSITION}, '{number:010d}:')").isEmpty():
            return None
        return before if self._target.interference(before) else found.revision

    def _finish_change(self, remaining: Sequence[Change]) -> None:
        self._target.alter(remaining)

    # The tables beside the target

    def quarantine(self, changes: DataFrame, *, operations: Collection[str] | None) -> None:
        """`operations` is None for a quarantine table that does not exist yet."""
        store, rows = self._store, changes.drop(OP)
        target = self._writer(quarantine_name(store.state))
        # Noted first: a run that does not know of an entry would not supersede it.
        store.count_quarantined(max(1, store.state.quarantined))
        store.ledger.flush()
        if operations is None:
            source = f"quarantine of {self._result.table}"
            target.create(rows, {KEY_PROPERTY: "[]", SOURCE_PROPERTY: source}, (), uuid4().hex)
        else:
            key = Key(("entry_id", "quarantined_at"), (None, None), has_nulls=False)
            target.merge(
                changes, key=key, on=key.matches, columns=rows.columns, operations=operations
            )
        store.count_quarantined(count_rows(target.read().where(WAITING)))

    def begin_staging(self, load: Load) -> None:
        self.discard_staging()
        self._store.begin_staging(load)
        # What a load with no record left there would otherwise be published along.
        self._discard(load)
        self._store.ledger.flush()

    def stage(self, load: Load, rows: DataFrame, *, tag: str, is_first: bool) -> None:
        staging = self._writer(load.target)
        if is_first:
            staging.create(rows, properties=self._staging_properties, partition_by=(), tag=tag)
        else:
            staging.append(rows, tag=tag)

    def discard_staging(self) -> None:
        if not (load := self._store.state.load):
            return
        try:
            self._discard(load)
        except DriftError:
            raise
        except Exception as error:
            # The target is right, and must not fail for good for want of a privilege.
            self._result.caveats.append(
                f"the staging table {load.target} could not be removed ({summarise(error)}); "
                "drop it by hand"
            )
        self._store.end_staging()

    def _discard(self, load: Load) -> None:
        staging = self._writer(load.target)
        if not (found := staging.describe()):
            return
        names = (self._result.table, *self._store.state.former_names)
        if found.properties.get(SOURCE_PROPERTY) not in [f"staging of {name}" for name in names]:
            raise TableError(
                f"{load.target}, where this load is staged, is another table's. Move it.",
                Code.TARGET_TAKEN,
            )
        staging.discard()

    @property
    def _staging_properties(self) -> dict[str, str]:
        return {SOURCE_PROPERTY: f"staging of {self._result.table}"}

    # On request

    def roll_back(self, migration: Migration, events: Sequence[SchemaEvent]) -> None:
        assert isinstance(self._target, Versions)
        # Should this die before the state is saved, the next run sees a restore and reloads.
        self._target.restore(migration.version)
        found = self._target.describe()
        self._store.roll_back(migration, found.revision if found else None, events)

    def erase(self, name: str, keys: DataFrame | None, key: Key) -> None:
        """`name` is the target's or its quarantine's. With no `keys`, it has no such row now."""
        store, target = self._store, self._writer(name)
        revision = store.state.revision
        # Another writer's trace must stay.
        is_ours = name == store.state.target and revision and not target.interference(revision)
        store.ledger.require_sole_use()
        if keys is not None:
            rows = keys.selectExpr("*", f"'delete' AS {OP}")
            target.merge(rows, key=key, on=key.matches, columns=key.names, operations=["delete"])
        target.purge()
        if is_ours:
            store.finish(Outcome(), self._settled())
        elif name != store.state.target:
            store.count_quarantined(count_rows(target.read().where(WAITING)))

    def maintain(self, name: str, *, keep_hours: int) -> str:
        """`name` is the target's, or that of a table beside it."""
        target, state = self._writer(name), self._store.state
        if name != state.target and not target.describe():
            return f"{name} is gone"
        if state.intent or not (before := target.describe()):
            raise TableError(f"{name} is missing or half changed. Run sync first.", Code.SYNC_FIRST)
        # The recorded revision may expire. Another writer's trace must stay, though.
        is_ours = (
            name == state.target and state.revision and not target.interference(state.revision)
        )
        done = target.maintain(keep_hours=keep_hours)
        if is_ours:
            self.start_from(before.revision)
            self._store.finish(Outcome(), self._settled())
        return done
