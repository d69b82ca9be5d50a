"""Rows on the driver. From Arrow, Spark plans with them as constants and needs no Python worker."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_takes_arrow: "WeakKeyDictionary[SparkSession, bool]" = WeakKeyDictionary()


def takes_arrow(spark: "SparkSession") -> bool:
    """Spark 3.5 does not, and Spark 4 only with a pyarrow that is new enough for it."""
    if spark not in _takes_arrow:
        import pyarrow as pa

        try:
            rows = spark.createDataFrame(pa.table({"n": [1]}))
            _takes_arrow[spark] = hasattr(rows, "toArrow")
        except Exception:
            _takes_arrow[spark] = False
    return _takes_arrow[spark]
