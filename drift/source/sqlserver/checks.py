"""What a table that reads on its own asks the server, before its rows can be trusted."""

from collections.abc import Sequence
from dataclasses import replace

from drift.codes import Code
from drift.errors import SchemaMoved, TableError
from drift.source.sqlserver.catalog import SourceColumn, column_list
from drift.source.sqlserver.failures import Denied
from drift.source.sqlserver.readers.base import Reader
from drift.source.sqlserver.results import may_be_masked
from drift.source.sqlserver.tsql import all_of, bracket, text
from drift.source.sqlserver.types import (
    OPAQUE,
    observe,
)


def observe_types(reader: Reader, columns: Sequence[SourceColumn]) -> list[SourceColumn]:
    """The columns with the types that the server gives them now, with no catalog query."""
    probed = [column for column in columns if column.declared.name not in OPAQUE]
    if not probed:
        return list(columns)
    names = ", ".join(f"{bracket(column.name)} AS c{i}" for i, column in enumerate(probed))
    fields = reader.connection.columns(f"SELECT {names} FROM {reader.table}")
    found = {c: observe(c.declared, field) for c, field in zip(probed, fields, strict=True)}
    if any(found.get(c, c.declared) != c.declared for c in reader.selection.key):
        # Only the catalog tells the collation, by which keys are matched.
        raise SchemaMoved(
            "A key column changed its type while it was read. Run again.", Code.PASSING_FAILURE
        )
    return [replace(c, declared=found.get(c, c.declared)) for c in columns]


def check_key(reader: Reader) -> None:
    if reader.selection.is_key_indexed or not reader.selection.key:
        return
    names = column_list(reader.selection.key)
    rows = f"FROM {reader.table}{all_of(reader.settings.where)}"
    repeated = reader.connection.rows(
        f"SELECT COUNT_BIG(*) AS n FROM (SELECT 1 AS one {rows} GROUP BY {names} "
        "HAVING COUNT_BIG(*) > 1) AS repeated"
    )[0].n
    if repeated:
        raise TableError(
            f"primary_key ({names}) is not unique: {repeated:,} of its values occur more than "
            "once. Nothing was written. Name columns that are unique, or remove the setting.",
            Code.KEY_NOT_UNIQUE,
        )


def check_masks(reader: Reader) -> None:
    selection, is_allowed = reader.selection, reader.settings.allow_masked
    entry = reader.definition.entry
    if entry.is_result and not is_allowed and may_be_masked(reader.connection):
        raise Denied(
            f"The database has masked columns, and {entry.kind} may read them, so the "
            f"lake could get false values. Run in {reader.connection.database}: GRANT UNMASK TO "
            f"{bracket(reader.connection.login)}; or if it reads none, set allow_masked: true."
        )
    needed = {column.name for column in (*selection.key, selection.watermark) if column}
    masked = [name for name in selection.masked if name in needed or not is_allowed]
    if masked and not _may_unmask(reader, masked):
        remedy = (
            ". allow_masked does not go for a key or a watermark"
            if is_allowed
            else "; or exclude it with the computed columns, or set allow_masked: true"
        )
        raise Denied(
            f"This login sees {', '.join(masked)} masked, so the lake would get false values. "
            f"Run in {reader.connection.database}: GRANT UNMASK TO "
            f"{bracket(reader.connection.login)}{remedy}."
        )


def _may_unmask(reader: Reader, names: Sequence[str]) -> bool:
    table = text(reader.table)
    # From SQL Server 2022 the grant may be for single columns. Older servers answer NULL.
    each = " AND ".join(
        f"HAS_PERMS_BY_NAME({table}, 'OBJECT', 'UNMASK', {text(name)}, 'COLUMN') = 1"
        for name in names
    )
    rows = reader.connection.rows(
        "SELECT CASE WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 1 "
        f"OR ({each}) THEN 1 ELSE 0 END AS allowed"
    )
    return bool(rows[0].allowed)
