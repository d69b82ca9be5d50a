"""Where Spark looks for a path. One with no scheme is on its default file system."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from drift.config.locations import URI, local_folder

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_DEFAULT = "fs.defaultFS"
_configured: WeakKeyDictionary[SparkSession, str] = WeakKeyDictionary()


def is_on_a_disk(spark: SparkSession, path: str) -> bool:
    """As against HDFS, DBFS or a bucket."""
    if URI.match(path):
        return path.startswith("file:")
    try:
        if not (default := spark.conf.get(_DEFAULT, None)) and spark not in _configured:
            # Unlike `conf`, this statement also looks into Hadoop's own configuration.
            _configured[spark] = spark.sql(f"SET {_DEFAULT}").collect()[0][1]
        return (default or _configured[spark]).startswith("file:")
    except Exception:
        return False  # A platform that hides its confs has storage of its own.


def is_client(spark: SparkSession) -> bool:
    """Of Spark Connect, whose driver is another process."""
    return type(spark).__module__.startswith("pyspark.sql.connect")


def shared_folder(spark: SparkSession, name: str) -> Path | None:
    """The folder in which this process sees the very files that Spark has under the name."""
    folder = None if is_client(spark) else local_folder(name)
    return folder if folder and is_on_a_disk(spark, name) else None
