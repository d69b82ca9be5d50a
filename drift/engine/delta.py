"""Telling a Delta table that is missing from one that cannot be read."""

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

_MISSING = (
    "[TABLE_OR_VIEW_NOT_FOUND]",
    "[PATH_NOT_FOUND]",
    "[DELTA_PATH_DOES_NOT_EXIST]",
    "[DELTA_TABLE_NOT_FOUND]",
    "[DELTA_MISSING_DELTA_TABLE]",
    "[SCHEMA_NOT_FOUND]",
)


def is_missing_table(error: AnalysisException) -> bool:
    return any(code in str(error) for code in _MISSING)


def delta_table_exists(spark: SparkSession, name: str) -> bool:
    try:
        return bool(spark.table(name).columns)
    except AnalysisException as error:
        if is_missing_table(error):
            return False
        raise
