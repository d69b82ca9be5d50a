"""Splitting a large table into key ranges of even size, whatever the key's type or skew."""

from collections.abc import Sequence
from typing import Any

from drift.schema.declared import DECIMALS, INTEGERS, SqlType
from drift.source.catalog import Entry, SourceColumn
from drift.source.connection import Connection
from drift.source.tsql import binary, bracket, text
from drift.source.types import TEMPORAL, encode

RANGE_COLUMN = "_drift_range"
SMALLEST_RANGE = 50_000
_SAMPLES_PER_RANGE = 8
_SPLITTABLE = (
    INTEGERS
    | DECIMALS
    | TEMPORAL
    | {*("char", "varchar", "nchar", "nvarchar", "binary", "varbinary", "uniqueidentifier")}
)


def find_bounds(
    connection: Connection, entry: Entry, column: SourceColumn, count: int
) -> list[str]:
    """T-SQL literals that part the table into at most `count` ranges."""
    if count < 2 or column.declared.name not in _SPLITTABLE:
        return []
    name, step = bracket(column.name), max(1, entry.size // (count * _SAMPLES_PER_RANGE))
    samples = connection.rows(
        f"SELECT n, {encode('k', column.declared)} AS k FROM (SELECT {name} AS k, "
        f"ROW_NUMBER() OVER (ORDER BY {name}) AS n FROM {entry.sql_name}) AS r "
        f"WHERE n % {step} = 0 AND k IS NOT NULL"
    )
    samples.sort(key=lambda sample: sample.n)
    chosen = (samples[len(samples) * i // count] for i in range(1, count) if samples)
    return list(dict.fromkeys(_literal(sample.k, column.declared) for sample in chosen))


def predicates(bounds: Sequence[str]) -> list[str]:
    """Conditions on RANGE_COLUMN, of which every row meets exactly one."""
    if not bounds:
        return []
    # Each range repeats all lower bounds, since a literal may sort otherwise than the column.
    above = [f"{RANGE_COLUMN} >= {bound}" for bound in bounds]
    below = [f"{RANGE_COLUMN} < {bound}" for bound in bounds]
    later = [" AND ".join(above[:i] + below[i : i + 1]) for i in range(1, len(bounds) + 1)]
    return [f"({below[0]} OR {RANGE_COLUMN} IS NULL)", *later]


def _literal(value: Any, declared: SqlType) -> str:
    if declared.name in TEMPORAL:
        return f"CONVERT({declared}, {text(value)}, 121)"
    if isinstance(value, bytes | bytearray):
        return binary(bytes(value))
    if isinstance(value, str):
        # Against an N literal, a varchar column is converted and its index goes unused.
        return text(value, unicode=declared.name in ("nchar", "nvarchar"))
    return str(value) if isinstance(value, int) else f"{value:f}"
