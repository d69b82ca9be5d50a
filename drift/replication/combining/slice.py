"""One database's rows of a combined target, as if they were a table of their own."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.errors import TableError
from drift.replication.combining.shared import SOURCE, SharedTarget
from drift.rows.keys import Key
from drift.rows.reshape import as_fields, reshape
from drift.schema.changes import Change
from drift.schema.columns import DATABASE, OP, Column, Field, Shape
from drift.schema.plan import Plan
from drift.schema.positions import Gap, Revision
from drift.spark.sql import literal
from drift.state.table_store import TableStore
from drift.target.forwarding import Forwarding
from drift.target.partitions import Partition
from drift.target.protocol import (
    CLUSTER_PROPERTY,
    COMMENTS_PROPERTY,
    KEY_PROPERTY,
    SOURCE_PROPERTY,
    WRITER_PROPERTY,
    Description,
)

_LISTS = (KEY_PROPERTY, CLUSTER_PROPERTY)


class Slice(Forwarding):
    def __init__(self, shared: SharedTarget, store: TableStore, *, is_partitioned: bool) -> None:
        super().__init__(shared.writer)
        self.shared, self._store, self._is_partitioned = shared, store, is_partitioned
        self.database = store.state.database or ""

    def describe(self) -> Description | None:
        if not (found := self.shared.describe()):
            return None
        properties = dict(found.properties)
        for name in properties.keys() & _LISTS:
            properties[name] = _json(json.loads(properties[name])[1:])
        if properties.get(SOURCE_PROPERTY) == SOURCE:
            properties[SOURCE_PROPERTY] = self._store.name
        if properties.get(WRITER_PROPERTY) == self.shared.record.writer_id:
            del properties[WRITER_PROPERTY]
            if own := self._store.state.writer_id:
                properties[WRITER_PROPERTY] = own
        assert self.shared.revision
        fields = tuple(field for field in found.fields if field.name != DATABASE)
        return Description(self.shared.revision, fields, properties)

    def revision(self) -> Revision | None:
        return self.shared.revision if self.shared.describe() else None

    def has_moved(self, revision: Revision, writer_id: str | None = None) -> bool:
        return revision != self.shared.revision or self.shared.has_moved()

    def interference(self, since: Revision) -> Gap | None:
        if (now := self.revision()) is None:
            return Gap("the target was dropped")
        if now.table_id != since.table_id:
            return Gap("the target was replaced by another table")
        return None if now == since else self.shared.record.gap

    def after_writes(self, since: Revision | None) -> tuple[Revision | None, Gap | None]:
        return self.revision(), self.interference(since) if since else None

    def revision_of(self, tag: str) -> Revision | None:
        """Of an earlier epoch, so that what others have done since the write still shows."""
        if not (self.revision() and (made := self._inner.revision_of(tag))):
            return None
        before = self._store.state.revision
        return before if before and before.table_id == made.table_id else replace(made, version="0")

    def read(self, version: str | None = None) -> DataFrame:
        if version is not None:
            raise TableError(
                "One database's part of a combined target has no earlier versions.",
                Code.REQUEST_REFUSED,
            )
        return self._inner.read().where(self._is_own).drop(DATABASE)

    @property
    def _is_own(self) -> str:
        return f"{DATABASE} = {literal(self.database)}"

    def partitions(self) -> tuple[Partition, ...]:
        return tuple(each for each in self._inner.partitions() if each.column != DATABASE)

    def own_properties(
        self, shape: Shape, forms: Mapping[str, str], unique_key: Sequence[str]
    ) -> dict[str, str]:
        """The same for every database, so that they do not undo each other's."""
        others = (state.shape for state in self.shared.states(but=self.database))
        every = [column for each in (*others, shape) if each for column in each.columns]
        columns: dict[str, Column] = {}
        for column in sorted(every, key=lambda each: each.name):
            first = columns.setdefault(column.name.lower(), column)
            if first.declared != column.declared:
                columns[column.name.lower()] = replace(first, declared=None)
        key = [DATABASE, *unique_key] if unique_key else []
        return self._inner.own_properties(Shape(tuple(columns.values())), forms, key)

    def _of_all(self, properties: Mapping[str, str]) -> dict[str, str]:
        ours = {SOURCE_PROPERTY: SOURCE, WRITER_PROPERTY: self.shared.record.writer_id}
        lists = {n: json.loads(properties[n]) for n in properties.keys() & _LISTS}
        return {**properties, **ours, **{n: _json([DATABASE, *each]) for n, each in lists.items()}}

    def create(
        self,
        rows: DataFrame,
        properties: Mapping[str, str],
        partition_by: Sequence[str],
        tag: str,
        *,
        is_long: bool = False,
    ) -> None:
        self.shared.begin_create()
        parts = [DATABASE] * self._is_partitioned + [*partition_by]
        rows, properties = labelled(rows, self.database), self._of_all(properties)
        self._inner.create(rows, properties, parts, tag, is_long=is_long)

    def set_properties(self, properties: Mapping[str, str]) -> None:
        found, wanted = self.shared.describe(), self._of_all(properties)
        present = found.properties if found else {}
        if COMMENTS_PROPERTY in wanted:  # Other databases may have other columns.
            before, own = (json.loads(p.get(COMMENTS_PROPERTY, "{}")) for p in (present, wanted))
            wanted[COMMENTS_PROPERTY] = _json(before | own)
        if not wanted.items() <= present.items():
            self.shared.begin_write(changes_table=True)
            self._inner.set_properties(wanted)

    def alter(self, changes: Sequence[Change]) -> None:
        self.shared.begin_write(changes_table=True)
        self._inner.alter(changes)

    def rewrite(self, rows: DataFrame, changes: Sequence[Change], *, basis: Revision) -> None:
        found = self.describe()
        assert found
        self.rewrite_by(rows, Plan(found.fields, tuple(changes)))

    def rewrite_by(self, rows: DataFrame, plan: Plan) -> None:
        """The other databases' rows follow the plan's changes, and lose nothing by them."""
        if not plan.changes:
            return self._replace_rows(rows)
        whole, known = self.shared.describe(), self.shared.record.revision
        assert whole and known
        plan = replace(plan, basis=whole.fields)
        others = reshape(self._inner.read().where(f"NOT ({self._is_own})"), plan, longest={})
        if lost := others.count_losses():
            raise TableError(
                f"Cannot migrate {self.name}: other databases have values of {', '.join(lost)} "
                "that would change. Nothing was written. Set type_overrides to string for it.",
                Code.VALUES_DO_NOT_FIT,
            )
        rows = as_fields(labelled(rows, self.database), plan.fields).unionByName(others.table())
        self.shared.begin_write(changes_table=True)
        self._inner.rewrite(rows, plan.changes, basis=known)

    def _replace_rows(self, rows: DataFrame) -> None:
        purge = as_fields(rows.sparkSession.range(1).drop("id"), [Field(*c) for c in rows.dtypes])
        both = purge.selectExpr("*", f"'purge' AS {OP}").union(rows.selectExpr("*", "'insert'"))
        key, operations = Key((), ()), ["purge", "insert"]
        self.merge(both, key=key, on=key.matches, columns=rows.columns, operations=operations)

    def merge(
        self,
        differences: DataFrame,
        *,
        key: Key,
        on: Callable[[str, str], str],
        columns: Sequence[str],
        operations: Collection[str],
    ) -> dict[str, int] | None:
        rows = labelled(differences, self.database)
        return merge_into(self.shared, [self.database], rows, key, on, columns, operations)

    def append(self, rows: DataFrame, *, tag: str) -> None:
        self.shared.begin_write(changes_table=False)
        self._inner.append(labelled(rows, self.database), tag=tag)

    def purge(self) -> None:
        self.shared.begin_write(changes_table=False)
        self._inner.purge()

    def maintain(self, *, keep_hours: int) -> str:
        if self.shared.is_maintained:
            return f"{self.name} was maintained for all its databases at once"
        self.shared.is_maintained = True
        self.shared.begin_write(changes_table=False)
        return self._inner.maintain(keep_hours=keep_hours)


def labelled(rows: DataFrame, database: str) -> DataFrame:
    return rows.selectExpr(f"{literal(database)} AS {DATABASE}", "*")


def among(column: str, databases: Sequence[str]) -> str:
    """The list lets the format pass over the other databases' files."""
    return f"{column} IN ({', '.join(map(literal, databases))})"


def with_database(key: Key) -> Key:
    return replace(key, names=(DATABASE, *key.names), collations=(None, *key.collations))


def merge_into(
    shared: SharedTarget,
    databases: Sequence[str],
    rows: DataFrame,
    key: Key,
    on: Callable[[str, str], str],
    columns: Sequence[str],
    operations: Collection[str],
) -> dict[str, int] | None:
    """`rows` are labelled with their databases."""

    def is_same(one: str, other: str) -> str:
        own = f"{one}.{DATABASE}"
        parts = (f"{own} = {other}.{DATABASE}", among(own, databases), on(one, other))
        return " AND ".join(filter(None, parts))

    shared.begin_write(changes_table=False)
    return shared.writer.merge(
        rows,
        key=with_database(key),
        on=is_same,
        columns=[DATABASE, *columns],
        operations=operations,
    )


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
