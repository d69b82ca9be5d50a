"""Setting aside the rows that two large tables agree on, so that only the rest is shuffled.

Rows fall into buckets by their key, and each side sums a 64-bit hash of all values per bucket. The
hash is seeded anew each time: a difference is missed with a chance of 2^-64, and by one look only.
"""

import secrets
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.rows.keys import Key
from drift.schema.columns import DELETED_AT
from drift.schema.types import is_plain
from drift.spark.sql import quote
from drift.spark.stage import stage

_BUCKETS = 65_536


def disputed(
    incoming: DataFrame, stored: DataFrame, *, key: Key, columns: Sequence[str]
) -> tuple[DataFrame, DataFrame]:
    """Of each side, at least the rows of every key that is missing, extra, repeated or changed."""
    names = [quote(name) for name in columns]
    ours, theirs = ([t for _, t in side.select(*names).dtypes] for side in (incoming, stored))
    # A hash tells neither 1.0 from 0.10, nor where in a list a NULL stands.
    if ours != theirs or not all(map(is_plain, ours)):
        return incoming, stored
    bucket = f"pmod(xxhash64({', '.join(key.parts() or names)}), {_BUCKETS})"
    # The hash passes over a NULL, so (1, NULL) and (NULL, 1) need their flags.
    values = ", ".join((f"{secrets.randbits(63)}L", *(f"{n} IS NULL, {n}" for n in names)))

    def hashed(rows: DataFrame, sign: int) -> DataFrame:
        is_marked = f"{DELETED_AT} IS NOT NULL" if DELETED_AT in rows.columns else "false"
        hash_ = f"xxhash64({values}, {is_marked})"
        return rows.selectExpr(f"{bucket} AS _drift_bucket", f"{hash_} AS hash", f"{sign} AS sign")

    # In halves, whose sums cannot overflow.
    sums = ("sum(sign)", "sum(sign * shiftright(hash, 32))", "sum(sign * (hash & 4294967295))")
    both = hashed(incoming, 1).union(hashed(stored, -1)).groupBy("_drift_bucket")
    balance = both.agg(F.expr(" OR ".join(f"{each} <> 0" for each in sums)).alias("differs"))
    buckets, count = stage(balance.where("differs").select("_drift_bucket"))
    if count > _BUCKETS // 2:
        return incoming, stored

    def within(rows: DataFrame) -> DataFrame:
        is_within = F.expr(f"{bucket} = _drift_bucket")
        return rows.join(F.broadcast(buckets), is_within, "left_semi") if count else rows.limit(0)

    return within(incoming), within(stored)
