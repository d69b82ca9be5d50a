"""Columns whose values a change of CDC borrows from the table, which has only those of today.

They belong to a change only if its row is still as that change left it. Any other gets NULL.
"""

from collections.abc import Mapping, Sequence

from drift.schema.declared import DECIMALS, INTEGERS, MONEY
from drift.schema.lake_types import TEMPORAL
from drift.source.sqlserver.catalog import SourceColumn, column_list
from drift.source.sqlserver.tsql import bracket

_TEXTS = {"char", "varchar", "nchar", "nvarchar"}
_OTHERS = {"bit", "real", "float", "uniqueidentifier", "binary", "varbinary", "rowversion"}
_COMPARABLE = {*_TEXTS, *_OTHERS, *INTEGERS, *DECIMALS, *MONEY, *TEMPORAL}
_NEWEST_FIRST = ", ".join(
    f"[__${name}] DESC" for name in ("start_lsn", "command_id", "seqval", "operation")
)


def can_compare(column: SourceColumn) -> bool:
    """The server would mask the outcome of a comparison of masked values."""
    return column.declared.name in _COMPARABLE and not column.is_masked


def sameness(columns: Sequence[SourceColumn], captured: Mapping[int, str]) -> str:
    """An item of a SELECT: whether the change `ct` has these values of the table's row `t`."""
    tests = ["t._drift_found = 1", "ct.[__$operation] IN (2, 4)"]
    for column in columns:
        then, now = f"ct.{bracket(captured[column.column_id])}", f"t.{bracket(column.name)}"
        form = "CONVERT(varbinary(max), {})" if column.declared.name in _TEXTS else "{}"
        is_equal = f"{form.format(then)} = {form.format(now)}"
        tests.append(f"({is_equal} OR ({then} IS NULL AND {now} IS NULL))")
    return f"CASE WHEN {' AND '.join(tests)} THEN 1 ELSE 0 END AS _drift_same"


def own_name(column: SourceColumn) -> str:
    """Under its usual name the column keeps today's value, for `where`."""
    return f"_drift_own_{column.column_id}"


def with_own_values(
    changes: str,
    span: str,
    *,
    key: Sequence[SourceColumn],
    borrowed: Sequence[SourceColumn],
    joins_alike: bool,
) -> str:
    """Those in `span` of the `changes`, which have their `sameness` and may go on past it.

    `joins_alike` is for a history, in which changes that are alike make one version.
    """

    def place(*more: str) -> str:
        alike = ", ".join((column_list(key), *more))
        return f"ROW_NUMBER() OVER (PARTITION BY {alike} ORDER BY {_NEWEST_FIRST})"

    is_now = f"_drift_same = 1 AND {place()} = {place('_drift_same') if joins_alike else 1}"
    marked = f"SELECT *, CASE WHEN {is_now} THEN 1 ELSE 0 END AS _drift_now FROM ({changes}) AS c"
    values = (
        f"CASE WHEN _drift_now = 1 THEN {bracket(column.name)} END AS {own_name(column)}"
        for column in borrowed
    )
    return f"SELECT *, {', '.join(values)} FROM ({marked}) AS ct WHERE {span}"
