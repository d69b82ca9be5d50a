"""Which rows a prepared batch writes, for each way of writing."""

from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.batch.differences import (
    DIFFERING,
    Differences,
    by_key,
    by_value,
    log_image,
    without_unknown_deletes,
)
from drift.batch.discards import without_spared
from drift.batch.keys import Key, rows_with_keys, span_of
from drift.batch.screening import disputed
from drift.config import TableSettings
from drift.engine.extract import FEW_ROWS, Extract
from drift.engine.sql import literal, quote
from drift.run.order import Order
from drift.schema.columns import DELETED_AT, OP, POSITION


@dataclass(frozen=True)
class Comparer:
    key: Key
    settings: TableSettings
    order: Order

    def batch(self, extract: Extract, stored: DataFrame) -> Differences | None:
        if extract.count == 0 and not extract.is_complete and extract.parents is None:
            return None
        if self.order.write == "append" and extract.coverage == "history":
            return Differences(extract.rows, {"insert": extract.count})
        if self.order.write == "log" and extract.coverage == "history":
            return _staged(self._history(extract.rows, stored))
        # Any other batch of a few rows may meet any number of stored ones.
        meets_own_keys = (
            bool(self.key.names) and not extract.is_complete and extract.parents is None
        )
        are_few = (self.order.is_small or meets_own_keys) and extract.count <= FEW_ROWS
        return _staged(self.lazily(extract, stored), are_few=are_few)

    def lazily(self, extract: Extract, stored: DataFrame) -> DataFrame:
        """The differences in every column that the extract's rows have."""
        found = self._differences(extract, stored)
        return without_spared(found, extract.spared, self.key, among=f"{OP} IN ('delete', 'mark')")

    def _differences(self, extract: Extract, stored: DataFrame) -> DataFrame:
        rows, columns, key = extract.rows, data_columns(extract.rows), self.key
        is_whole = True
        if self.order.is_small and extract.count <= FEW_ROWS:
            rows, stored, is_whole = rows.coalesce(1), stored.coalesce(1), extract.is_complete
        elif extract.is_complete and extract.count > FEW_ROWS and self.order.write == "merge":
            rows, stored = disputed(rows, stored, key=key, columns=columns)
        elif key.names and not extract.is_complete:
            keys = rows if extract.parents is None else extract.parents
            if self.order.is_large and (span := span_of(keys, key)):
                stored = stored.alias("t").where(span("t"))
            stored = rows_with_keys(stored, keys, key, size=extract.count)
        if self.order.write == "append":
            return by_value(rows, stored, columns=columns).where(f"{OP} = 'insert'")
        if not key.names:
            return by_value(rows, stored, columns=columns)
        if self.order.write == "merge":
            on_delete: str = self.settings.on_delete
            return by_key(
                rows, stored, key=key, columns=columns, on_delete=on_delete, is_whole=is_whole
            )
        on_delete = "ignore" if self.settings.on_delete == "ignore" else "delete"
        found = by_key(rows, log_image(stored, key), key=key, columns=columns, on_delete=on_delete)
        return found.selectExpr("*", f"{literal(self.order.label)} AS {POSITION}")

    def backfill(self, fill: Extract, stored: DataFrame) -> Differences | None:
        """Only updates: a row that one side lacks is a change, and the next run brings it."""
        rows, columns, key = fill.rows, data_columns(fill.rows), self.key
        if self.order.write == "log":
            stored = log_image(stored, key)
            others = [name for name in stored.columns if name not in columns]
            rows = (
                rows.alias("s")
                .join(stored.alias("t"), F.expr(key.matches("s", "t")), "inner")
                .selectExpr("s.*", *(f"t.{quote(name)}" for name in others))
            )
            columns += others
        elif DELETED_AT in stored.columns:
            stored = stored.where(f"{DELETED_AT} IS NULL")
        found = by_key(rows, stored, key=key, columns=columns, on_delete="ignore")
        updates = found.where(f"{OP} = 'update'")
        return _staged(updates.selectExpr("*", f"{literal(self.order.label)} AS {POSITION}"))

    def _history(self, changes: DataFrame, log: DataFrame) -> DataFrame:
        if self.settings.on_delete == "ignore":
            return changes.where(f"{OP} <> 'delete'")
        if self.settings.where:
            return without_unknown_deletes(changes, log_image(log, self.key), self.key)
        return changes


def data_columns(rows: DataFrame) -> list[str]:
    return [name for name in rows.columns if name not in (OP, POSITION, DIFFERING)]


def _staged(rows: DataFrame, *, are_few: bool = False) -> Differences | None:
    differences = Differences.staged(rows.drop(DIFFERING), are_few=are_few)
    return differences if differences.counts else None
