"""Compacting an Iceberg table and expiring its old files."""

import re
import time
from datetime import UTC, datetime

from pyspark.sql import SparkSession

from drift.spark.sql import literal, quote
from drift.target import statements
from drift.target.iceberg.snapshots import SCHEMA_ONLY, TAG, read

PIN_PREFIX = "drift_pin_"  # followed by the time in milliseconds
# An interrupted run asks whether its append was committed, however long ago that was.
EXPIRED_TAG = "drift.expired_commit"


def purge(spark: SparkSession, table: str, procedures: str) -> None:
    options = "options => map('delete-file-threshold', '1')"
    spark.sql(
        f"CALL {procedures}.rewrite_data_files(table => {literal(table)}, {options})"
    ).collect()


def maintain(spark: SparkSession, table: str, procedures: str, keep_hours: int) -> str:
    argument = f"table => {literal(table)}"
    before, after, *_ = spark.sql(f"CALL {procedures}.rewrite_data_files({argument})").collect()[0]
    compacted = f"compacted {before} files into {after}" if before else "nothing to compact"

    cutoff = time.time_ns() // 1_000_000 - keep_hours * 3_600_000
    for (name,) in spark.sql(f"SELECT name FROM {table}.refs WHERE type = 'TAG'").collect():
        if (pin := re.fullmatch(rf"{PIN_PREFIX}(\d+)", name)) and int(pin[1]) <= cutoff:
            spark.sql(f"ALTER TABLE {table} DROP TAG {quote(name)}")

    # Iceberg goes by when a snapshot was made. The last of these was still current at the cutoff.
    old = [snapshot for snapshot in read(spark, table) if snapshot.millis <= cutoff]
    removed = 0
    if len(old) > 1:
        tags = [tag for s in old if (tag := s.summary.get(TAG, SCHEMA_ONLY)) != SCHEMA_ONLY]
        if tags:
            spark.sql(statements.set_properties(table, {EXPIRED_TAG: tags[-1]}))
        moment = datetime.fromtimestamp(old[-1].millis / 1000, UTC).isoformat(" ", "milliseconds")
        call = f"expire_snapshots({argument}, older_than => TIMESTAMP {literal(moment)})"
        removed = spark.sql(f"CALL {procedures}.{call}").collect()[0][0]
    return f"{compacted}; removed {removed} files replaced over {keep_hours} hours ago"
