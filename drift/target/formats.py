"""The formats. To add one, give it a folder and list it here."""

from pyspark.sql import SparkSession

from drift.config.locations import normalised
from drift.config.settings import Output
from drift.target.access import needing_psycopg
from drift.target.delta.table import DeltaTarget
from drift.target.iceberg.table import IcebergTarget
from drift.target.protocol import Writer


def open_target(spark: SparkSession, output: Output, name: str) -> Writer:
    """The table at a path or of a catalog name, which need not exist. Nothing is read yet."""
    location = output.location_of(name)
    match output.format:
        case "delta":
            return DeltaTarget(
                spark,
                normalised(name),
                location,
                allowed=output.features,
                asked=output.table_properties,
            )
        case "iceberg":
            return IcebergTarget(spark, normalised(name), location)
        case "postgres":
            with needing_psycopg():
                from drift.target.postgres.table import PostgresTarget
            return PostgresTarget(spark, name, output)
