"""What must be written to make a target equal to a batch. Every write and every check uses it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.rows.keys import Key
from drift.schema.columns import DELETED_AT, OP, POSITION
from drift.schema.types import is_plain
from drift.spark.sql import literal, quote
from drift.spark.stage import stage_and_sum

DIFFERING = "_drift_differing"
_BROADCAST_BYTES = 32 << 20


@dataclass(frozen=True)
class Differences:
    """Staged rows, each with an operation: insert, update, delete, mark or purge.

    A purge removes every copy of a key that the target holds twice; an insert goes with it.
    In a history, a version is ended by a delete, and superseded by the next.
    Rows that were not compared are upserts and deletes, and only the merge can count what they do.
    """

    rows: DataFrame
    counts: dict[str, int]
    size: int | None = None  # in bytes, roughly, where the types allow a guess

    @staticmethod
    def staged(rows: DataFrame, *, are_few: bool = False) -> "Differences":
        operations = ("insert", "update", "delete", "mark", "purge", "end", "supersede")
        terms = {op: f"{OP} = '{op}'" for op in operations} | _size(rows)
        rows, _, sums = stage_and_sum(rows, terms, are_few=are_few)
        return Differences(rows, {op: sums[op] for op in operations if sums[op]}, sums.get("size"))

    @staticmethod
    def unchecked(rows: DataFrame, *, upserts: int, removals: dict[str, int]) -> "Differences":
        """From a feed's fixed rows. `removals` counts its deletes, as a delete or as a mark."""
        removal = next(iter(removals), "delete")
        rows = rows.withColumn(OP, F.expr(f"IF({OP} = 'delete', '{removal}', 'upsert')"))
        return Differences(rows, {"upsert": upserts} | removals)

    @property
    def is_compared(self) -> bool:
        return "upsert" not in self.counts

    @property
    def for_joining(self) -> DataFrame:
        """Spark knows no size of staged rows, and would shuffle a whole table to meet a few."""
        is_light = self.size is not None and self.size <= _BROADCAST_BYTES
        return F.broadcast(self.rows) if is_light else self.rows

    @property
    def written(self) -> int:
        return sum(self.counts.get(op, 0) for op in ("insert", "update", "upsert"))

    @property
    def deleted(self) -> int:
        return sum(self.counts.get(op, 0) for op in ("delete", "mark", "end"))


def _size(rows: DataFrame) -> dict[str, str]:
    types = {name: type_ for name, type_ in rows.dtypes if name != DIFFERING}
    if not all(map(is_plain, types.values())):
        return {}
    lengths = (
        f"coalesce(octet_length({quote(name)}), 0)"
        for name, type_ in types.items()
        if type_.startswith(("string", "binary"))
    )
    # As a list: a chain of hundreds of additions would overflow the parser's stack.
    return {"size": f"aggregate(array({', '.join(lengths)}), {16 * len(types)}L, (a, b) -> a + b)"}


def by_key(
    incoming: DataFrame,
    stored: DataFrame,
    *,
    key: Key,
    columns: Sequence[str],
    on_delete: str,
    is_whole: bool = True,
) -> DataFrame:
    """Compare `columns`. If `is_whole`, a stored row whose key does not arrive is deleted."""
    is_marked = f"{DELETED_AT} IS NOT NULL" if DELETED_AT in stored.columns else "false"
    stored = stored.selectExpr(*map(quote, columns), f"{is_marked} AS _drift_marked")
    is_live = f"{OP} <> 'delete'" if OP in incoming.columns else "true"
    incoming = incoming.selectExpr(*map(quote, columns), f"{is_live} AS _drift_live")
    copies = f"OVER (PARTITION BY {', '.join(key.parts())} ORDER BY _drift_marked)"
    stored = stored.selectExpr(
        "*",
        f"lag(true, 1, false) {copies} AS _drift_is_copy",
        f"lead(true, 1, false) {copies} AS _drift_has_copy",
    ).where("NOT _drift_is_copy")

    same = {name: f"s.{quote(name)} <=> t.{quote(name)}" for name in columns}
    gone = {
        "delete": "array('delete')",
        "mark": "IF(t._drift_marked, NULL, array('mark'))",
        "ignore": "NULL",
    }[on_delete]
    operations = f"""CASE
        WHEN s._drift_live AND t._drift_marked IS NULL THEN array('insert')
        WHEN s._drift_live AND t._drift_has_copy THEN array('purge', 'insert')
        WHEN s._drift_live THEN
            IF({" AND ".join(same.values())} AND NOT t._drift_marked, NULL, array('update'))
        WHEN t._drift_marked IS NOT NULL THEN {gone} END"""
    differing = ", ".join(f"IF({test}, NULL, {literal(name)})" for name, test in same.items())
    # A broadcast would be a job of its own.
    joined = incoming.alias("s").join(
        stored.alias("t").hint("merge"),
        F.expr(key.matches("s", "t")),
        "full" if is_whole else "left",
    )
    return joined.selectExpr(
        *(
            f"IF(s._drift_live, s.{quote(name)}, t.{quote(name)}) AS {quote(name)}"
            if name in key.names
            else f"s.{quote(name)}"
            for name in columns
        ),
        f"array_compact(array({differing})) AS {DIFFERING}",
        f"explode({operations}) AS {OP}",
    )


def by_value(incoming: DataFrame, stored: DataFrame, *, columns: Sequence[str]) -> DataFrame:
    """Compare rows that have no key. Equal rows count as often as they occur."""
    names = [quote(name) for name in columns]
    both = incoming.selectExpr(*names, "1 AS _drift_weight").union(
        stored.selectExpr(*names, "-1 AS _drift_weight")
    )
    balance = both.groupBy(*names).agg(F.expr("CAST(sum(_drift_weight) AS int) AS _drift_weight"))
    operation = "IF(_drift_weight > 0, 'insert', 'delete')"
    return balance.selectExpr(
        *names, f"explode(array_repeat({operation}, abs(_drift_weight))) AS {OP}"
    )


def data_columns(rows: DataFrame) -> list[str]:
    return [name for name in rows.columns if name not in (OP, POSITION, DIFFERING)]


def live(rows: DataFrame) -> DataFrame:
    return rows.where(f"{DELETED_AT} IS NULL") if DELETED_AT in rows.columns else rows
