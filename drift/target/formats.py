"""The formats. To add one, give it a folder and list it here."""

from __future__ import annotations

from typing import TYPE_CHECKING, assert_never

from drift.target.locate import normalised

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from drift.config.settings import Output
    from drift.target.protocol import Writer


def open_target(spark: SparkSession, output: Output, name: str) -> Writer:
    """The table at a path or of a catalog name, which need not exist. Nothing is read yet."""
    match output.format:
        case "delta":
            from drift.target.delta.table import DeltaTarget

            return DeltaTarget(spark, normalised(name), allowed=output.features)
        case "iceberg":
            from drift.target.iceberg.table import IcebergTarget

            return IcebergTarget(spark, normalised(name))
        case _:
            assert_never(output.format)
