"""The writes of a combined target. Routine ones wait for each other, and make one commit."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from uuid import uuid4

from pyspark.sql import DataFrame

from drift.engine.extract import FEW_ROWS
from drift.engine.failures import summarise
from drift.planning.steps import Alter, Apply, Rewrite, Step
from drift.replication.combining.shared import SharedTarget
from drift.replication.combining.slice import Slice, merge_into
from drift.replication.executor import Executor
from drift.replication.modes.base import Append, Merge
from drift.replication.prepared import Prepared
from drift.reporting.table_result import TableResult
from drift.schema.columns import DATABASE, OP
from drift.schema.events import SchemaEvent
from drift.schema.plan import Plan
from drift.schema.positions import Revision
from drift.state.table_store import TableStore
from drift.target.protocol import Writer

log = logging.getLogger("drift")


@dataclass(frozen=True)
class _Waiting:
    executor: "CombinedExecutor"
    step: Apply
    prepared: Prepared
    write: Merge | Append


@dataclass
class Combination:
    """Between `open` and `close`, batches may wait. Their rows must stay staged so long."""

    shared: SharedTarget
    is_open: bool = False
    _waiting: dict[object, list[_Waiting]] = field(default_factory=lambda: defaultdict(list))
    _failed: list[TableResult] = field(default_factory=list)

    def open(self) -> None:
        self.is_open = True

    def close(self) -> list[TableResult]:
        """Returns those that must be synced again, each alone, so that one fails no other."""
        self.flush()
        self.is_open, failed, self._failed = False, self._failed, []
        return failed

    def add(self, waiting: _Waiting) -> None:
        plan, write = waiting.prepared.plan, waiting.write
        # A column that a database lacks is written as NULL, unless it has old values there.
        kept = frozenset(column.name.lower() for column in plan.retired)
        match = write.on("a", "b") if isinstance(write, Merge) else None
        self._waiting[match, kept].append(waiting)

    def flush(self) -> None:
        while self._waiting:
            _, alike = self._waiting.popitem()
            try:
                self._write(alike)
            except Exception as error:
                log.debug("%s: %s", self.shared.writer.name, summarise(error))
                self._failed += (each.executor.result for each in alike)

    def _write(self, alike: Sequence[_Waiting]) -> None:
        first, tag, ledger = alike[0].write, uuid4().hex, alike[0].executor.store.ledger
        frames = (each.executor.slice.labelled(each.write.rows) for each in alike)
        rows = reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames)
        rows = rows.coalesce(max(1, _count(alike) // FEW_ROWS))
        if isinstance(first, Append) or first.is_numbered:
            for each in alike:
                each.executor.store.intend_append(each.step.outcome, tag)
            ledger.flush()
        ledger.require_sole_use()
        if isinstance(first, Append):
            self.shared.begin_write(changes_table=False)
            self.shared.writer.append(rows, tag=tag)
        else:
            databases = [each.executor.slice.database for each in alike]
            found = (each.prepared.differences for each in alike)
            operations = {op for each in found if each for op in each.counts}
            columns = rows.drop(DATABASE, OP).columns
            merge_into(self.shared, databases, rows, first.key, first.on, columns, operations)
        for each in alike:
            each.executor.finish(each.step, each.prepared)


def _count(alike: Sequence[_Waiting]) -> int:
    found = (each.prepared.differences for each in alike)
    return sum(sum(each.counts.values()) for each in found if each)


class CombinedExecutor(Executor):
    def __init__(
        self,
        store: TableStore,
        result: TableResult,
        open_writer: Callable[[str], Writer],
        combination: Combination,
    ) -> None:
        super().__init__(store, result, open_writer)
        assert isinstance(self._target, Slice)
        self.store, self.result, self.slice = store, result, self._target
        self._combination = combination

    def execute(self, steps: Sequence[Step], prepared: Prepared, *, may_wait: bool = False) -> None:
        state, combination, last = self.store.state, self._combination, steps[-1]
        if prepared.found and not (state.revision or state.reload_due):
            # Should this be killed, the rows that it has left must not pass for another job's.
            note = "the target has other databases already"
            self.store.require_reload(
                "its first load was cut off", [SchemaEvent("created", action="join", note=note)]
            )
        differences = prepared.differences
        if any(isinstance(step, Alter | Rewrite) for step in steps):
            combination.flush()  # What waits has the columns and types of now.
        elif (
            may_wait
            and combination.is_open
            and isinstance(last, Apply)
            and differences
            and differences.written <= FEW_ROWS
            and not self.finds_keys
        ):
            super().execute(steps[:-1], prepared)
            write = self._to_write(differences, prepared, is_large=False)
            return combination.add(_Waiting(self, last, prepared, write))
        super().execute(steps, prepared)

    def _rewrite(self, rows: DataFrame, plan: Plan, basis: Revision) -> None:
        self.slice.rewrite_by(rows, plan)
