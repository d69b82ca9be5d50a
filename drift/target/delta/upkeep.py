"""Compacting a Delta table and removing its old files."""

import re
from collections.abc import Mapping

from pyspark.sql import SparkSession

from drift.target import statements

_FILE_RETENTION = "delta.deletedFileRetentionDuration"
_LOG_RETENTION = "delta.logRetentionDuration"
_OUR_RETENTION = "drift.retention"  # equal to the file retention while that is of our setting
_HOURS = {"week": 168, "day": 24, "hour": 1, "minute": 1 / 60, "second": 1 / 3600}


def maintain(
    spark: SparkSession, table: str, properties: Mapping[str, str], keep_hours: int
) -> str:
    hours, settings = _retention(properties, keep_hours)
    if settings:
        spark.sql(statements.set_properties(table, settings))
    metrics = spark.sql(f"OPTIMIZE {table}").collect()[0]["metrics"]
    spark.sql(f"VACUUM {table}")
    before, after = metrics["numFilesRemoved"], metrics["numFilesAdded"]
    compacted = f"compacted {before} files into {after}" if before else "nothing to compact"
    reason = f" (the table's own {_FILE_RETENTION})" if hours > keep_hours else ""
    return f"{compacted}; removed files replaced over {hours:g} hours ago{reason}"


def _retention(properties: Mapping[str, str], keep_hours: int) -> tuple[float, dict[str, str]]:
    """How long to keep files, and the properties that say so. A user's longer time wins.

    `VACUUM ... RETAIN` would not do: the log forgets a removal after the table's own retention,
    and the file then counts as being as old as its creation.
    """
    current = properties.get(_FILE_RETENTION)
    hours = _hours(current or "1 week")
    if current and current != properties.get(_OUR_RETENTION) and hours > keep_hours:
        return hours, {}
    wanted = f"interval {keep_hours} hours"
    settings = {} if hours == keep_hours else {_FILE_RETENTION: wanted, _OUR_RETENTION: wanted}
    if _hours(properties.get(_LOG_RETENTION, "30 days")) < keep_hours:
        settings[_LOG_RETENTION] = wanted
    return keep_hours, settings


def _hours(interval: str) -> float:
    parts = re.findall(rf"(\d+)\s*({'|'.join(_HOURS)})", interval.lower())
    return sum(int(count) * _HOURS[unit] for count, unit in parts)
