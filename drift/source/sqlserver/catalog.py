"""What SQL Server's catalog says about tables, in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from drift.schema.declared import DECIMALS, MAX, WITH_FRACTION, SqlType
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.tsql import all_of, bracket, text

_SIZED = {"char": 1, "varchar": 1, "binary": 1, "varbinary": 1, "nchar": 2, "nvarchar": 2}
# Past this many ids, the whole catalog is cheaper to send than the list is to compile.
_LONGEST_LIST = 500


@dataclass(frozen=True)
class Entry:
    schema: str
    name: str
    object_id: int
    created: str
    modified: str
    has_cdc: bool
    size: int  # roughly, so that the entry does not change with every insert

    @property
    def sql_name(self) -> str:
        return f"{bracket(self.schema)}.{bracket(self.name)}"

    @property
    def has_its_name(self) -> str:
        """T-SQL that is false once the name is another table's, or nobody's."""
        return f"ISNULL(OBJECT_ID({text(self.sql_name)}), 0) = {self.object_id}"

    @property
    def identity(self) -> str:
        return f"{self.object_id}@{self.created}"


@dataclass(frozen=True)
class SourceColumn:
    name: str
    column_id: int
    declared: SqlType
    is_computed: bool = False
    is_masked: bool = False
    is_encrypted: bool = False
    # Computed from more than its row. None in a cache that was written without asking.
    is_volatile: bool | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Definition:
    entry: Entry
    columns: tuple[SourceColumn, ...]
    primary_key: tuple[int, ...]
    unique_indexes: tuple[tuple[int, ...], ...]


def column_list(columns: Iterable[SourceColumn]) -> str:
    return ", ".join(bracket(column.name) for column in columns)


def listing_query(only: tuple[str, str] | None = None) -> str:
    named = only and f"s.name = {text(only[0])} AND t.name = {text(only[1])}"
    return (
        "SELECT s.name AS schema_name, t.name AS table_name, t.object_id, "
        "CONVERT(nvarchar(30), t.create_date, 121) AS created, "
        "CONVERT(nvarchar(30), t.modify_date, 121) AS modified, t.is_tracked_by_cdc, p.size "
        "FROM sys.tables AS t JOIN sys.schemas AS s ON s.schema_id = t.schema_id "
        "LEFT JOIN (SELECT object_id, SUM(rows) AS size FROM sys.partitions "
        "WHERE index_id IN (0, 1) GROUP BY object_id) AS p ON p.object_id = t.object_id"
        + all_of("t.is_ms_shipped = 0", named)
    )


def list_tables(connection: Connection, only: tuple[str, str] | None = None) -> list[Entry]:
    rows = connection.rows(listing_query(only))
    entries = (Entry(*row[:6], size=1 << int(row.size or 0).bit_length()) for row in rows)  # type: ignore[misc]
    return sorted(entries, key=lambda entry: (entry.schema, entry.name))


def definition_queries(entries: Sequence[Entry]) -> list[str]:
    """For the columns, and for the unique indexes."""
    if not entries:
        return []
    ids = ", ".join(str(entry.object_id) for entry in entries)
    ids = ids if len(entries) <= _LONGEST_LIST else "SELECT object_id FROM sys.tables"
    columns = (
        "SELECT c.object_id, c.column_id, c.name, "
        # An alias stands for its base type. The CLR types share one system id, and have no base.
        "CASE WHEN u.name = N'sysname' OR u.name IS NULL OR "
        "(u.is_user_defined = 1 AND u.is_assembly_type = 0) THEN b.name ELSE u.name END AS type, "
        "c.max_length, c.[precision], c.scale, c.collation_name, c.is_computed, c.is_masked, "
        "c.encryption_type, CASE WHEN c.is_computed = 0 THEN 0 "
        "WHEN COLUMNPROPERTY(c.object_id, c.name, 'IsDeterministic') = 0 "
        "OR COLUMNPROPERTY(c.object_id, c.name, 'UserDataAccess') = 1 THEN 1 ELSE 0 END "
        "AS is_volatile FROM sys.columns AS c "
        "LEFT JOIN sys.types AS u ON u.user_type_id = c.user_type_id "
        "LEFT JOIN sys.types AS b ON b.user_type_id = c.system_type_id "
        f"WHERE c.object_id IN ({ids}) AND c.is_column_set = 0 "
        # Of the hidden columns, those of a period can be selected and those of a graph cannot.
        "AND (c.is_hidden = 0 OR c.generated_always_type <> 0)"
    )
    indexes = (
        "SELECT i.object_id, i.index_id, i.is_primary_key, k.key_ordinal, k.column_id "
        "FROM sys.indexes AS i JOIN sys.index_columns AS k "
        "ON k.object_id = i.object_id AND k.index_id = i.index_id "
        f"WHERE i.object_id IN ({ids}) AND i.is_unique = 1 AND i.has_filter = 0 "
        "AND i.is_disabled = 0 AND k.key_ordinal > 0"
    )
    return [columns, indexes]


def define(connection: Connection, entries: Sequence[Entry]) -> list[Definition]:
    """Tables that have gone since they were listed are left out."""
    if not entries:
        return []
    found, parts = map(connection.rows, definition_queries(entries))
    columns: dict[int, list[SourceColumn]] = defaultdict(list)
    for row in found:
        flags = bool(row.is_computed), bool(row.is_masked), row.encryption_type is not None
        columns[row.object_id].append(
            SourceColumn(row.name, row.column_id, _declared(row), *flags, bool(row.is_volatile))
        )
    indexes: dict[int, dict[tuple[bool, int], list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(parts, key=lambda row: (row.index_id, row.key_ordinal)):
        indexes[row.object_id][bool(row.is_primary_key), row.index_id].append(row.column_id)
    return [
        Definition(
            entry,
            tuple(sorted(columns[entry.object_id], key=lambda column: column.column_id)),
            next((tuple(ids) for (primary, _), ids in keys.items() if primary), ()),
            tuple(tuple(ids) for (primary, _), ids in keys.items() if not primary),
        )
        for entry in entries
        if entry.object_id in columns
        for keys in [indexes[entry.object_id]]
    ]


def _declared(row: Any) -> SqlType:
    name = "rowversion" if row.type == "timestamp" else row.type or "clr"
    length = None
    if name in _SIZED:
        length = MAX if row.max_length == MAX else row.max_length // _SIZED[name]
    return SqlType(
        name,
        length=length,
        precision=row.precision if name in DECIMALS else None,
        scale=row.scale if name in DECIMALS | WITH_FRACTION else None,
        collation=row.collation_name,
    )
