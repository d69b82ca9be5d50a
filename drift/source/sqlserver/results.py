"""Views, synonyms and queries. Their columns are those of their result, as the server tells it.

A view's entry in sys.columns is as old as the view, and may have outlived a type.
"""

import zlib
from collections.abc import Collection

from drift.codes import Code
from drift.errors import TableError
from drift.source.sqlserver.catalog import Definition, Entry, SourceColumn, declared_type
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.tsql import text

_KINDS = {"V": "a view", "SN": "a synonym"}


def find_views(connection: Connection, names: Collection[str]) -> list[Entry]:
    """Views and synonyms of these names, in any case and any schema."""
    rows = connection.rows(
        "SELECT s.name AS schema_name, o.name AS view_name, o.object_id, o.type, "
        "CONVERT(nvarchar(30), o.modify_date, 121) AS modified FROM sys.objects AS o "
        "JOIN sys.schemas AS s ON s.schema_id = o.schema_id WHERE o.type IN ('V', 'SN') "
        f"AND LOWER(o.name) IN ({', '.join(f'LOWER({text(name)})' for name in sorted(names))})"
    )
    return [
        Entry(r.schema_name, r.view_name, r.object_id, "", r.modified, False, 0, kind, False, True)
        for r in rows
        for kind in [_KINDS[r.type.strip()]]
    ]


def query_entry(schema: str, name: str, query: str) -> Entry:
    return Entry(schema, name, 0, "", "", False, 0, "a query", is_result=True, query=query)


def describe(connection: Connection, entry: Entry) -> Definition:
    select = f"SELECT * FROM {entry.sql_name}"
    rows = connection.rows(
        "SELECT d.column_ordinal, d.name, d.system_type_name, d.user_type_name, d.max_length, "
        "d.[precision], d.scale, d.collation_name, d.error_message FROM "
        f"sys.dm_exec_describe_first_result_set({text(select)}, NULL, 0) AS d"
    )
    if problems := [row.error_message for row in rows if row.error_message]:
        raise TableError(
            f"SQL Server cannot tell the columns of {entry.kind} by this name: {problems[0]} "
            "Nothing was written. Correct it, or grant SELECT on what it reads.",
            Code.SETTINGS_DO_NOT_FIT,
        )
    columns = (
        # With no id of its own, a column is known by its name.
        SourceColumn(row.name, zlib.crc32(row.name.lower().encode()), declared_type(type_, row))
        for row in sorted(rows, key=lambda row: row.column_ordinal)
        for type_ in [(row.system_type_name or row.user_type_name or "").partition("(")[0]]
    )
    return Definition(entry, tuple(columns), (), ())


def may_be_masked(connection: Connection) -> bool:
    """A result does not tell which of its columns come from masked ones."""
    return bool(
        connection.rows(
            "SELECT TOP 1 1 AS found FROM sys.masked_columns "
            "WHERE HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 0"
        )
    )
