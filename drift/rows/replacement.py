"""The rows that replace those of a table with no key, in which a row is known by all its values."""

from collections.abc import Collection, Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.rows.differences import live
from drift.schema.columns import DELETED_AT, SYNCED_AT
from drift.spark.sql import quote

IS_NEW = "_drift_is_new"  # true where a row has no stored one to take values from


def replacement(
    incoming: DataFrame,
    stored: DataFrame,
    *,
    kept: Sequence[str],
    unsettled: Collection[str],
    former: Mapping[str, str],
    on_delete: str,
) -> DataFrame:
    """The incoming rows, and the stored ones that `on_delete` keeps.

    A row that both sides have keeps its values in the `kept` columns, which only the stored rows
    have. It may differ in `unsettled` columns. Of those, a renamed one has its stored values
    under the name that `former` gives.
    """
    if on_delete == "delete" and not kept:
        return incoming
    names = [*incoming.columns, *kept]
    # A row that is marked stays so, beside any new one with the same values.
    earlier = stored.where(f"{DELETED_AT} IS NOT NULL") if DELETED_AT in stored.columns else None
    pairs = _pairs(incoming, live(stored), kept, unsettled, former)
    values = [
        f"{f'IF(s IS NULL, t.c{i}, s.c{i})' if name in incoming.columns else f't.c{i}'} "
        f"AS {quote(name)}"
        for i, name in enumerate(names)
    ]
    values.append(f"t IS NULL AS {IS_NEW}")
    if on_delete == "delete":
        return pairs.where("s IS NOT NULL").selectExpr(*values)
    mark = "IF(s IS NULL, current_timestamp(), NULL)" if on_delete == "mark" else "timestamp(NULL)"
    rows = pairs.selectExpr(*values, f"{mark} AS {DELETED_AT}")
    if on_delete == "mark" and SYNCED_AT in kept:  # A row that is marked now is stamped anew.
        rows = rows.withColumn(SYNCED_AT, F.expr(f"IF({DELETED_AT} IS NULL, {SYNCED_AT}, NULL)"))
    if earlier is None:
        return rows
    return rows.union(earlier.withColumn(IS_NEW, F.lit(False)).select(*map(quote, rows.columns)))


def _pairs(
    incoming: DataFrame,
    stored: DataFrame,
    kept: Sequence[str],
    unsettled: Collection[str],
    former: Mapping[str, str],
) -> DataFrame:
    """Each incoming row `s` with a stored row `t`, either of which may be NULL.

    It is one pass with no join, so that no two branches can number equal rows differently.
    """
    own = incoming.columns
    shared = [f"{quote(name)} AS c{i}" for i, name in enumerate(own)]
    theirs = [(f"c{i}", quote(name)) for i, name in enumerate(kept, len(own))]
    rows = incoming.selectExpr(
        *shared, *(f"NULL AS {alias}" for alias, _ in theirs), "true AS is_new"
    ).union(stored.selectExpr(*shared, *(name for _, name in theirs), "false"))
    every = [f"c{i}" for i in range(len(own))]

    def copy(*alike: str) -> str:
        return f"row_number() OVER (PARTITION BY {', '.join((*alike, 'is_new'))} ORDER BY is_new)"

    alike = every
    if any(name in unsettled for name in own):
        # Rows that are equal in everything pair first.
        equal = f"OVER (PARTITION BY {', '.join(every)})"
        most = f"least(count_if(is_new) {equal}, count_if(NOT is_new) {equal})"
        rows = rows.selectExpr("*", f"{copy(*every)} <= {most} AS is_exact")
        places, types = {name: f"c{i}" for i, name in enumerate((*own, *kept))}, dict(rows.dtypes)
        alike = ["is_exact"]
        for name in own:
            new, old = places[name], places.get(former.get(name, ""))
            rest = f"IF(is_new, {new}, {old})" if old and types[old] == types[new] else "NULL"
            alike.append(f"IF(is_exact, {new}, {rest})" if name in unsettled else new)
    row = f"struct({', '.join((*every, *(alias for alias, _ in theirs)))})"
    rows = rows.selectExpr(
        f"struct({', '.join(f'{each} AS k{i}' for i, each in enumerate(alike))}) AS alike",
        f"{copy(*alike)} AS copy",
        f"IF(is_new, {row}, NULL) AS s",
        f"IF(is_new, NULL, {row}) AS t",
    )
    # A group has at most one of each. A user's column may be a map, which has no maximum.
    only = (F.first(side, ignorenulls=True).alias(side) for side in "st")
    return rows.groupBy("alike", "copy").agg(*only)
