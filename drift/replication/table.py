"""One table of a run: its settings, its state, its target and its result."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from pyspark.sql import SparkSession

from drift.codes import Code
from drift.config import Output, TableSettings
from drift.config.locations import is_path
from drift.config.templates import snake_case
from drift.errors import TableError, TableHeld
from drift.planning.facts import TargetFacts
from drift.planning.steps import Step
from drift.replication.combining.executor import Combination, CombinedExecutor
from drift.replication.combining.shared import SharedTarget
from drift.replication.combining.slice import Slice
from drift.replication.exclusions import remains
from drift.replication.executor import Executor
from drift.replication.partitions import MISMATCH, after, caveats_of, compare
from drift.replication.places import require_role
from drift.replication.prepared import Prepared
from drift.reporting.results import RunResult
from drift.reporting.table_result import TableResult
from drift.source.protocol import Source
from drift.spark.sql import is_reserved
from drift.spark.stage import staging_in
from drift.state.ledger import Ledger
from drift.state.model import Outcome, TableState
from drift.state.table_store import ChildStore, TableStore
from drift.target.formats import open_target
from drift.target.locate import related_name
from drift.target.partitions import Partition
from drift.target.protocol import (
    KEY_PROPERTY,
    SOURCE_PROPERTY,
    WRITER_PROPERTY,
    Description,
    Writer,
)
from drift.target.renaming import SnakeCased, in_snake_case
from drift.target.scratch import open_scratch
from drift.words import counted

_S = TypeVar("_S", bound=Source)


@dataclass(frozen=True)
class Run:
    id: str
    spark: SparkSession
    ledger: Ledger
    output: Output
    executor: type[Executor]
    started: float = 0.0  # on the monotonic clock
    _combinations: dict[str, Combination] = field(default_factory=dict)

    def result(self, tables: list[TableResult], **more: Any) -> RunResult:
        run = RunResult(self.id, tables, seconds=round(time.monotonic() - self.started, 2), **more)
        ignored = ((t.table, text) for t in tables for text in t.caveats if MISMATCH in text)
        run.warnings += [f"{name}: {text}." for name, text in ignored]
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
        new = replace(new, is_copy=origin[-1].endswith(f" as {settings.destination}"))
        state = self.ledger.state(result.table) or new
        if state.target != target and not database and self._has_moved(state, target):
            state = _relocated(state, target.rpartition("/")[0], plain)
        if (state.target, state.database) != (target, database):
            # The old position tells nothing about another target.
            state = replace(new, names=state.names)
        elif not (state.revision or state.intent):
            state = replace(state, plain_target=plain, naming=new.naming)
        return self._with_state(result, state, settings)

    def _has_moved(self, state: TableState, target: str) -> bool:
        """Whether the table on record is now in another folder, under the same name."""
        folders = (state.target.rpartition("/"), target.rpartition("/"))
        if not (state.revision and folders[0][1:] == folders[1][1:] and is_path(target)):
            return False
        with suppress(Exception):  # The table meets the same error, and reports it.
            found = self.writer(replace(state, target=target)).describe()
            return bool(found and found.revision.table_id == state.revision.table_id)
        return False

    def recorded(self, name: str) -> Table:
        """For work that needs no settings of the table's."""
        state = self.ledger.state(name)
        assert state
        return self._with_state(TableResult(name, state.target), state, TableSettings())

    def writer(self, state: TableState) -> Writer:
        target = open_target(self.spark, self.output, state.target)
        return in_snake_case(target) if state.naming == "snake_case" else target

    @cached_property
    def _members(self) -> dict[str, dict[str, TableState]]:
        members: dict[str, dict[str, TableState]] = defaultdict(dict)
        for name, state in self.ledger.states().items():
            if state.database and state.revision:
                members[state.target][name] = state
        return members

    def combination(self, name: str, state: TableState) -> Combination:
        if state.target not in self._combinations:
            members = self._members[state.target]
            writer = self.writer(next(iter(members.values()), state))
            shared = SharedTarget(writer, self.ledger, list(members))
            self._combinations[state.target] = Combination(shared)
        self._combinations[state.target].shared.members.add(name)
        return self._combinations[state.target]

    def _with_state(self, result: TableResult, state: TableState, settings: TableSettings) -> Table:
        if state.database and not state.revision:  # It takes the names that the others have.
            others = self._members[state.target].values()
            state = replace(state, naming=next(iter(others), state).naming)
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
        state, is_partitioned = store.state, not settings.cluster_by
        self.combination = run.combination(store.name, state) if state.database else None
        shared = self.combination and self.combination.shared
        self._whole = shared.writer if shared else run.writer(state)
        own = Slice(shared, store, is_partitioned=is_partitioned) if shared else self._whole

        def open_writer(name: str) -> Writer:
            return own if name == state.target else open_target(run.spark, run.output, name)

        self.executor = (
            CombinedExecutor(store, result, open_writer, self.combination)
            if self.combination and run.executor is Executor
            else run.executor(store, result, open_writer)
        )
        self.target = self.executor.view(store.state.target)
        self.found: Description | None = None  # the target, as `open` saw it
        self._partitions: tuple[Partition, ...] | None = None
        self._reported: list[str] = []

    @property
    def state(self) -> TableState:
        return self.store.state

    def staging(self) -> AbstractContextManager[None]:
        """The block in which the table's batches are read and written."""
        run = self.run
        if self.combination and self.combination.is_open:  # It has one for all its databases.
            return nullcontext()

        def warn(text: str) -> None:
            self.result.caveats.append(text)

        scratch = open_scratch(run.spark, run.output, self.state.target, warn, run.ledger.has_claim)
        return staging_in(scratch if self.executor.can_load else None)

    def child(self, name: str) -> Table:
        naming = self.state.naming
        place = related_name(
            self.state.target, snake_case(name) if naming == "snake_case" else name
        )
        new = TableState(place, (name,), naming=naming)
        state = self.state.children.get(name.lower(), new)
        result = TableResult(f"{self.result.table}__{state.origin[0]}", state.target)
        # An item that leaves its list is gone, whatever becomes of deleted parents.
        settings = self.settings.model_copy(update={"on_delete": "delete"})
        store = ChildStore(self.store, name, state, result.schema_update)
        return Table(self.run, settings, store, result)

    def open(self) -> Description | None:
        """Finish what a dead run began, and look at the target."""
        self.executor.recover()
        self.found, self._partitions = self.target.describe(), None
        self.executor.start_from(self.found.revision if self.found else None)
        return self.found

    def expect(self, names: Sequence[str]) -> None:
        """Look again at a target that is being adopted, which may have these columns."""
        if isinstance(self._whole, SnakeCased):
            self._whole.expect(names)
            if self.combination:
                self.combination.shared.look_again()
            self.found = self.target.describe()

    def other_databases(self) -> list[TableState] | None:
        """None unless the target is a combined one."""
        shared = self.combination.shared if self.combination else None
        return shared.states(but=self.state.database) if shared else None

    @property
    def partitions(self) -> tuple[Partition, ...]:
        """The target's, as `open` saw it."""
        if self._partitions is None:
            self._partitions = self.target.partitions() if self.found else ()
        return self._partitions

    def require_own(self, *, adopt: bool = False) -> None:
        """Refuse a target whose properties say that it is another's, or adopt it."""
        properties = self.found.properties if self.found else {}
        source, writer = properties.get(SOURCE_PROPERTY), properties.get(WRITER_PROPERTY)
        require_role(self.found, self.state.target, "target")
        names = (self.result.table, *self.state.former_names)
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
        found, state, target = self.found, self.state, self.target
        is_free, gap = False, None
        if found and not state.revision:
            writer = found.properties.get(WRITER_PROPERTY)
            is_free = writer in (None, state.writer_id) and target.read().isEmpty()
        elif found and state.revision and state.position and found.revision != state.revision:
            gap = target.interference(state.revision)
        return TargetFacts(bool(found), is_free, gap, self.executor.can_load)

    def compared(self, prepared: Prepared) -> Prepared:
        """Only a comparison finds a key that is stored twice, as after a change of collation."""
        is_steady = prepared.batch.extract.shape == self.state.shape and not self.state.former_key
        return self.executor.compared(prepared, is_steady=is_steady)

    def plan(self, prepared: Prepared, outcome: Outcome) -> list[Step]:
        shape, forms = prepared.batch.extract.shape, prepared.batch.forms
        properties = {
            **self.run.output.table_properties,
            **self.target.own_properties(shape, forms, prepared.mode.unique_key(shape)),
            KEY_PROPERTY: json.dumps(list(shape.key), ensure_ascii=False),
            SOURCE_PROPERTY: self.result.table,
            WRITER_PROPERTY: self.store.writer_id,
        }
        if not self.found:
            self.result.columns = [
                {
                    "name": snake_case(c.name) if self.state.naming == "snake_case" else c.name,
                    "source_type": str(c.declared or c.type),
                    "target_type": self.target.stored_type(c.type),
                }
                for c in shape.columns
            ]
        asked = prepared.batch.partition_by
        found = (
            after(prepared.plan, self.partitions) if self.found else tuple(map(Partition, asked))
        )
        outcome = replace(outcome, partitioning=compare(asked, found))
        return prepared.steps(self.state, self.target, outcome, properties)

    def report_caveats(self, source: Source) -> None:
        """Put first in the result what the source cannot promise, and what the lake lacks."""
        state, caveats = self.state, source.caveats()
        view = self.executor.view
        caveats += remains(self.store, self.settings, source.review(), self.found, view)
        new = self.result.table_created and state.naming == "snake_case" and state.shape
        if new and (words := [n for n in map(snake_case, new.names) if is_reserved(n)]):
            caveats.append(f"{', '.join(words)}: a word of SQL, so queries must put it in quotes")
        if state.to_backfill:
            caveats.append(
                f"{', '.join(state.to_backfill)}: older rows may differ (backfill: false)"
            )
        for name, each in {"": state, **state.children}.items():
            withheld = each.withheld and [f"{', '.join(each.withheld)}: kept out by the contract"]
            texts = (*each.caveats, *withheld, *caveats_of(each.partitioning, is_child=bool(name)))
            caveats += [f"{name}.{text}" if name else text for text in texts]
        if state.quarantined:
            caveats.append(
                f"the quarantine table holds {counted(state.quarantined, 'row')}, whole or in "
                "part; replay brings them in once the contract allows"
            )
        others = [each for each in self.result.caveats if each not in self._reported]
        self._reported, self.result.caveats = caveats, [*dict.fromkeys((*caveats, *others))]
