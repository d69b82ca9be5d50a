"""One database of a combined target: a column in what it writes, and a filter on what it reads."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.errors import TableError
from drift.replication.tenants.shared import SOURCE, SharedTarget
from drift.rows.keys import Key, Match, among
from drift.rows.replacement import IS_NEW
from drift.rows.reshape import as_fields, reshape
from drift.schema.changes import Change
from drift.schema.columns import DATABASE, OP, Column, Field, Shape, new_name
from drift.schema.plan import Plan
from drift.schema.positions import Gap, Revision
from drift.schema.spellings import loses_spelling, spelt_like
from drift.spark.sql import literal
from drift.state.model import TableState
from drift.state.table_store import TableStore
from drift.target.names import Rename, renamed_assessment, renamed_description, renamed_rows
from drift.target.protocol import (
    CLUSTER_PROPERTY,
    COMMENTS_PROPERTY,
    HASHES_PROPERTY,
    KEY_PROPERTY,
    SOURCE_PROPERTY,
    WRITER_PROPERTY,
    Assessment,
    Description,
    Proposal,
)
from drift.target.writes import Append, Create, Merge, Rewrite, SetProperties

_Changes = TypeVar("_Changes", bound=Merge | Append)
_LISTS = (KEY_PROPERTY, CLUSTER_PROPERTY)  # of columns, in which the database comes first


@dataclass(frozen=True)
class Tenant:
    shared: SharedTarget
    store: TableStore
    is_partitioned: bool  # whether a new target gets a partition for each database
    expected: list[str] = field(default_factory=list)  # the columns that its source has now

    @property
    def database(self) -> str:
        return self.store.state.database or ""

    # Its part of the target

    def _spelling(self, names: Iterable[str], like: Sequence[str] = ()) -> Rename:
        """Where column_names joins columns, each database sees its own name for them."""
        state = self.store.state
        own = (*like, *_names_in(state), *self.expected)
        twins = self.shared.target.spelling.twins(names, own)
        return lambda name: (twins and new_name(name, twins)) or name

    def in_own_names(self, rows: DataFrame) -> DataFrame:
        return renamed_rows(rows, self._spelling(rows.columns))

    def _whole(self, found: Description) -> Description:
        return renamed_description(found, self._spelling(each.name for each in found.fields))

    def others(self, like: Sequence[str] = ()) -> list[TableState]:
        """The other databases, with their columns under this one's names, or those in `like`."""
        states = self.shared.states(but=self.database)
        if not self.shared.target.spelling.given:
            return states
        return [_renamed(state, self._spelling(_names_in(state), like)) for state in states]

    def own_assessment(self, found: Assessment) -> Assessment:
        return renamed_assessment(found, self._spelling(each.column for each in found.partitions))

    def own_rows(self, rows: DataFrame) -> DataFrame:
        return (
            self.in_own_names(rows).where(f"{DATABASE} = {literal(self.database)}").drop(DATABASE)
        )

    def own_description(self, found: Description) -> Description:
        found = self._whole(found)
        properties = dict(found.properties)
        for name in properties.keys() & _LISTS:
            properties[name] = _json(json.loads(properties[name])[1:])
        if properties.get(SOURCE_PROPERTY) == SOURCE:
            properties[SOURCE_PROPERTY] = self.store.name
        if properties.get(WRITER_PROPERTY) == self.shared.record.writer_id:
            del properties[WRITER_PROPERTY]
            if own := self.store.state.writer_id:
                properties[WRITER_PROPERTY] = own
        assert self.shared.revision
        fields = tuple(each for each in found.fields if each.name != DATABASE)
        return replace(found, revision=self.shared.revision, fields=fields, properties=properties)

    def own_revision(self, made: Revision) -> Revision:
        """For a write that a killed run made. Its epoch is older, so others' writes still show."""
        before = self.store.state.revision
        return before if before and before.table_id == made.table_id else replace(made, version="0")

    # What it asks of the whole target

    def labelled(self, rows: DataFrame) -> DataFrame:
        return rows.selectExpr(f"{literal(self.database)} AS {DATABASE}", "*")

    def proposal(self, own: Proposal) -> Proposal:
        """Its shape is the same for every database, so that they undo none of each other's work."""
        others = (state.shape for state in self.others(own.shape.names))
        every = [column for each in (*others, own.shape) if each for column in each.columns]
        columns: dict[str, Column] = {}
        for column in sorted(every, key=lambda each: each.name):
            first = columns.setdefault(column.name.lower(), column)
            if first.declared != column.declared:
                columns[column.name.lower()] = replace(first, declared=None)
        key = [DATABASE, *own.unique_key] if own.unique_key else []
        return replace(own, shape=Shape(tuple(columns.values())), unique_key=key)

    def creation(self, own: Create) -> Create:
        return replace(
            own,
            rows=self.labelled(own.rows),
            properties=self._for_all(own.properties),
            partition_by=[DATABASE] * self.is_partitioned + [*own.partition_by],
        )

    def properties(self, own: SetProperties) -> SetProperties | None:
        """None if the target has them already."""
        found, wanted = self.shared.describe(), self._for_all(own.properties)
        present = self._whole(found).properties if found else {}
        # Other databases may have other columns.
        for name in wanted.keys() & {COMMENTS_PROPERTY, HASHES_PROPERTY}:
            before, new = (json.loads(each.get(name, "{}")) for each in (present, wanted))
            wanted[name] = _json(before | new)
        return None if wanted.items() <= present.items() else SetProperties(wanted)

    def _for_all(self, properties: Mapping[str, str]) -> dict[str, str]:
        ours = {SOURCE_PROPERTY: SOURCE, WRITER_PROPERTY: self.shared.record.writer_id}
        lists = {n: json.loads(properties[n]) for n in properties.keys() & _LISTS}
        return {**properties, **ours, **{n: _json([DATABASE, *each]) for n, each in lists.items()}}

    def changes(self, own: _Changes) -> _Changes:
        return for_tenants(replace(own, rows=self.labelled(own.rows)), self.database)

    def rewrite(self, rows: DataFrame, plan: Plan) -> Rewrite | Merge:
        """The other databases' rows follow the plan's changes, and lose nothing by them."""
        if not (plan.changes or OP in rows.columns):  # No merge can store a log's operation.
            return self.changes(replacement(rows))
        whole, known, target = (
            self.shared.describe(),
            self.shared.record.revision,
            self.shared.target,
        )
        assert whole and known
        plan = replace(plan, basis=self._whole(whole).fields)
        marker = [Field(IS_NEW, "boolean")] * (IS_NEW in rows.columns)
        rows = as_fields(self.labelled(rows), (*plan.fields, *marker))
        for others, own_plan in self._others(self.in_own_names(target.read()), plan):
            reshaped = reshape(others, own_plan, longest={})
            if lost := reshaped.count_losses():
                raise TableError(
                    f"Cannot migrate {target.name}: other databases have values of "
                    f"{', '.join(lost)} that would change. Nothing was written. Set type_overrides "
                    "to string for it.",
                    Code.VALUES_DO_NOT_FIT,
                )
            rows = rows.unionByName(reshaped.table(), allowMissingColumns=True)
        return Rewrite(rows, plan.changes, known)

    def _others(self, whole: DataFrame, plan: Plan) -> Iterator[tuple[DataFrame, Plan]]:
        """The other databases' rows, in groups that spell their values alike."""
        groups: dict[tuple[Change, ...], list[str]] = defaultdict(list)
        plain, named = spelt_like(plan, ()), [self.database]
        for state in self.others([each.name for each in plan.fields]):
            assert state.shape and state.database
            if (changes := spelt_like(plan, state.shape.columns).changes) != plain.changes:
                groups[changes].append(state.database)
                named.append(state.database)
        yield whole.where(f"NOT ({among(DATABASE, named)})"), plain
        for changes, databases in groups.items():
            yield whole.where(among(DATABASE, databases)), replace(plan, changes=changes)

    def before_change(self, plan: Plan) -> None:
        """Only a database itself has the text that was coerced to the old type."""
        shapes = (state.shape for state in self.others([each.name for each in plan.fields]))
        if any(shape and loses_spelling(plan, shape) for shape in shapes):
            self.shared.doubt(Gap("a column that held coerced text became text", certain=False))


def for_tenants(write: _Changes, *databases: str) -> _Changes:
    """Its rows are labelled with those databases."""
    if isinstance(write, Append):
        return write
    return replace(write, match=replace(write.match, tenants=databases))


def _names_in(state: TableState) -> tuple[str, ...]:
    return (*(state.shape.names if state.shape else ()), *(c.name for c in state.retired))


def _renamed(state: TableState, rename: Rename) -> TableState:
    def columns(own: Iterable[Column]) -> tuple[Column, ...]:
        return tuple(replace(column, name=rename(column.name)) for column in own)

    assert state.shape
    key = tuple(map(rename, state.shape.key))
    return replace(
        state,
        shape=replace(state.shape, columns=columns(state.shape.columns), key=key),
        retired=columns(state.retired),
        variants={rename(n): tuple(map(rename, each)) for n, each in state.variants.items()},
    )


def replacement(rows: DataFrame) -> Merge:
    """With no key, the one row of the purge matches all that the database has."""
    purge = as_fields(rows.sparkSession.range(1).drop("id"), [Field(*c) for c in rows.dtypes])
    both = purge.selectExpr("*", f"'purge' AS {OP}").union(rows.selectExpr("*", "'insert'"))
    return Merge(both, Match(Key((), ())), ["purge", "insert"])


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
