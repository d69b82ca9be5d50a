"""T-SQL that has the server find keys, each by its own rules of what is equal."""

import re
from collections.abc import Sequence

from drift.schema.columns import POSITION
from drift.schema.declared import SqlType
from drift.schema.lake_types import lake_type
from drift.source.sqlserver.catalog import SourceColumn, column_list
from drift.source.sqlserver.readers.base import Query, Reader
from drift.source.sqlserver.tsql import all_of, binary, bracket, text
from drift.source.sqlserver.types import as_column_text

# The values of a key's columns, as the lake spells them in text.
Spelt = Sequence[str | None]

_PER_STATEMENT = 2_000


def can_name(key: Sequence[SourceColumn]) -> bool:
    """The lake does not have the collation of a sql_variant's text."""
    return all(column.declared.name != "sql_variant" for column in key)


def lookups(
    reader: Reader,
    keys: Sequence[Spelt],
    columns: Sequence[SourceColumn],
    *,
    by: Sequence[SourceColumn] = (),
    is_filtered: bool = True,
) -> list[Query]:
    """These columns of each row that has one of `keys`. Its position is that one's index.

    `by` takes the place of the table's key. Unless `is_filtered`, `where` does not count.
    """
    key, where = by or reader.selection.key, reader.settings.where if is_filtered else None
    is_own = tuple(key) == reader.selection.key
    names = column_list({column.name: column for column in (*columns, *key)}.values())
    same = _same(key, "t", may_be_null=not (by or reader.has_primary_key))
    rows = f"(SELECT {names} FROM {reader.table}{all_of(where)}) AS t"
    # A join may scan, and so miss a row that moves. TOP has the server seek each key.
    found = (
        f"CROSS APPLY (SELECT TOP 1 {names} FROM {rows} WHERE {same}) AS t"
        if is_own and reader.selection.is_key_indexed
        else f"JOIN {rows} ON {same}"
    )
    values = {column.name: f"t.{bracket(column.name)}" for column in columns}
    return [
        Query(values, f"FROM {listed} {found}", {POSITION: "asked.n"})
        for listed in _lists(key, keys, "asked")
    ]


def equal_to_any(
    key: Sequence[SourceColumn], keys: Sequence[Spelt], others: Sequence[Spelt]
) -> list[str]:
    """Statements for the indexes of those `keys` that equal one of `others`. They read no table."""
    values = (
        f"{_value(c.declared, f'other.k{i}')} AS {bracket(c.name)}" for i, c in enumerate(key)
    )
    select, same = f"SELECT {', '.join(values)}", _same(key, "t", may_be_null=False)
    return [
        f"SELECT DISTINCT asked.n FROM {asked} JOIN ({select} FROM {other}) AS t ON {same}"
        for asked in _lists(key, keys, "asked")
        for other in _lists(key, others, "other")
    ]


def _lists(key: Sequence[SourceColumn], keys: Sequence[Spelt], alias: str) -> list[str]:
    types = [column.declared for column in key]
    rows = [f"({n}, {', '.join(map(_literal, types, each))})" for n, each in enumerate(keys)]
    names = ", ".join(f"k{i}" for i in range(len(key)))
    return [
        f"(VALUES {', '.join(rows[at : at + _PER_STATEMENT])}) AS {alias} (n, {names})"
        for at in range(0, len(rows), _PER_STATEMENT)
    ]


def _same(key: Sequence[SourceColumn], alias: str, *, may_be_null: bool) -> str:
    tests = []
    for i, column in enumerate(key):
        name, asked = f"{alias}.{bracket(column.name)}", f"asked.k{i}"
        test = f"{name} = {_value(column.declared, asked)}"
        tests.append(f"({test} OR {name} IS NULL AND {asked} IS NULL)" if may_be_null else test)
    return " AND ".join(tests)


def _literal(declared: SqlType, value: str | None) -> str:
    is_binary = lake_type(declared) == "binary"
    if value is None or (is_binary and not re.fullmatch("0x([0-9A-Fa-f]{2})*", value)):
        # A bare NULL would be an int, where no other row has a value.
        return f"CONVERT({'varbinary(1)' if is_binary or declared.is_text else 'nchar(1)'}, NULL)"
    if declared.is_text:  # In quotes, T-SQL would drop a backslash that ends a line.
        return binary(value.encode("utf-16-le"))
    if is_binary:
        return binary(bytes.fromhex(value[2:]))
    # These take three digits of a second at most, and without a T they go by the login's language.
    is_old = declared.name in ("datetime", "smalldatetime")
    return text(value[:23].replace(" ", "T") if is_old else value)


def _value(declared: SqlType, listed: str) -> str:
    """In the column's own type, which decides how it is compared and lets an index serve."""
    if lake_type(declared) == "binary":
        return listed
    if not declared.is_text:
        return f"TRY_CAST({listed} AS {str(declared).removesuffix(' as text')})"
    size = 4000 if declared.capacity <= 4000 else "max"
    return as_column_text(f"CONVERT(nvarchar({size}), {listed})", declared)
