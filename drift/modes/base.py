"""What a write mode decides: its own columns, which rows differ, and how those are written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.config import TableSettings
from drift.planning.facts import Facts
from drift.rows.differences import DIFFERING, Differences, by_key, data_columns
from drift.rows.discards import without_spared
from drift.rows.keys import Key, narrowest_match, rows_with_keys
from drift.schema.columns import OP, POSITION, RUN_ID, SYNCED_AT, Field, Shape
from drift.schema.plan import Plan
from drift.source.protocol import Batch
from drift.spark.extract import FEW_ROWS, Extract, without_deletes
from drift.target.writes import Append, Merge


@dataclass(frozen=True)
class WriteMode(ABC):
    settings: TableSettings

    name: ClassVar[str]  # as the control table has it
    contents: ClassVar[str]  # what the target holds, in words
    overwrites: ClassVar[bool] = False  # a row's new values replace its old ones
    can_backfill: ClassVar[bool] = True  # by key; if not, its rows are known by all their values
    is_log: ClassVar[bool] = False  # it wants each change, and not only their sum
    has_versions: ClassVar[bool] = False  # each row has the time for which it held
    merges: ClassVar[bool] = False  # if not, it only appends
    can_repeat: ClassVar[bool] = False  # a write that is made twice does no harm
    # Each of these sets of its own columns tells apart the rows that have one key.
    distinct_by: ClassVar[tuple[tuple[str, ...], ...]] = ()

    @classmethod
    def has_written(cls, fields: Sequence[Field], facts: Facts) -> bool:
        """Whether a target with these columns, and no record of its mode, was kept this way."""
        return False

    @classmethod
    @abstractmethod
    def serves(cls, facts: Facts, before: type[WriteMode] | None) -> bool: ...

    @classmethod
    def can_follow(cls, before: type[WriteMode], facts: Facts) -> bool:
        """Whether it can go on with a target that was kept that way."""
        return before is cls

    @property
    def follows_renames(self) -> bool:
        """To add one column and drop the other would lose the values that only the lake has."""
        return self.settings.drop_extra_columns and (self.keeps_past or not self.can_backfill)

    def unique_key(self, shape: Shape) -> tuple[str, ...]:
        """The columns in which no two of the target's rows are alike."""
        return shape.key if self.overwrites else ()

    def takes_over(self, fields: Sequence[Field]) -> bool:
        """Whether a target with these columns has another mode's rows."""
        return False

    def taken_over(self, stored: DataFrame, batch: Batch, key: Key | None) -> DataFrame:
        """Those rows as this mode keeps them. `key` is theirs, where they have one."""
        return stored

    @property
    def keeps_past(self) -> bool:
        """Whether the target keeps, under their keys, rows that the source no longer has."""
        return False

    def current(self, stored: DataFrame, key: Key) -> DataFrame:
        """The stored rows that are to equal the source's. A proof adds up their hashes."""
        return stored

    @property
    def keeps_extra_rows(self) -> bool:
        """Whether `current` may rightly have rows that the source lacks."""
        return self.settings.on_delete == "ignore"

    def own_fields(self, shape: Shape) -> list[Field]:
        return []

    def added_fields(self, shape: Shape) -> list[Field]:
        """All that the target has beside the source's columns."""
        fields, settings = self.own_fields(shape), self.settings
        if settings.audit_columns or settings.synced_at_column:
            fields.append(Field(SYNCED_AT, "timestamp"))
        return fields + [Field(RUN_ID, "string")] * settings.audit_columns

    def first_rows(self, rows: DataFrame, batch: Batch) -> DataFrame:
        """What a new table starts with. Own fields that it lacks are NULL."""
        return rows

    def rows_to_store(self, rows: DataFrame) -> DataFrame:
        """The rows of a batch whose values may reach the target."""
        return without_deletes(rows)

    def replaces_all(self, shape: Shape) -> bool:
        """Whether any difference takes a rewrite of the table from the batch."""
        return False

    def replacement(self, batch: Batch, stored: DataFrame, plan: Plan) -> DataFrame:
        """The rows of such a rewrite."""
        return batch.extract.rows

    def forgets_stored(self, shape: Shape) -> bool:
        """Whether such a rewrite takes the source's columns from the batch alone."""
        return self.replaces_all(shape) and not self.keeps_past

    def differences(self, batch: Batch, stored: DataFrame, key: Key) -> Differences:
        """What a sync must write."""
        extract = batch.extract
        # Any other batch of a few rows may meet any number of stored ones.
        meets_own_keys = bool(key.names) and not extract.is_complete and extract.parents is None
        are_few = (self._is_small(batch) or meets_own_keys) and extract.count <= FEW_ROWS
        return staged(self.compare(batch, stored, key), are_few=are_few)

    def unchecked(self, batch: Batch, key: Key, takes_any: bool) -> Differences | None:
        """The same with no look at the target, where the write can pass over equal rows itself.

        `takes_any` says that it does so for any batch, and not only those that suit a lake's merge.
        """
        return None

    def compare(self, batch: Batch, stored: DataFrame, key: Key) -> DataFrame:
        """The rows that differ in any column that the batch has. `verify` reports these."""
        found = self._compare(batch, stored, key)
        return without_spared(found, batch.extract.spared, key, among=f"{OP} IN ('delete', 'mark')")

    @abstractmethod
    def _compare(self, batch: Batch, stored: DataFrame, key: Key) -> DataFrame: ...

    def _is_small(self, batch: Batch) -> bool:
        """Whether the target has so few rows that one task with no shuffle is quickest."""
        return False

    def backfill(self, fill: Extract, stored: DataFrame, key: Key, batch: Batch) -> DataFrame:
        """Only updates: a row that one side lacks is a change, and the next run brings it."""
        columns = data_columns(fill.rows)
        found = by_key(fill.rows, stored, key=key, columns=columns, on_delete="ignore")
        return found.where(f"{OP} = 'update'")

    def repairs(
        self, found: Differences, batch: Batch, key: Key, read: Callable[[], DataFrame]
    ) -> Iterator[Differences]:
        """The writes, one after the other, that mend what `compare` has found."""
        yield found

    def check_new_key(self, stored: DataFrame, key: Key, *, change: str) -> None:
        """Raise if no approval could make the stored rows go by `key`. `change` is in words."""
        return

    def rekeyed_at(self, stored: DataFrame, batch: Batch, key: Key) -> datetime:
        """When a new key that was approved takes effect. Raises if this batch cannot begin it."""
        return batch.read_at

    @property
    def key_change_words(self) -> tuple[str, str]:
        """What a new key puts at risk, and what an approval then does."""
        return (
            "The log's entries, which only the lake has, cannot be told apart by the new key",
            "they stay, and the log goes on by the new key, with an entry for each row that it "
            "does not have under that key",
        )

    def removed(self, differences: Differences, key: Key) -> int:
        """How many rows the target loses."""
        return 0

    @abstractmethod
    def write(
        self, differences: Differences, key: Key, *, is_large: bool, number: int
    ) -> Merge | Append:
        """`number` counts the table's numbered writes, this one included."""


def within_reach(batch: Batch, stored: DataFrame, key: Key) -> DataFrame:
    """The stored rows that the batch can concern."""
    extract = batch.extract
    if extract.is_complete or not key.names:
        return stored
    keys = extract.rows if extract.parents is None else extract.parents
    if batch.size == "large":
        match = narrowest_match(keys, key)
        key = match.key
        stored = stored.alias("t").where(match.range.holds("t")) if match.range else stored
    return rows_with_keys(stored, keys, key, size=extract.count)


def numbered(rows: DataFrame, number: int) -> DataFrame:
    """The write's number leads, so that the order holds across a restore or another reader."""
    return rows.withColumn(POSITION, F.expr(f"concat('{number:010d}:', {POSITION})"))


def staged(rows: DataFrame, *, are_few: bool = False) -> Differences:
    return Differences.staged(rows.drop(DIFFERING), are_few=are_few)
