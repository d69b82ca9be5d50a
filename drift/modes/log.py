"""`write: append` from Change Tracking or CDC: a row for each change, with its operation."""

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.modes.base import WriteMode, numbered, staged, within_reach
from drift.planning.facts import Facts
from drift.rows.differences import Differences, by_key, by_value, data_columns
from drift.rows.keys import Key, latest_per_key
from drift.schema.columns import OP, POSITION, Field, Shape, named
from drift.source.protocol import Batch
from drift.spark.extract import Extract, without_deletes
from drift.spark.sql import literal, quote
from drift.target.writes import Append


class ChangeLog(WriteMode):
    name, contents, is_log = "log", "a change log", True
    distinct_by = ((POSITION,),)

    @classmethod
    def has_written(cls, fields: Sequence[Field], facts: Facts) -> bool:
        return bool(named(fields, POSITION))

    @classmethod
    def serves(cls, facts: Facts, before: type[WriteMode] | None) -> bool:
        # With a key, a log can go on from the differences that any read shows.
        can_go_on = bool(facts.source.shape.key) and not facts.source.given
        is_wanted = can_go_on if before is cls else facts.source.reports_changes and not before
        return facts.settings.appends and is_wanted

    @property
    def keeps_past(self) -> bool:
        return True

    def current(self, stored: DataFrame, key: Key) -> DataFrame:
        return _image(stored, key) if key.names else stored

    def own_fields(self, shape: Shape) -> list[Field]:
        return [Field(OP, "string"), Field(POSITION, "string")]

    def first_rows(self, rows: DataFrame, batch: Batch) -> DataFrame:
        return numbered(_labelled(rows.selectExpr("*", f"'insert' AS {OP}"), batch), 0)

    def rows_to_store(self, rows: DataFrame) -> DataFrame:
        """It also stores the key of a deleted row. Under `where`, it has stored that key before."""
        logs_new_keys = not (self.settings.where or self.settings.on_delete == "ignore")
        return rows if logs_new_keys else without_deletes(rows)

    def differences(self, batch: Batch, stored: DataFrame, key: Key) -> Differences:
        changes = batch.extract.rows
        if batch.extract.coverage != "history":
            return super().differences(batch, stored, key)
        if self.settings.on_delete == "ignore":
            return staged(changes.where(f"{OP} <> 'delete'"))
        if batch.is_filtered:
            return staged(_without_unknown_deletes(changes, _image(stored, key), key))
        return staged(changes)

    def _compare(self, batch: Batch, stored: DataFrame, key: Key) -> DataFrame:
        rows, stored = batch.extract.rows, within_reach(batch, stored, key)
        columns = data_columns(rows)
        if not key.names:
            return by_value(rows, stored, columns=columns)
        on_delete = "ignore" if self.settings.on_delete == "ignore" else "delete"
        found = by_key(rows, _newest(stored, key), key=key, columns=columns, on_delete=on_delete)
        return _labelled(found.where(f"{OP} <> 'purge'"), batch)

    def backfill(self, fill: Extract, stored: DataFrame, key: Key, batch: Batch) -> DataFrame:
        """An update is a whole row, so the other values come from the log."""
        image = _image(stored, key)
        others = (f"t.{quote(name)}" for name in image.columns if name not in fill.rows.columns)
        rows = fill.rows.alias("s").join(image.alias("t"), F.expr(key.matches("s", "t")), "inner")
        fill = replace(fill, rows=rows.selectExpr("s.*", *others))
        return _labelled(super().backfill(fill, image, key, batch), batch)

    def write(self, differences: Differences, key: Key, *, is_large: bool, number: int) -> Append:
        return Append(numbered(differences.rows, number))


def _image(log: DataFrame, key: Key) -> DataFrame:
    """The table that a change log adds up to."""
    return latest_per_key(log, key).where(f"{OP} <> 'delete'").drop(OP, POSITION)


def _newest(log: DataFrame, key: Key) -> DataFrame:
    """The same, but a key whose newest entries tie occurs twice, and so gets one that is newer.

    Entries that were written under another key may have this one and their position in common.
    """
    of_key = f"PARTITION BY {', '.join(key.parts())} ORDER BY {POSITION} DESC"
    rank, has_row = f"rank() OVER ({of_key})", f"any({OP} <> 'delete') OVER ({of_key})"
    ranked = log.selectExpr("*", f"{rank} = 1 AND {has_row} AS _drift_is_newest")
    return ranked.where("_drift_is_newest").drop("_drift_is_newest", OP, POSITION)


def _without_unknown_deletes(changes: DataFrame, image: DataFrame, key: Key) -> DataFrame:
    """A row outside `where` arrives as a delete, and its key has no place in the log."""
    names = [quote(name) for name in key.names]
    live = changes.where(f"{OP} <> 'delete'")
    known = image.select(*names).union(live.select(*names)).alias("k")
    deletes = changes.where(f"{OP} = 'delete'").alias("d")
    return live.union(deletes.join(known, F.expr(key.matches("d", "k")), "left_semi"))


def _labelled(rows: DataFrame, batch: Batch) -> DataFrame:
    return rows.selectExpr("*", f"{literal(batch.label)} AS {POSITION}")
