"""`naming: snake_case`. Only this file knows the target's names: all else goes by the source's.

The table carries a property that tells which column each of its names stands for.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.config.templates import snake_case
from drift.errors import TableError
from drift.rows.keys import Key
from drift.schema.changes import AddColumn, Change, DropColumn, RenameColumn
from drift.schema.columns import OWN_PREFIX, Field, Shape
from drift.schema.positions import Revision
from drift.spark.sql import quote
from drift.target.forwarding import Forwarding
from drift.target.partitions import Limit, Partition
from drift.target.protocol import (
    CLUSTER_PROPERTY,
    COMMENTS_PROPERTY,
    KEY_PROPERTY,
    Description,
    Versions,
    Writer,
)

NAMES_PROPERTY = "drift.names"  # a JSON object, from the target's names to the source's
_SQL_TOKEN = re.compile(r"'(?:[^'\\]|\\.)*'|`((?:[^`]|``)*)`", re.DOTALL)
_Rename = Callable[[str], str]


def in_snake_case(inner: Writer) -> Writer:
    return (_WithVersions if isinstance(inner, Versions) else SnakeCased)(inner)


class SnakeCased(Forwarding):
    def __init__(self, inner: Writer) -> None:
        super().__init__(inner)
        self._sources: dict[str, str] = {}  # as NAMES_PROPERTY
        self._expected: dict[str, str] = {}
        self._columns: dict[str, str] | None = None  # stored names, by the source's in lower case

    def expect(self, names: Iterable[str]) -> None:
        """Another job's table has no record of names, but may have given these the same ones."""
        self._expected = {snake_case(name): name for name in names}

    def describe(self) -> Description | None:
        if not (found := self._inner.describe()):
            self._sources, self._columns = {}, {}
            return None
        expected = {
            f.name: self._expected[f.name] for f in found.fields if f.name in self._expected
        }
        self._sources = expected | json.loads(found.properties.get(NAMES_PROPERTY, "{}"))
        self._columns = {self._source(f.name).lower(): f.name for f in found.fields}
        fields = tuple(replace(f, name=self._source(f.name)) for f in found.fields)
        return Description(found.revision, fields, _properties(found.properties, self._source))

    def _source(self, stored: str) -> str:
        return self._sources.get(stored, stored)

    def _present(self) -> dict[str, str]:
        if self._columns is None:
            self.describe()
        return self._columns or {}

    def _stored(self, name: str) -> str:
        return self._present().get(name.lower()) or _fresh(name)

    def _translated(self, changes: Sequence[Change]) -> tuple[list[Change], dict[str, str]]:
        """The changes as the table takes them, and the names that they give."""
        columns, made, given = dict(self._present()), list[Change](), dict[str, str]()

        def give(name: str) -> str:
            stored = _fresh(name)
            if other := next((n for n, s in columns.items() if s.lower() == stored.lower()), None):
                other = given.get(stored) or self._source(columns[other])
                raise TableError(
                    f"Under naming: snake_case, {name} and {other} would both be {stored} in "
                    f"{self.name}. Nothing was written. List one in exclude_columns. If {other} "
                    "has left the source, set on_rename: follow or drop_extra_columns: true.",
                    Code.NAMES_COLLIDE,
                )
            columns[name.lower()], given[stored] = stored, name
            return stored

        for change in changes:
            if isinstance(change, AddColumn):
                made.append(replace(change, column=give(change.column)))
                continue
            stored = columns.get(change.column.lower()) or _fresh(change.column)
            if isinstance(change, DropColumn | RenameColumn):
                columns.pop(change.column.lower(), None)
            if not isinstance(change, RenameColumn):
                made.append(replace(change, column=stored))
            elif (to := give(change.to)) != stored:
                made.append(RenameColumn(stored, to))
        return made, given

    def _change(self, changes: Sequence[Change], make: Callable[[list[Change]], None]) -> None:
        """A new name is on record before the table has it, and one that is in use, after."""
        made, given = self._translated(changes)
        in_use = set(self._present().values())
        try:
            self._record({stored: name for stored, name in given.items() if stored not in in_use})
            make(made)
            self._record(given)
        finally:
            self._columns = None

    def _record(self, names: Mapping[str, str]) -> None:
        if not names.items() <= self._sources.items():
            self._sources |= names
            self._inner.set_properties({NAMES_PROPERTY: json.dumps(self._sources)})

    def _fields(self, fields: Sequence[Field]) -> list[Field]:
        return [replace(field, name=self._stored(field.name)) for field in fields]

    def read(self, version: str | None = None) -> DataFrame:
        self._present()
        return _renamed(self._inner.read(version), self._source)

    def supports(self, change: Change) -> bool:
        change = replace(change, column=self._stored(change.column))
        keeps_name = isinstance(change, RenameColumn) and _fresh(change.to) == change.column
        return keeps_name or self._inner.supports(change)

    def upgrades(self, fields: Sequence[Field], changes: Sequence[Change]) -> tuple[str, ...]:
        return self._inner.upgrades(self._fields(fields), self._translated(changes)[0])

    def reserved(self, changes: Sequence[Change], *, merges: bool) -> dict[str, str]:
        made, given = self._translated(changes)
        found = self._inner.reserved(made, merges=merges)
        return {given.get(name) or self._source(name): use for name, use in found.items()}

    def partitions(self) -> tuple[Partition, ...]:
        return tuple(replace(p, column=self._source(p.column)) for p in self._inner.partitions())

    def limits(self, partition: Partition, field: Field, fields: Sequence[Field]) -> list[Limit]:
        stored = self._stored(field.name)

        def back(sql: str) -> str:
            return _in_sql(sql, lambda name: field.name if name == stored else name)

        limits = self._inner.limits(
            replace(partition, column=stored), replace(field, name=stored), self._fields(fields)
        )
        return [replace(each, condition=back(each.condition)) for each in limits]

    def own_properties(
        self, shape: Shape, forms: Mapping[str, str], unique_key: Sequence[str]
    ) -> dict[str, str]:
        columns = tuple(replace(c, name=self._stored(c.name)) for c in shape.columns)
        stored = Shape(columns, tuple(map(self._stored, shape.key)))
        forms = {self._stored(name): form for name, form in forms.items()}
        return self._inner.own_properties(stored, forms, list(map(self._stored, unique_key)))

    def create(
        self,
        rows: DataFrame,
        properties: Mapping[str, str],
        partition_by: Sequence[str],
        tag: str,
        *,
        is_long: bool = False,
    ) -> None:
        self._columns = None
        names = {NAMES_PROPERTY: json.dumps({_fresh(name): name for name in rows.columns})}
        properties, parts = _properties(properties, _fresh) | names, list(map(_fresh, partition_by))
        self._inner.create(_renamed(rows, _fresh), properties, parts, tag, is_long=is_long)

    def set_properties(self, properties: Mapping[str, str]) -> None:
        self._present()
        stored = _properties(properties, self._stored)
        self._inner.set_properties(stored | {NAMES_PROPERTY: json.dumps(self._sources)})

    def alter(self, changes: Sequence[Change]) -> None:
        self._change(changes, self._inner.alter)

    def rewrite(self, rows: DataFrame, changes: Sequence[Change], *, basis: Revision) -> None:
        given = {name.lower(): stored for stored, name in self._translated(changes)[1].items()}
        rows = _renamed(rows, lambda name: given.get(name.lower()) or self._stored(name))
        self._change(changes, lambda made: self._inner.rewrite(rows, made, basis=basis))

    def merge(
        self,
        differences: DataFrame,
        *,
        key: Key,
        on: Callable[[str, str], str],
        columns: Sequence[str],
        operations: Collection[str],
    ) -> dict[str, int] | None:
        types = {self._stored(name): pair for name, pair in key.types.items()}
        return self._inner.merge(
            _renamed(differences, self._stored),
            key=replace(key, names=tuple(map(self._stored, key.names)), types=types),
            on=lambda one, other: _in_sql(on(one, other), self._stored),
            columns=list(map(self._stored, columns)),
            operations=operations,
        )

    def append(self, rows: DataFrame, *, tag: str) -> None:
        self._inner.append(_renamed(rows, self._stored), tag=tag)


class _WithVersions(SnakeCased):
    @property
    def _versions(self) -> Versions:
        assert isinstance(self._inner, Versions)
        return self._inner

    def pin(self) -> str:
        return self._versions.pin()

    def check_restorable(self, version: str) -> None:
        self._versions.check_restorable(version)

    def restore(self, version: str) -> None:
        self._columns = None
        self._versions.restore(version)


def _fresh(name: str) -> str:
    return name if name.startswith(OWN_PREFIX) else snake_case(name)


def _renamed(rows: DataFrame, rename: _Rename) -> DataFrame:
    return rows.toDF(*map(rename, rows.columns))


def _in_sql(sql: str, rename: _Rename) -> str:
    def one(token: re.Match[str]) -> str:
        return token[0] if token[1] is None else quote(rename(token[1].replace("``", "`")))

    return _SQL_TOKEN.sub(one, sql)


def _properties(properties: Mapping[str, str], rename: _Rename) -> dict[str, str]:
    renamed = dict(properties)
    for name in properties.keys() & {KEY_PROPERTY, CLUSTER_PROPERTY, COMMENTS_PROPERTY}:
        value = json.loads(properties[name])
        if isinstance(value, dict):
            value = {column and rename(column): text for column, text in value.items()}
        else:
            value = list(map(rename, value))
        renamed[name] = json.dumps(value, ensure_ascii=False)
    return renamed
