"""The formats. To add one, give it a folder and list it here."""

from pyspark.sql import SparkSession

from drift.config.locations import normalised
from drift.config.settings import Output
from drift.target.access import needing_psycopg
from drift.target.delta.table import DeltaTarget
from drift.target.iceberg.table import IcebergTarget
from drift.target.protocol import Target


def open_target(spark: SparkSession, output: Output, name: str, naming: str = "source") -> Target:
    """The table at a path or of a catalog name, which need not exist. Nothing is read yet."""
    location, is_snake_case = output.location_of(name), naming == "snake_case"
    match output.format:
        case "delta":
            return DeltaTarget(
                spark,
                normalised(name),
                location,
                allowed=output.features,
                asked=output.table_properties,
                is_snake_case=is_snake_case,
            )
        case "iceberg":
            return IcebergTarget(spark, normalised(name), location, is_snake_case=is_snake_case)
        case "postgres":
            with needing_psycopg():
                from drift.target.postgres.table import PostgresTarget
            return PostgresTarget(spark, name, output, is_snake_case=is_snake_case)
