"""Naming and finding tables through Spark."""

from typing import TYPE_CHECKING

from drift.config.locations import is_path
from drift.engine.sql import qualified, quote

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_MISSING = (
    *("TABLE_OR_VIEW_NOT_FOUND", "PATH_NOT_FOUND", "SCHEMA_NOT_FOUND"),
    *("DELTA_PATH_DOES_NOT_EXIST", "DELTA_TABLE_NOT_FOUND", "DELTA_MISSING_DELTA_TABLE"),
)


def delta_name(name: str) -> str:
    return f"delta.{quote(name)}" if is_path(name) else qualified(name)


def is_missing_table(error: Exception) -> bool:
    """As against one that cannot be read."""
    from pyspark.errors import AnalysisException

    return isinstance(error, AnalysisException) and any(f"[{c}]" in str(error) for c in _MISSING)


def table_exists(spark: "SparkSession", sql_name: str) -> bool:
    try:
        return bool(spark.table(sql_name).columns)
    except Exception as error:
        if is_missing_table(error):
            return False
        raise


def create_namespace(spark: "SparkSession", table: str) -> None:
    namespace = "" if is_path(table) else table.rpartition(".")[0]
    # Creating takes a privilege that writing to an existing schema does not.
    if namespace and not spark.catalog.databaseExists(qualified(namespace)):
        try:
            spark.sql(f"CREATE NAMESPACE IF NOT EXISTS {qualified(namespace)}")
        except Exception:
            # Another table's thread, or another run, may have been first.
            if not spark.catalog.databaseExists(qualified(namespace)):
                raise
