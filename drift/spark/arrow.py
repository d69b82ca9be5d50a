"""Rows on the driver. From Arrow, Spark plans with them as constants and needs no Python worker."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from drift.spark.file_systems import is_client

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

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


def to_table(rows: "DataFrame") -> "pa.Table":
    """For columns of numbers, text and bytes, which pass through Python unchanged."""
    import pyarrow as pa
    from pyspark.sql.pandas.types import to_arrow_schema

    if takes_arrow(rows.sparkSession):
        return rows.toArrow()
    return pa.Table.from_pylist(
        [row.asDict() for row in rows.collect()], to_arrow_schema(rows.schema)
    )


def from_table(spark: "SparkSession", table: "pa.Table") -> "DataFrame":
    """The way back from `to_table`."""
    from pyspark.sql.pandas.types import from_arrow_schema

    schema = from_arrow_schema(table.schema)
    if takes_arrow(spark):
        return spark.createDataFrame(table, schema)
    return from_rows(spark, [tuple(row.values()) for row in table.to_pylist()], schema)


def from_rows(spark: "SparkSession", rows: Sequence[Any], schema: "StructType") -> "DataFrame":
    """In one partition, since each one takes a Python worker."""
    given: Any = rows if is_client(spark) else spark.sparkContext.parallelize(rows, 1)
    return spark.createDataFrame(given, schema)
