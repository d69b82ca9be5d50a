"""Versions of rows: which ones some changes begin and end, and which ones overlap.

Times are counted in microseconds here, so that no time zone has a part in them.
"""

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.rows.keys import Key
from drift.schema.columns import OP, POSITION, VALID_FROM, VALID_TO
from drift.spark.sql import literal, quote

TIME = "_drift_time"
# From a stored value, a new one and the number of the write that stored the first, a condition:
# the row itself has not changed.
Settling = Callable[[str, str, str], str]
_WRITE = "try_cast(left(newest.label, 10) AS bigint)"
_SO_FAR = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"


def in_micros(moment: datetime) -> int:
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def new_versions(
    changes: DataFrame,
    stored: DataFrame,
    key: Key,
    *,
    ignored: Collection[str],
    settling: Mapping[str, Settling],
) -> DataFrame:
    """The rows to insert, update, supersede or end. `changes` have an OP, a POSITION and a TIME.

    A change of `ignored` columns begins no version, and nor does what DDL has made of a value.
    """
    types = dict(changes.drop(OP, POSITION, TIME).dtypes)
    values = f"struct({', '.join(f'{quote(name)} AS c{i}' for i, name in enumerate(types))})"
    keys = [f"{part} AS k{i}" for i, part in enumerate(key.parts())]
    of_key = f"PARTITION BY {', '.join(f'k{i}' for i in range(len(keys)))}"
    in_order = f"{of_key} ORDER BY is_change, IF(is_change, label, ''), is_live, time"

    def is_same(one: str, other: str, *, is_stored: bool) -> str:
        tests = [
            f"({a} <=> {b} OR {settling[name](a, b, _WRITE)})"
            if is_stored and name in settling
            else f"{a} <=> {b}"
            for i, name in enumerate(types)
            for a, b in [(f"{one}.c{i}", f"{other}.c{i}")]
            if name not in ignored or name in key.names
        ]
        return " AND ".join(tests)

    # A key's stored versions come first, the current one last of them, and then its changes.
    rows = stored.selectExpr(
        *keys,
        f"{values} AS v",
        "false AS is_change",
        f"{VALID_TO} IS NULL AS is_live",
        f"unix_micros(coalesce({VALID_TO}, {VALID_FROM})) AS time",
        f"{POSITION} AS label",
    ).union(changes.selectExpr(*keys, values, "true", f"{OP} <> 'delete'", TIME, POSITION))
    rows = rows.selectExpr(
        "*",
        f"lag(struct(v, is_live, is_change, time)) OVER ({in_order}) AS before",
        f"lead(struct(is_change, time)) OVER ({in_order}) AS after",
        f"last(IF(is_change, NULL, struct(v, label)), true) OVER ({in_order} {_SO_FAR}) AS newest",
    )
    # Only someone else's write leaves a second current version. It ends where the next begins.
    is_earlier = "(time IS NULL OR after.time > time)"
    is_extra = f"NOT is_change AND is_live AND NOT after.is_change AND {is_earlier}"
    # Those from before the key had its columns are different rows, and end when that shows.
    lacks_key = " OR ".join(f"k{i} IS NULL" for i in range(len(keys)))
    is_twin = "NOT is_change AND is_live AND before.is_live AND before.time = time"
    rows = rows.selectExpr(
        "*",
        f"coalesce({is_extra}, false) AS is_extra",
        f"IF({lacks_key}, min(IF(is_change, time, NULL)) OVER ({of_key}), NULL) AS rekeyed",
        f"bool_or(coalesce({is_twin}, false)) OVER ({of_key}) AS has_twin",
    )
    goes_on = (
        f"IF(before.is_change, {is_same('before.v', 'v', is_stored=False)}, "
        f"NOT has_twin AND {is_same('before.v', 'v', is_stored=True)})"
    )
    begins = (
        f"is_change AND (is_live <> coalesce(before.is_live, false) OR is_live AND NOT {goes_on})"
    )
    rows = rows.where("is_change OR is_extra OR after.is_change")
    rows = rows.selectExpr("*", f"coalesce({begins}, false) OR NOT is_change AS begins")
    # A stretch lasts from one beginning to the next, and has the values of its last change.
    rows = rows.selectExpr(
        "*",
        f"last(IF(begins, struct(time, is_change AS is_new), NULL), true) "
        f"OVER ({in_order} {_SO_FAR}) AS start",
        f"coalesce(lead(begins) OVER ({in_order}), true) AS is_last",
    ).where("is_last AND start IS NOT NULL")
    rows = rows.selectExpr("*", f"row_number() OVER ({in_order}) AS n")
    # Each begins after the one before it, whatever the clock has said.
    since = f"max(start.time - n) OVER ({in_order} {_SO_FAR}) + n"
    rows = rows.selectExpr("*", f"IF(start.is_new, {since}, start.time) AS since")
    rows = rows.selectExpr(
        "*", f"lead(struct(since, is_live, label, start)) OVER ({in_order}) AS next"
    )
    operation = """CASE WHEN NOT is_live THEN NULL
        WHEN start.is_new THEN 'insert'
        WHEN is_change AND NOT v <=> newest.v THEN 'update'
        WHEN next.is_live THEN 'supersede'
        WHEN next IS NOT NULL THEN 'end' END"""
    label = "IF(is_extra, '', greatest(IF(is_change, label, NULL), next.label))"
    return rows.selectExpr(
        *(f"v.c{i} AS {quote(name)}" for i, name in enumerate(types)),
        f"timestamp_micros(since) AS {VALID_FROM}",
        f"timestamp_micros(IF(is_extra, coalesce(rekeyed, next.since), next.since)) AS {VALID_TO}",
        f"{label} AS {POSITION}",
        f"{operation} AS {OP}",
    ).where(f"{OP} IS NOT NULL")


def one_after_another(versions: DataFrame, key: Key) -> DataFrame:
    """Of a key's versions with one start, all but the longest come before it, for a microsecond."""
    alike = ", ".join((*key.parts(), VALID_FROM))
    # By their values, so that each read of these rows finds the same order.
    values = f"CAST(struct({', '.join(map(quote, versions.columns))}) AS string)"
    in_order = f"PARTITION BY {alike} ORDER BY {VALID_TO} DESC NULLS FIRST, {values}"
    place = f"row_number() OVER ({in_order}) - 1"
    rows = versions.selectExpr("*", f"IF({key.is_filled}, {place}, 0) AS _drift_place")
    start = f"unix_micros({VALID_FROM}) - _drift_place"
    times = {
        VALID_FROM: f"timestamp_micros({start})",
        VALID_TO: f"IF(_drift_place = 0, {VALID_TO}, timestamp_micros({start} + 1))",
    }
    return rows.selectExpr(*(f"{times.get(n, quote(n))} AS {quote(n)}" for n in versions.columns))


def _with_next_start(stored: DataFrame, key: Key) -> DataFrame:
    """Versions from before the key had its columns have none, and are no versions of one row."""
    in_order = f"PARTITION BY {', '.join(key.parts())} ORDER BY {VALID_FROM}"
    return stored.where(f"{key.is_filled} OR {VALID_TO} IS NULL").selectExpr(
        "*", f"lead({VALID_FROM}) OVER ({in_order}) AS _drift_next"
    )


def overlaps(stored: DataFrame, key: Key) -> DataFrame:
    """The versions that last past the start of the next."""
    is_late = f"_drift_next < coalesce({VALID_TO}, _drift_next + INTERVAL 1 SECOND)"
    return _with_next_start(stored, key).where(is_late)


def without_overlaps(stored: DataFrame, key: Key, *, label: str) -> DataFrame:
    """The writes that end each such version in time. Of equal copies of a version, one stays."""
    names = [quote(name) for name in stored.columns if name != POSITION]
    rows = stored.groupBy(*names).agg(F.expr("count(*) AS _drift_copies"))
    alike = f"PARTITION BY {', '.join(key.parts())}, {VALID_FROM}"
    # Which of two different versions with one start is true, only a person can tell.
    rows = rows.selectExpr("*", f"count(*) OVER ({alike}) AS _drift_rivals")
    end = f"least({VALID_TO}, _drift_next)"
    operations = f"""CASE WHEN _drift_rivals > 1 THEN NULL
        WHEN _drift_copies > 1 THEN array('purge', 'insert')
        WHEN NOT {VALID_TO} <=> {end} THEN array('supersede') END"""
    return _with_next_start(rows, key).selectExpr(
        *(name for name in names if name != quote(VALID_TO)),
        f"{end} AS {VALID_TO}",
        f"{literal(label)} AS {POSITION}",
        f"explode({operations}) AS {OP}",
    )
