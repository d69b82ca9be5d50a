"""The writes of a combined target. Routine ones wait for each other, and make one commit."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from uuid import uuid4

from pyspark.sql import DataFrame

from drift.modes.base import Append, Merge
from drift.planning.steps import Alter, Apply, Rewrite, Step
from drift.replication.combining.comparing import compare_together, form_of
from drift.replication.combining.shared import SharedTarget
from drift.replication.combining.slice import Slice, labelled, merge_into
from drift.replication.executor import Executor
from drift.replication.prepared import Prepared
from drift.reporting.table_result import TableResult
from drift.rows.differences import Differences
from drift.schema.columns import DATABASE, OP
from drift.schema.events import SchemaEvent
from drift.schema.plan import Plan
from drift.schema.positions import Revision
from drift.spark.extract import FEW_ROWS
from drift.spark.failures import summarise
from drift.state.table_store import TableStore
from drift.target.protocol import Writer

log = logging.getLogger("drift")


@dataclass(frozen=True)
class _Waiting:
    executor: "CombinedExecutor"
    step: Apply
    prepared: Prepared

    def finish(self) -> None:
        self.executor.finish(self.step, self.prepared)


@dataclass(frozen=True)
class _Share:
    """The labelled rows of one database or more, for a commit."""

    write: Merge | Append
    counts: dict[str, int]
    owners: Sequence[_Waiting]


@dataclass
class Combination:
    """Between `open` and `close`, batches may wait. Their rows must stay staged so long."""

    shared: SharedTarget
    is_open: bool = False
    _to_compare: dict[object, list[_Waiting]] = field(default_factory=lambda: defaultdict(list))
    _to_write: dict[object, list[_Share]] = field(default_factory=lambda: defaultdict(list))
    _failed: list[TableResult] = field(default_factory=list)

    def open(self) -> None:
        self.is_open = True

    def close(self) -> list[TableResult]:
        """Returns those that must be synced again, each alone, so that one fails no other."""
        self.flush()
        self.is_open, failed, self._failed = False, self._failed, []
        return failed

    def add(self, waiting: _Waiting, differences: Differences) -> None:
        if differences.is_compared:
            rows = labelled(differences.rows, waiting.executor.slice.database)
            self._share(replace(differences, rows=rows), [waiting])
        else:
            self._to_compare[form_of(waiting.prepared), _kept(waiting)].append(waiting)

    def flush(self) -> None:
        while self._to_compare:
            _, alike = self._to_compare.popitem()
            with self._failing_together(alike):
                self._compare(alike)
        while self._to_write:
            _, shares = self._to_write.popitem()
            owners = [owner for share in shares for owner in share.owners]
            with self._failing_together(owners):
                self._write(shares, owners)

    @contextmanager
    def _failing_together(self, owners: Sequence[_Waiting]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.debug("%s: %s", self.shared.writer.name, summarise(error))
            self._failed += (each.executor.result for each in owners)

    def _compare(self, alike: Sequence[_Waiting]) -> None:
        batches = {each.executor.slice.database: each.prepared for each in alike}
        found, counts = compare_together(batches, self.shared.writer.read())
        owners = [
            replace(each, prepared=each.prepared.writing(replace(found, counts=counts[database])))
            for database, each in zip(batches, alike, strict=True)
        ]
        if found.counts:
            return self._share(found, owners)
        for each in owners:
            each.finish()

    def _share(self, differences: Differences, owners: Sequence[_Waiting]) -> None:
        first = owners[0]
        write = first.executor.to_write(differences, first.prepared, is_large=False)
        match = write.on("a", "b") if isinstance(write, Merge) else None
        self._to_write[match, _kept(first)].append(_Share(write, differences.counts, owners))

    def _write(self, shares: Sequence[_Share], owners: Sequence[_Waiting]) -> None:
        first, tag, ledger = shares[0].write, uuid4().hex, owners[0].executor.store.ledger
        frames = (each.write.rows for each in shares)
        rows = reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames)
        rows = rows.coalesce(max(1, sum(sum(each.counts.values()) for each in shares) // FEW_ROWS))
        if isinstance(first, Append) or first.is_numbered:
            for each in owners:
                each.executor.store.intend_append(each.step.outcome, tag)
            ledger.flush()
        ledger.require_sole_use()
        if isinstance(first, Append):
            self.shared.begin_write(changes_table=False)
            self.shared.writer.append(rows, tag=tag)
        else:
            databases = [each.executor.slice.database for each in owners]
            operations = {op for each in shares for op in each.counts}
            columns = rows.drop(DATABASE, OP).columns
            merge_into(self.shared, databases, rows, first.key, first.on, columns, operations)
        for each in owners:
            each.finish()


def _kept(waiting: _Waiting) -> frozenset[str]:
    """A column that a database lacks is written as NULL, unless it has old values there."""
    return frozenset(column.name.lower() for column in waiting.prepared.plan.retired)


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

    def compared(self, prepared: Prepared, *, is_steady: bool) -> Prepared:
        """What is left as it came is compared later, since no merge counts for each database."""
        if self._target.finds_keys:
            return super().compared(prepared, is_steady=is_steady)
        is_light = prepared.batch.size != "large"
        return prepared.compared(may_skip=is_steady and is_light, takes_any=True)

    def execute(self, steps: Sequence[Step], prepared: Prepared, *, may_wait: bool = False) -> None:
        state, combination, last = self.store.state, self._combination, steps[-1]
        if prepared.found and not (state.revision or state.reload_due):
            # Should this be killed, the rows that it has left must not pass for another job's.
            note = "the target has other databases already"
            self.store.require_reload(
                "its first load was cut off", [SchemaEvent("created", action="join", note=note)]
            )
        differences, is_lake = prepared.differences, not self._target.finds_keys
        if any(isinstance(step, Alter | Rewrite) for step in steps):
            combination.flush()  # What waits has the columns and types of now.
        elif (
            may_wait
            and combination.is_open
            and isinstance(last, Apply)
            and differences
            and differences.written <= FEW_ROWS
            and is_lake
        ):
            super().execute(steps[:-1], prepared)
            return combination.add(_Waiting(self, last, prepared), differences)
        if is_lake and differences and not differences.is_compared:
            prepared = prepared.compared()
        super().execute(steps, prepared)

    def _rewrite(self, rows: DataFrame, plan: Plan, basis: Revision) -> None:
        self.slice.rewrite_by(rows, plan)
