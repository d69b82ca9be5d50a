"""Splitting a large table into key ranges of even size, whatever the key's type or skew."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile
from operator import itemgetter
from typing import Any

from drift.schema.declared import DECIMALS, INTEGERS, SqlType
from drift.schema.lake_types import TEMPORAL
from drift.source.sqlserver.catalog import Entry, SourceColumn
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.tsql import binary, bracket, text
from drift.source.sqlserver.types import encode

_Literals = tuple[str, ...]

SMALLEST_RANGE = 50_000
_SAMPLES_PER_RANGE, _SAMPLED_ROWS = 8, 2**17
_SPLITTABLE = (
    INTEGERS
    | DECIMALS
    | TEMPORAL
    | {*("char", "varchar", "nchar", "nvarchar", "binary", "varbinary", "uniqueidentifier")}
)


def range_column(place: int) -> str:
    """The name by which the ranges' conditions know a column of the key."""
    return f"_drift_range_{place}" if place else "_drift_range"


def find_bounds(
    connection: Connection, entry: Entry, key: Sequence[SourceColumn], count: int
) -> list[str]:
    """What parts the table into at most `count` ranges: T-SQL literals, or JSON lists of them."""
    columns = list(takewhile(lambda column: column.declared.name in _SPLITTABLE, key))
    if count < 2 or not columns:
        return []
    step = max(1, min(entry.size, _SAMPLED_ROWS) // (count * _SAMPLES_PER_RANGE))
    samples = _sample(connection, entry, columns[:1], step)
    # One value, such as a tenant's, fills half a range or more.
    if columns[1:] and max(Counter(samples).values(), default=0) > max(1, len(samples) / count / 2):
        samples = _sample(connection, entry, columns, step)
    chosen = dict.fromkeys(samples[len(samples) * i // count] for i in range(1, count) if samples)
    return [json.dumps(bound) if bound[1:] else bound[0] for bound in chosen]


def is_composite(bound: str) -> bool:
    return bound.startswith("[")


def some_pages(entry: Entry, rows: int) -> str:
    """What follows FROM, for pages from all over a table that hold about so many rows."""
    percent = 100 * rows / entry.size
    has_more = percent < 100 and not entry.is_in_memory
    return entry.sql_name + f" TABLESAMPLE ({percent:.9f} PERCENT)" * has_more


def _sample(
    connection: Connection, entry: Entry, columns: Sequence[SourceColumn], step: int
) -> list[_Literals]:
    """Every so many keys, in order, each up to its first NULL. It reads some pages, not all."""
    table = some_pages(entry, _SAMPLED_ROWS)
    names = [bracket(column.name) for column in columns]
    sent = ", ".join(f"{encode(f'k{i}', c.declared)} AS k{i}" for i, c in enumerate(columns))
    rows = connection.rows(
        f"SELECT n, {sent} FROM (SELECT {', '.join(f'{n} AS k{i}' for i, n in enumerate(names))}, "
        f"ROW_NUMBER() OVER (ORDER BY {', '.join(names)}) AS n FROM {table}) AS r "
        f"WHERE n % {step} = 0 AND k0 IS NOT NULL"
    )
    keys = (takewhile(lambda v: v is not None, row[1:]) for row in sorted(rows, key=itemgetter(0)))
    return [tuple(map(_literal, key, (c.declared for c in columns))) for key in keys]


def predicates(bounds: Sequence[str]) -> list[str]:
    """Conditions on the range columns, of which every row meets exactly one."""
    if not bounds:
        return []
    keys = [tuple(json.loads(bound)) if is_composite(bound) else (bound,) for bound in bounds]
    # Each range repeats all lower bounds, since a literal may sort otherwise than the column.
    above = [_above(key) for key in keys]
    between = [
        " AND ".join([*above[:i], _below(high), *_seek(low, high)])
        for i, (low, high) in enumerate(pairwise(keys), 1)
    ]
    return [f"({_below(keys[0])} OR {range_column(0)} IS NULL)", *between, " AND ".join(above)]


def _above(key: _Literals, place: int = 0) -> str:
    name, value = range_column(place), key[place]
    rest = key[place + 1 :] and f" AND ({name} > {value} OR {_above(key, place + 1)})"
    return f"{name} >= {value}{rest or ''}"


def _below(key: _Literals, place: int = 0) -> str:
    """The opposite of `_above`, wherever the column at `place` has a value."""
    name, value = range_column(place), key[place]
    if not key[place + 1 :]:
        return f"{name} < {value}"
    rest = f"{range_column(place + 1)} IS NULL OR {_below(key, place + 1)}"
    return f"{name} <= {value} AND ({name} < {value} OR {rest})"


def _seek(low: _Literals, high: _Literals) -> list[str]:
    """What follows where two bounds begin alike, put so that an index can seek it."""
    shared = 0
    while shared + 1 < min(len(low), len(high)) and low[shared] == high[shared]:
        shared += 1
    equal = [f"{range_column(place)} = {low[place]}" for place in range(shared)]
    return [*equal, _above(low, shared), _below(high, shared)] if shared else []


def _literal(value: Any, declared: SqlType) -> str:
    if declared.name in TEMPORAL:
        return f"CONVERT({declared}, {text(value)}, 121)"
    if isinstance(value, bytes | bytearray):
        return binary(bytes(value))
    if isinstance(value, str):
        # Against an N literal, a varchar column is converted and its index goes unused.
        return text(value, unicode=declared.name in ("nchar", "nvarchar"))
    return str(value) if isinstance(value, int) else f"{value:f}"
