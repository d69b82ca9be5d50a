"""The routine batches of a combined target's databases, as one: one comparison and one commit.

Most of the time of either is the same for any number of databases.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from drift.replication.executor import Pending, commit
from drift.replication.tenants.shared import SharedTarget
from drift.replication.tenants.tenant import Tenant, for_tenants
from drift.reporting.table_result import TableResult
from drift.rows.differences import Differences
from drift.rows.keys import among
from drift.schema.columns import DATABASE, OP
from drift.spark.extract import FEW_ROWS
from drift.spark.frames import union_by_name
from drift.target.writes import Merge

# Labelled differences, and the batches that they come from.
_Found = tuple[Differences, Sequence[Pending]]


@dataclass(frozen=True)
class Failure:
    error: Exception
    results: Sequence[TableResult]  # of the tables whose batches were in it


@dataclass
class CombinedBatch:
    """Between `open` and `close`, batches may wait. Their rows must stay staged so long."""

    shared: SharedTarget
    is_open: bool = False
    _waiting: list[Pending] = field(default_factory=list)
    _failures: list[Failure] = field(default_factory=list)

    def open(self) -> None:
        self.is_open = True

    def takes(self, differences: Differences | None) -> bool:
        """Where a merge finds its keys by an index, there is nothing to gain."""
        is_routine = differences and differences.written <= FEW_ROWS
        return bool(self.is_open and is_routine and not self.shared.target.traits.finds_keys)

    def add(self, batch: Pending) -> None:
        self._waiting.append(batch)
        store = batch.executor.store
        self.shared.waiting[store.name] = store.after(batch.step.outcome)

    def flush(self) -> None:
        waiting, self._waiting, self.shared.waiting = self._waiting, [], {}
        for batches in _grouped(waiting, _way_of_writing):
            try:
                self._write(batches)
            except Exception as error:
                self._failures.append(Failure(error, [each.executor.result for each in batches]))

    def close(self) -> list[Failure]:
        self.flush()
        self.is_open, failures, self._failures = False, self._failures, []
        return failures

    def _write(self, batches: Sequence[Pending]) -> None:
        found: list[_Found] = []
        uncompared = []
        for each in batches:
            own = each.prepared.differences
            assert own
            if own.is_compared:
                found.append((replace(own, rows=_tenant(each).labelled(own.rows)), [each]))
            else:
                uncompared.append(each)
        found += map(self._compare, _grouped(uncompared, _way_of_comparing))
        if changed := [
            (differences, owners) for differences, owners in found if differences.counts
        ]:
            _commit(changed)
        for _, owners in found:
            for each in owners:
                each.executor.finish(each.step, each.prepared)

    def _compare(self, batches: Sequence[Pending]) -> _Found:
        """A merge could pass over equal rows itself, but not count the others by database."""
        first, databases = batches[0].prepared, [_tenant(each).database for each in batches]
        extracts = [(_tenant(each), each.prepared.batch.extract) for each in batches]
        extract = replace(
            first.batch.extract,
            rows=union_by_name([tenant.labelled(each.rows) for tenant, each in extracts]),
            count=sum(each.count for _, each in extracts),
        )
        stored = _tenant(batches[0]).in_own_names(self.shared.target.read())
        stored = stored.where(among(DATABASE, databases))
        found = first.mode.differences(
            replace(first.batch, extract=extract), stored, first.key.with_database()
        )
        counts: dict[str, dict[str, int]] = defaultdict(dict)
        for database, operation, count in found.rows.groupBy(DATABASE, OP).count().collect():
            counts[database][operation] = count
        return found, [
            replace(each, prepared=each.prepared.writing(replace(found, counts=counts[database])))
            for database, each in zip(databases, batches, strict=True)
        ]


def _commit(found: Sequence[_Found]) -> None:
    writes = [
        owners[0].executor.write_of(differences, owners[0].prepared, is_large=False)
        for differences, owners in found
    ]
    size = sum(sum(differences.counts.values()) for differences, _ in found)
    rows = union_by_name([each.rows for each in writes]).coalesce(max(1, size // FEW_ROWS))
    write = replace(writes[0], rows=rows)
    if isinstance(write, Merge):
        write = replace(write, operations={op for each, _ in found for op in each.counts})
    batches = [each for _, owners in found for each in owners]
    commit(for_tenants(write, *(_tenant(each).database for each in batches)), batches)


def _way_of_writing(batch: Pending) -> Hashable:
    """A column that a database lacks is written as NULL, unless it has old values there."""
    prepared = batch.prepared
    match = prepared.mode.merges and prepared.key.matches("a", "b")
    names = frozenset(field.name.lower() for field in prepared.plan.fields)  # as it spells them
    return match, names, frozenset(column.name.lower() for column in prepared.plan.retired)


def _way_of_comparing(batch: Pending) -> Hashable:
    own = batch.prepared.batch
    return tuple(own.extract.rows.dtypes), own.size, batch.prepared.mode.settings.on_delete


def _grouped(batches: Iterable[Pending], by: Callable[[Pending], Hashable]) -> list[list[Pending]]:
    groups: dict[Hashable, list[Pending]] = defaultdict(list)
    for each in batches:
        groups[by(each)].append(each)
    return list(groups.values())


def _tenant(batch: Pending) -> Tenant:
    assert batch.executor.tenant
    return batch.executor.tenant
