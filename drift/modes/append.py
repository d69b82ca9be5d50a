"""`write: append` that began with no feed of changes: rows are added, and that is all."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.modes.base import WriteMode, within_reach
from drift.planning.facts import Facts
from drift.rows.differences import Differences, by_value, data_columns
from drift.rows.keys import Key, exact, latest_per_key
from drift.schema.columns import OP, POSITION, Field
from drift.source.protocol import Batch
from drift.spark.extract import without_deletes
from drift.spark.sql import quote
from drift.target.writes import Append


class Appended(WriteMode):
    name, contents, can_backfill = "append", "appended rows", False

    @classmethod
    def has_written(cls, fields: Sequence[Field], facts: Facts) -> bool:
        return facts.settings.appends and not facts.target.is_free

    @classmethod
    def serves(cls, facts: Facts, before: type[WriteMode] | None) -> bool:
        return facts.settings.appends

    @property
    def keeps_extra_rows(self) -> bool:
        return True

    def current(self, stored: DataFrame, key: Key) -> DataFrame:
        """Each key's newest version, or an updated row would make its range differ for ever."""
        watermark = self.settings.watermark_column
        if not (key.names and watermark and watermark.lower() in map(str.lower, stored.columns)):
            return stored
        return latest_per_key(
            stored.selectExpr("*", f"{quote(watermark)} AS {POSITION}"), key
        ).drop(POSITION)

    def differences(self, batch: Batch, stored: DataFrame, key: Key) -> Differences:
        if batch.extract.coverage == "history" and OP not in batch.extract.rows.columns:
            return Differences(batch.extract.rows, {"insert": batch.extract.count})
        return super().differences(batch, stored, key)

    def _compare(self, batch: Batch, stored: DataFrame, key: Key) -> DataFrame:
        rows, stored = batch.extract.rows, within_reach(batch, stored, key)
        if OP in rows.columns:  # A feed was switched on later. CDC may send a row's values twice.
            rows = without_deletes(rows).drop(OP, POSITION).distinct()
        columns = data_columns(rows)
        steady = [n for n in columns if n in key.names or n not in batch.volatile] or columns
        new = by_value(rows, stored, columns=steady).where(f"{OP} = 'insert'")
        if steady == columns:
            return new
        # A value that each read computes anew makes no row a new one.
        others = (F.first(quote(name)).alias(name) for name in columns if name not in steady)
        values = rows.groupBy(*map(quote, steady)).agg(*others).alias("t")
        joined = new.alias("s").join(values, F.expr(exact(steady).matches("s", "t")))
        return joined.selectExpr(*(f"t.{quote(name)}" for name in columns), f"s.{OP}")

    def write(self, differences: Differences, key: Key, *, is_large: bool, number: int) -> Append:
        return Append(differences.rows.drop(OP))
