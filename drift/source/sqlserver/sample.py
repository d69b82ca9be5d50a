"""A few of a table's rows, from places that its key's index finds with no scan."""

from collections.abc import Sequence

from drift.schema.declared import INTEGERS
from drift.source.sqlserver.catalog import Entry, SourceColumn, column_list
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.tsql import all_of, bracket

SAMPLE_ROWS = 2_048
_PLACES = 16


def sample_from(
    connection: Connection,
    entry: Entry,
    *,
    columns: Sequence[SourceColumn],
    key: Sequence[SourceColumn],
    where: str | None,
) -> str:
    """A query from FROM on. `key` has an index, or is empty."""
    table = entry.sql_name
    if not key:
        rows = f"SELECT TOP {SAMPLE_ROWS} {column_list(columns)} FROM {table}{all_of(where)}"
        return f"FROM ({rows}) AS s"
    names = [bracket(column.name) for column in key]
    rising, falling = ", ".join(names), ", ".join(f"{name} DESC" for name in names)
    places: list[tuple[str | None, str]] = [(None, rising), (None, falling)]
    if key[0].declared.name in INTEGERS:
        ends = f"SELECT MIN({names[0]}) AS low, MAX({names[0]}) AS high FROM {table}"
        low, high = (end or 0 for end in connection.rows(ends)[0])
        starts = {low + (high - low) * i // (_PLACES - 1) for i in range(1, _PLACES - 1)}
        places += [(f"{names[0]} >= {start}", rising) for start in sorted(starts)]
    aliased = ", ".join(f"{name} AS _drift_k{i}" for i, name in enumerate(names))
    keys = " UNION ".join(
        f"SELECT * FROM (SELECT TOP {SAMPLE_ROWS // len(places)} {aliased} FROM {table}"
        f"{all_of(where, start)} ORDER BY {order}) AS p"
        for start, order in places
    )
    on = " AND ".join(f"t.{name} = s._drift_k{i}" for i, name in enumerate(names))
    return f"FROM ({keys}) AS s JOIN {table} AS t ON {on}"
