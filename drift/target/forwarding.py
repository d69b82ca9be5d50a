"""A writer that stands in front of another."""

from collections.abc import Callable, Collection, Mapping, Sequence

from pyspark.sql import DataFrame

from drift.rows.keys import Key
from drift.schema.changes import Change
from drift.schema.columns import Field, Shape
from drift.schema.positions import Gap, Revision
from drift.target.partitions import Limit, Partition
from drift.target.protocol import Description, Writer


class Forwarding(Writer):
    def __init__(self, inner: Writer) -> None:
        self._inner, self.name = inner, inner.name
        self.advice_after_migration = inner.advice_after_migration

    def describe(self) -> Description | None:
        return self._inner.describe()

    def revision(self) -> Revision | None:
        return self._inner.revision()

    def has_moved(self, revision: Revision, writer_id: str | None = None) -> bool:
        return self._inner.has_moved(revision, writer_id)

    def interference(self, since: Revision) -> Gap | None:
        return self._inner.interference(since)

    def check_creatable(self) -> None:
        self._inner.check_creatable()

    def stored_type(self, type_: str) -> str:
        return self._inner.stored_type(type_)

    def read(self, version: str | None = None) -> DataFrame:
        return self._inner.read(version)

    def supports(self, change: Change) -> bool:
        return self._inner.supports(change)

    def upgrades(self, fields: Sequence[Field], changes: Sequence[Change]) -> tuple[str, ...]:
        return self._inner.upgrades(fields, changes)

    def reserved(self, changes: Sequence[Change], *, merges: bool) -> dict[str, str]:
        return self._inner.reserved(changes, merges=merges)

    def partitions(self) -> tuple[Partition, ...]:
        return self._inner.partitions()

    def limits(self, partition: Partition, field: Field, fields: Sequence[Field]) -> list[Limit]:
        return self._inner.limits(partition, field, fields)

    def after_erasing(self, keep_days: int) -> str:
        return self._inner.after_erasing(keep_days)

    def own_properties(
        self, shape: Shape, forms: Mapping[str, str], unique_key: Sequence[str]
    ) -> dict[str, str]:
        return self._inner.own_properties(shape, forms, unique_key)

    def revision_of(self, tag: str) -> Revision | None:
        return self._inner.revision_of(tag)

    @property
    def counts_merges(self) -> bool:
        return self._inner.counts_merges

    @property
    def finds_keys(self) -> bool:
        return self._inner.finds_keys

    def create(
        self,
        rows: DataFrame,
        properties: Mapping[str, str],
        partition_by: Sequence[str],
        tag: str,
        *,
        is_long: bool = False,
    ) -> None:
        self._inner.create(rows, properties, partition_by, tag, is_long=is_long)

    def set_properties(self, properties: Mapping[str, str]) -> None:
        self._inner.set_properties(properties)

    def alter(self, changes: Sequence[Change]) -> None:
        self._inner.alter(changes)

    def rewrite(self, rows: DataFrame, changes: Sequence[Change], *, basis: Revision) -> None:
        self._inner.rewrite(rows, changes, basis=basis)

    def merge(
        self,
        differences: DataFrame,
        *,
        key: Key,
        on: Callable[[str, str], str],
        columns: Sequence[str],
        operations: Collection[str],
    ) -> dict[str, int] | None:
        return self._inner.merge(
            differences, key=key, on=on, columns=columns, operations=operations
        )

    def append(self, rows: DataFrame, *, tag: str) -> None:
        self._inner.append(rows, tag=tag)

    def after_writes(self, since: Revision | None) -> tuple[Revision | None, Gap | None]:
        return self._inner.after_writes(since)

    def count_created(self) -> int:
        return self._inner.count_created()

    def discard(self) -> None:
        self._inner.discard()

    def purge(self) -> None:
        self._inner.purge()

    def clear_scratch(self) -> None:
        self._inner.clear_scratch()

    def maintain(self, *, keep_hours: int) -> str:
        return self._inner.maintain(keep_hours=keep_hours)
