"""One table of a run: its settings, its state, its target and its result."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, TypeVar

from pyspark.sql import DataFrame, SparkSession

from drift.codes import Code
from drift.config import Output, TableSettings
from drift.config.locations import is_path
from drift.config.templates import snake_case
from drift.errors import TableError, TableHeld
from drift.planning.facts import TargetFacts
from drift.planning.steps import Alter, Apply, Rewrite, Step
from drift.replication.combined_batch import CombinedBatch
from drift.replication.executor import Executor, Pending
from drift.replication.naming import given_names, require_fitting_names, unused_names
from drift.replication.partitions import compare, doubt, mismatch, with_signs
from drift.replication.places import require_role
from drift.replication.prepared import Prepared
from drift.replication.recovery import recover
from drift.replication.stored_hashes import hashes_property, stored_hashes
from drift.replication.tenants.shared import SharedTarget
from drift.replication.tenants.tenant import Tenant
from drift.replication.turn import Turn
from drift.reporting.results import RunResult
from drift.reporting.table_result import TableResult
from drift.rows.differences import live
from drift.schema.columns import DATABASE, Column
from drift.schema.events import SchemaEvent
from drift.schema.positions import Gap, Revision
from drift.source.protocol import Source
from drift.spark.sql import is_reserved
from drift.spark.stage import staging_in
from drift.state.ledger import Ledger
from drift.state.model import Outcome, TableState
from drift.state.proofs import verified_at
from drift.state.table_store import ChildStore, TableStore
from drift.target.formats import open_target
from drift.target.locate import related_name
from drift.target.partitions import Partition
from drift.target.protocol import (
    KEY_PROPERTY,
    SOURCE_PROPERTY,
    WRITER_PROPERTY,
    Assessment,
    Description,
    Format,
    Proposal,
    Target,
)
from drift.target.scratch import open_scratch
from drift.words import counted

_S = TypeVar("_S", bound=Source)


@dataclass(frozen=True)
class Run:
    id: str
    spark: SparkSession
    ledger: Ledger
    output: Output
    started: float = 0.0  # on the monotonic clock
    opened_at: datetime = field(default_factory=partial(datetime.now, UTC))  # before any position
    turn: Turn = field(default_factory=Turn)
    # A copy of the run for another session shares these.
    listed: set[tuple[str, ...]] = field(default_factory=set)  # the tables that the settings find
    _combined: dict[str, CombinedBatch] = field(default_factory=dict)
    _warnings: dict[tuple[str, str], str | None] = field(default_factory=dict)

    @property
    def is_plan(self) -> bool:
        return self.ledger.is_read_only

    def warn(self, about: tuple[str, str], text: str | None) -> None:
        """For the run's result. A later word on the same table and subject replaces this one."""
        self._warnings[about] = text

    def result(self, tables: list[TableResult], **more: Any) -> RunResult:
        for table in tables:
            state = self.ledger.state(table.table)
            table.verified_at = verified_at(state.proofs) if state else None
        run = RunResult(self.id, tables, seconds=round(time.monotonic() - self.started, 2), **more)
        run.warnings += [text for _, text in sorted(self._warnings.items()) if text]
        return run

    def table(
        self,
        result: TableResult,
        origin: tuple[str, ...],
        settings: TableSettings,
        plain_target: str | None = None,
    ) -> Table:
        """`result` names the table and its target."""
        target, database = result.target or "", origin[0] if settings.combine_as else None
        plain = None if plain_target == target else plain_target
        new = TableState(target, origin, None, None, plain, self.output.naming, database)
        new = replace(new, is_copy=settings.source_of(origin) != origin)
        state = self.ledger.state(result.table) or new
        if state.target != target and not database and self._has_moved(state, target):
            state = _relocated(state, target.rpartition("/")[0], plain)
        if (state.target, state.database) != (target, database):
            state = state.moved_to(new)
        elif not (state.revision or state.intent):
            state = replace(state, plain_target=plain, naming=new.naming)
        return self._with_state(result, state, settings)

    def _has_moved(self, state: TableState, target: str) -> bool:
        """Whether the table on record is now in another folder, under the same name."""
        folders = (state.target.rpartition("/"), target.rpartition("/"))
        if not (state.revision and folders[0][1:] == folders[1][1:] and is_path(target)):
            return False
        with suppress(Exception):  # The table meets the same error, and reports it.
            found = self.target(replace(state, target=target)).describe()
            return bool(found and found.revision.table_id == state.revision.table_id)
        return False

    def recorded(self, name: str) -> Table:
        """For work that needs no settings of the table's."""
        state = self.ledger.state(name)
        assert state
        return self._with_state(TableResult(name, state.target), state, TableSettings())

    def target(self, state: TableState) -> Target:
        return open_target(self.spark, self.output, state.target, state.naming)

    @cached_property
    def _members(self) -> dict[str, dict[str, TableState]]:
        members: dict[str, dict[str, TableState]] = defaultdict(dict)
        for name, state in self.ledger.states().items():
            if state.database and state.revision:
                members[state.target][name] = state
        return members

    @cached_property
    def _old_hashes(self) -> dict[str, tuple[Column, ...]]:
        """By combined target, the columns that each of its databases must hash the old way."""
        found: dict[str, dict[str, Column]] = defaultdict(dict)
        for state in (each for each in self.ledger.states().values() if each.database):
            columns = (*(state.shape.columns if state.shape else ()), *state.retired)
            found[state.target] |= {c.name.lower(): c for c in columns if c.has_old_hash}
        return {target: tuple(each.values()) for target, each in found.items()}

    def combined(self, name: str, state: TableState) -> CombinedBatch:
        if state.target not in self._combined:
            members = self._members[state.target]
            target = self.target(next(iter(members.values()), state))
            for member in members.values():
                target.name_columns(member.stored_names)
            shared = SharedTarget(target, self.ledger, list(members))
            self._combined[state.target] = CombinedBatch(shared)
        self._combined[state.target].shared.members.add(name)
        return self._combined[state.target]

    def _with_state(self, result: TableResult, state: TableState, settings: TableSettings) -> Table:
        if state.database and not state.revision:  # It takes the names that the others have.
            others = self._members[state.target].values()
            state = replace(state, naming=next(iter(others), state).naming)
        if state.database:
            state = replace(state, others_hashes=self._old_hashes.get(state.target, ()))
        store = TableStore(self.ledger, result.table, state, result.schema_update)
        return Table(self, settings, store, result)


def _relocated(state: TableState, folder: str, plain: str | None = None) -> TableState:
    """With all that names its place. A staged load starts anew."""
    intent, point = state.intent, state.migration
    return replace(
        state,
        target=f"{folder}/{state.target.rpartition('/')[2]}",
        plain_target=plain,
        children={name: _relocated(child, folder) for name, child in state.children.items()},
        intent=intent and replace(intent, after=_relocated(intent.after, folder, plain)),
        migration=point and replace(point, before=_relocated(point.before, folder, plain)),
        load=None,
    )


class Table:
    def __init__(
        self, run: Run, settings: TableSettings, store: TableStore, result: TableResult
    ) -> None:
        self.run, self.settings, self.store, self.result = run, settings, store, result
        self.combined = run.combined(store.name, store.state) if store.state.database else None
        shared = self.combined.shared if self.combined else None
        tenant = Tenant(shared, store, is_partitioned=not settings.cluster_by) if shared else None
        target = shared.target if shared else run.target(store.state)
        target.name_columns(settings.stored_names, settings.history_columns)
        open_by_name = partial(open_target, run.spark, run.output)
        self.executor = Executor(store, result, target, open_by_name, tenant)
        self.target: Format = target  # Its rows come through `read`, which knows whose they are.
        self.found: Description | None = None  # the target, as `open` saw it
        self._assessed: tuple[Proposal, Assessment] | None = None
        self._reported: list[str] = []
        self._expected = tenant.expected if tenant else []

    @property
    def state(self) -> TableState:
        return self.store.state

    def staging(self) -> AbstractContextManager[None]:
        """The block in which the table's batches are read and written."""
        run = self.run
        if self.combined and self.combined.is_open:  # It has one for all its databases.
            return nullcontext()

        def warn(text: str) -> None:
            self.result.caveats.append(text)

        scratch = open_scratch(run.spark, run.output, self.state.target, warn, run.ledger.has_claim)
        return staging_in(None if run.is_plan else scratch)

    def child(self, name: str, former_name: str = "") -> Table:
        """With no record under its name, it takes over the one of its former name."""
        naming = self.state.naming
        place = related_name(
            self.state.target, snake_case(name) if naming == "snake_case" else name
        )
        new = TableState(place, (name,), naming=naming)
        children = self.state.children
        state = children.get(name.lower()) or children.get(former_name.lower(), new)
        result = TableResult(f"{self.result.table}__{state.origin[0]}", state.target)
        # An item that leaves its list is gone, whatever becomes of deleted parents.
        settings = self.settings.model_copy(update={"on_delete": "delete", "own": frozenset()})
        store = ChildStore(self.store, name, state, result.schema_update)
        return Table(self.run, settings, store, result)

    def open(self) -> Description | None:
        """Finish what a dead run began, and look at the target."""
        columns = (*(self.state.shape.columns if self.state.shape else ()), *self.state.retired)
        require_fitting_names(self.settings, self.target.spelling, (c.name for c in columns))
        recover(self.executor)
        self.found, self._assessed = self.executor.describe(), None
        self.executor.start_from(self.found.revision if self.found else None)
        return self.found

    def expect(self, names: Sequence[str]) -> None:
        """Look again, if another tool or database may have given these columns other names."""
        spelling, known = self.target.spelling, set(self._expected)
        require_fitting_names(self.settings, spelling, names)
        self._expected += (new := [name for name in names if name not in known])
        if not (self.found and new):
            return
        if self.combined and spelling.given:
            self.found, self._assessed = self.executor.describe(), None
        elif not (self.combined or self.state.shape) and any(spelling(n) != n for n in new):
            self.found, self._assessed = self.executor.describe(expected=self._expected), None

    def read(self, version: str | None = None) -> DataFrame:
        """Its rows in the target, now or as of a revision's version."""
        return self.executor.read(version)

    def has_rows(self) -> bool:
        return bool(self.found) and not live(self.read()).isEmpty()

    def interference(self, since: Revision) -> Gap | None:
        return self.executor.commits.interference(since)

    def may_have_lost_rows(self) -> bool:
        """Whether the target, as `open` saw it, is new, gone or changed by someone else."""
        found, revision = self.found, self.state.revision
        if not (found and revision):
            return True
        return found.revision != revision and bool(self.interference(revision))

    def is_untouched(self) -> bool:
        """Whether the target and its children are as they were left. This takes no Spark job."""
        state, executor = self.state, self.executor
        children = ((executor.side_table(each.target), each) for each in state.children.values())
        return not any(
            target.has_moved(each.revision, each.writer_id)
            for target, each in ((executor.commits, state), *children)
            if each.revision
        )

    def assess(self, prepared: Prepared) -> Assessment:
        """The checks and the steps of a batch share one answer."""
        proposal, tenant = prepared.proposal, self.executor.tenant
        if not (self._assessed and self._assessed[0] == proposal):
            asked = tenant.proposal(proposal) if tenant else proposal
            found = self.executor.target.assess(asked)
            self._assessed = proposal, tenant.own_assessment(found) if tenant else found
        return self._assessed[1]

    def other_databases(self, like: Sequence[str] = ()) -> list[TableState] | None:
        """None unless the target is a combined one."""
        return self.executor.tenant.others(like) if self.executor.tenant else None

    def require_own(self, *, adopt: bool = False) -> None:
        """Refuse a target whose properties say that it is another's, or adopt it."""
        properties = self.found.properties if self.found else {}
        source, writer = properties.get(SOURCE_PROPERTY), properties.get(WRITER_PROPERTY)
        require_role(self.found, self.state.target, "target")
        names = (self.result.table, *self.state.former_names)
        permit = self.state.permit
        if permit.removal and permit.target == self.state.target and not self.state.revision:
            return  # Its adoption was asked for, and then waited for this approval.
        if source and source.lower() not in map(str.lower, names):
            other = source
        elif writer and self.state.writer_id not in (None, writer):
            other = "a job with another control table"
        else:
            return
        if not adopt:
            raise TableError(
                f"The target {self.state.target} belongs to {other}. Nothing was written. Set "
                "another destination; or to take it over, stop its other writer and run sync "
                "--adopt (adopt=True in Python) for this table.",
                Code.TARGET_UNKNOWN,
            )
        self.store.forget()

    def learn_hashes(self, hashed: Collection[str]) -> None:
        """For a table with no record. A column must not mix two keys or two texts."""
        found, key = self.found, self.settings.hash_key
        stored = stored_hashes(found, self.read, hashed, key) if found else ()
        self.store.note_hashes((*stored, *(self.state.others_hashes if self.combined else ())))

    def require_unpaused(self) -> None:
        if note := self.run.ledger.paused(self.store.name):
            raise TableHeld(
                f"It was paused {note}. Nothing is written until drift resume.", Code.PAUSED
            )

    def look_at(self, source: _S) -> _S:
        source = source.at(self.state)
        self.result.read, self.result.read_reason = source.reader
        return source

    def target_facts(self) -> TargetFacts:
        found, state = self.found, self.state
        is_free, gap = False, None
        if found and not state.revision:
            writer = found.properties.get(WRITER_PROPERTY)
            is_free = writer in (None, state.writer_id) and self.read().isEmpty()
        elif found and state.revision and state.position and found.revision != state.revision:
            gap = self.interference(state.revision)
        if found and state.doubtful_columns:
            limits = self.executor.target.assess(Proposal()).limits
            self.store.narrow_doubt(with_signs(state.doubtful_columns, limits, self.read))
            if names := self.state.doubtful_columns:
                gap = gap or Gap(doubt(names), certain=False)
        return TargetFacts(bool(found), is_free, gap, can_load=not self.run.is_plan)

    def compared(self, prepared: Prepared) -> Prepared:
        """Only a comparison finds a key that is stored twice, as after a change of collation."""
        is_steady = prepared.batch.extract.shape == self.state.shape and not self.state.former_key
        if self.run.is_plan or not is_steady:
            return prepared.compared()
        traits = self.target.traits
        if self.combined and not traits.finds_keys:  # It is compared later, with the others.
            return prepared.compared(may_skip=prepared.batch.size != "large", takes_any=True)
        return prepared.compared(may_skip=traits.counts_merges, takes_any=traits.finds_keys)

    def plan(self, prepared: Prepared, outcome: Outcome) -> list[Step]:
        shape, assessment = prepared.batch.extract.shape, self.assess(prepared)
        properties = {
            **self.run.output.table_properties,
            **assessment.properties,
            **hashes_property((*self.state.retired, *shape.columns), self.found),
            KEY_PROPERTY: json.dumps(list(shape.key), ensure_ascii=False),
            SOURCE_PROPERTY: self.result.table,
            WRITER_PROPERTY: self.store.writer_id,
        }
        if not self.found:
            self.result.columns = [
                {
                    "name": self.target.spelling(c.name),
                    "source_type": str(c.declared or c.type),
                    "target_type": self.target.stored_type(c.type),
                }
                for c in shape.columns
            ]
        if unused := ", ".join(unused_names(self.settings, prepared.plan.fields)):
            text = f"{self.result.table}: column_names names {unused}, which the table lacks."
            self.run.warn((self.result.table, "column_names"), text)
        asked = prepared.batch.partition_by
        found = assessment.partitions if self.found else map(Partition, asked)
        partitioning = compare(asked, [each for each in found if each.column != DATABASE])
        is_complete = outcome.is_complete or prepared.batch.extract.is_complete
        outcome = replace(outcome, partitioning=partitioning, is_complete=is_complete)
        outcome = replace(outcome, is_compared=bool(self.found))
        return prepared.steps(self.state, self.target.traits, assessment, outcome, properties)

    def execute(self, steps: Sequence[Step], prepared: Prepared, *, may_wait: bool = False) -> None:
        """`may_wait` says that nothing else of the table's sync depends on these writes."""
        combined, last, differences = self.combined, steps[-1], prepared.differences
        self.store.note_names(given_names(prepared.plan.fields, self.found, self.target.spelling))
        if combined and not self.run.is_plan:
            if prepared.found and not (self.state.revision or self.state.reload_due):
                self._join()
            if any(isinstance(step, Alter | Rewrite) for step in steps):
                combined.flush()  # What waits has the columns and types of now.
            elif may_wait and isinstance(last, Apply) and combined.takes(differences):
                self.executor.execute(steps[:-1], prepared)
                return combined.add(Pending(self.executor, last, prepared))
            if differences and not (differences.is_compared or self.target.traits.finds_keys):
                prepared = prepared.compared()
        self.executor.execute(steps, prepared)
        self._assessed = None

    def _join(self) -> None:
        """Should its first load be killed, the rows that it leaves must not pass for another's."""
        event = SchemaEvent("created", action="join", note="the target has other databases already")
        self.store.require_reload("its first load was cut off", [event])

    def report_caveats(self, source: Source) -> None:
        """Put first in the result what the source cannot promise, and what the lake lacks."""
        state, caveats = self.state, source.caveats()
        new = self.result.table_created and state.naming == "snake_case" and state.shape
        if new and (words := [n for n in map(self.target.spelling, new.names) if is_reserved(n)]):
            caveats.append(f"{', '.join(words)}: a word of SQL, so queries must put it in quotes")
        if state.to_backfill:
            caveats.append(
                f"{', '.join(state.to_backfill)}: older rows may differ (backfill: false)"
            )
        if state.doubtful_columns and source.facts().given:
            remedy = "Write all rows again with complete=True"
            caveats.append(f"{doubt(state.doubtful_columns)}, such as empty text to NULL. {remedy}")
        name, ignored = self.result.table, mismatch(state.partitioning)
        self.run.warn((name, "partition_by"), ignored and f"{name}: {ignored}.")
        for name, each in {"": state, **state.children}.items():
            withheld = each.withheld and [f"{', '.join(each.withheld)}: kept out by the contract"]
            texts = (*each.caveats, *withheld, *([ignored] if ignored and not name else ()))
            caveats += [f"{name}.{text}" if name else text for text in texts]
        if state.quarantined:
            caveats.append(
                f"the quarantine table holds {counted(state.quarantined, 'row')}, whole or in "
                "part; replay brings them in once the contract allows"
            )
        others = [each for each in self.result.caveats if each not in self._reported]
        self._reported, self.result.caveats = caveats, [*dict.fromkeys((*caveats, *others))]
