"""A verification's differences as counts, columns and a few keys. No row reaches the driver."""

from collections.abc import Sequence

from pyspark.sql import functions as F

from drift.reporting.table_result import TableVerification
from drift.rows.casts import convert
from drift.rows.differences import DIFFERING, Differences
from drift.schema.columns import OP
from drift.spark.sql import quote

KEYS_SHOWN = 20
_PROBLEMS = {"insert": "missing", "update": "different", "purge": "repeated"}


def tally(result: TableVerification, found: Differences, key: Sequence[str], *, child: str) -> None:
    rows, prefix = found.rows, f"{child}." if child else ""
    repeated, different = found.counts.get("purge", 0), found.counts.get("update", 0)
    result.rows_missing += found.counts.get("insert", 0) - repeated
    result.rows_extra += found.deleted + repeated
    result.rows_different += different
    if different:
        names = rows.where(f"{OP} = 'update'").select(F.explode(DIFFERING).alias("name"))
        for name, count in sorted(names.groupBy("name").count().collect()):
            result.differing_columns[prefix + name] = count
    if not key:
        return
    types = dict(rows.dtypes)
    spelt = (convert(quote(name), source=types[name], target="string").value for name in key)
    shown = (
        rows.orderBy(*map(quote, key))
        .selectExpr(OP, DIFFERING if different else "NULL", *spelt)
        .take(KEYS_SHOWN)
    )
    twice = {values[2:] for values in shown if values[0] == "purge"}
    result.differing_keys += [
        {
            "key": {prefix + name: value for name, value in zip(key, values, strict=True)},
            "problem": _PROBLEMS.get(operation, "extra"),
            "columns": list(columns) if operation == "update" else [],
        }
        for operation, columns, *values in shown
        if operation == "purge" or tuple(values) not in twice
    ]


def counts(result: TableVerification) -> str:
    columns = ", ".join(result.differing_columns)
    return (
        f"{result.rows_missing:,} missing, {result.rows_extra:,} extra, "
        f"{result.rows_different:,} different" + (columns and f" (in {columns})")
    )
