"""`write: merge`: the target has each row as the source has it now."""

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.codes import Code
from drift.modes.base import WriteMode, within_reach
from drift.planning.facts import Facts
from drift.planning.holds import ReloadHeld, may_hold_removal
from drift.rows.differences import Differences, by_key, by_value, data_columns, live
from drift.rows.disputed import disputed
from drift.rows.keys import Key, Match, narrowest_match, rows_without_keys
from drift.rows.replacement import replacement
from drift.schema.changes import AddColumn
from drift.schema.columns import (
    CURRENT,
    DELETED_AT,
    OP,
    OWN_PREFIX,
    POSITION,
    SYNCED_AT,
    VALID_FROM,
    VALID_TO,
    Field,
    Shape,
    named,
)
from drift.schema.plan import Plan
from drift.source.protocol import Batch
from drift.spark.extract import FEW_ROWS, Extract, without_deletes
from drift.spark.sql import quote
from drift.target.writes import Merge


class Mirror(WriteMode):
    name, contents = "merge", "a mirror"
    overwrites = merges = can_repeat = True
    distinct_by = ((),)

    @classmethod
    def serves(cls, facts: Facts, before: type[WriteMode] | None) -> bool:
        return facts.settings.write == cls.name

    @classmethod
    def can_follow(cls, before: type[WriteMode], facts: Facts) -> bool:
        permit = facts.state.permit
        if before.has_versions and not permit.ends_history:
            raise ReloadHeld(
                Code.LOSS_WAITS,
                "The target holds a history, and write: merge would discard all but the current "
                "versions, which only the lake has. Nothing was written. Put write: history back, "
                "or set another destination. To discard them, run drift approve for this table.",
                replace(permit, ends_history=True),
            )
        return before is cls or before.has_versions

    def takes_over(self, fields: Sequence[Field]) -> bool:
        return bool(named(fields, VALID_TO))

    def taken_over(self, stored: DataFrame, batch: Batch, key: Key | None) -> DataFrame:
        return stored.where(f"{VALID_TO} IS NULL").drop(VALID_FROM, VALID_TO, CURRENT, POSITION)

    @property
    def keeps_past(self) -> bool:
        return self.settings.on_delete != "delete"

    def current(self, stored: DataFrame, key: Key) -> DataFrame:
        if self.keeps_past or DELETED_AT not in stored.columns:
            return live(stored)
        # A mark of an earlier setting is a difference whatever the source has, so it counts twice.
        return stored.union(stored.where(f"{DELETED_AT} IS NOT NULL"))

    def own_fields(self, shape: Shape) -> list[Field]:
        return [Field(DELETED_AT, "timestamp")] if self.settings.on_delete == "mark" else []

    def replaces_all(self, shape: Shape) -> bool:
        return not shape.key

    def replacement(self, batch: Batch, stored: DataFrame, plan: Plan) -> DataFrame:
        rows, on_delete = batch.extract.rows, self.settings.on_delete
        # A stored value that a new type has changed may be a deleted row's, so it is kept.
        added = [change.column for change in plan.changes if isinstance(change, AddColumn)]
        # Another database of a combined target may have added the column already.
        added += (name for name, why in batch.unsettled.items() if why.lacking_until is not None)
        renames = (e for e in plan.events if (e.kind, e.action) == ("renamed", "add_column"))
        former = {event.column or "": event.detail.old_name or "" for event in renames}
        added += former
        retyped = {name for name, why in batch.unsettled.items() if why.old_type}
        former = {name: old for name, old in former.items() if name not in retyped}
        unsettled = added if self.keeps_past else plan.backfill
        given = {name.lower() for name in rows.columns}
        names = (each.name for each in plan.fields if not each.name.startswith(OWN_PREFIX))
        # These are the retired columns, and those that somebody has added to the target.
        kept = dict.fromkeys((*plan.retired_names, *(n for n in names if n.lower() not in given)))
        kept |= {SYNCED_AT: None} if self.settings.synced_at_column else {}
        return replacement(
            rows, stored, kept=list(kept), unsettled=unsettled, former=former, on_delete=on_delete
        )

    def unchecked(self, batch: Batch, key: Key, takes_any: bool) -> Differences | None:
        extract, on_delete = batch.extract, self.settings.on_delete
        rows, reported = extract.rows, extract.reported
        if takes_any and not extract.is_complete and OP not in rows.columns:
            rows = rows.selectExpr("*", f"'update' AS {OP}")
            reported = {"insert": 0, "update": extract.count, "delete": 0}
        needs_a_look = extract.spared or extract.parents is not None or extract.respelt is not None
        if not (key.names and reported) or needs_a_look:
            return None
        deletes = 0 if on_delete == "ignore" else reported["delete"]
        # A hold must know what it would really remove.
        if may_hold_removal(deletes):
            return None
        if not (takes_any or self._suits_a_lake(batch, reported["update"], deletes)):
            return None
        if reported["delete"] and on_delete == "ignore":
            rows = without_deletes(rows)
        upserts, removal = reported["insert"] + reported["update"], {str(on_delete): deletes}
        return Differences.unchecked(rows, upserts=upserts, removals=removal if deletes else {})

    def _suits_a_lake(self, batch: Batch, updates: int, deletes: int) -> bool:
        # A merge that may insert shuffles the stored rows, which costs more than to compare them.
        if batch.size == "large":
            return False
        # Inserts alone are compared and appended: a merge would rewrite files for any that are
        # sent twice, which stops streaming readers. And it counts a mark as an update.
        return bool(updates or deletes) and not (deletes and self.settings.on_delete == "mark")

    def _compare(self, batch: Batch, stored: DataFrame, key: Key) -> DataFrame:
        extract, rows, is_whole = batch.extract, batch.extract.rows, True
        columns, on_delete = data_columns(rows), self.settings.on_delete
        whole, stored = stored, stored if key.names else live(stored)
        if self._is_small(batch) and extract.count <= FEW_ROWS:
            rows, stored, is_whole = rows.coalesce(1), stored.coalesce(1), extract.is_complete
        elif extract.is_complete and extract.count > FEW_ROWS:
            rows, stored = disputed(rows, stored, key=key, columns=columns)
        else:
            stored = within_reach(batch, stored, key)
        if not key.names:
            return _without_key(by_value(rows, stored, columns=columns), whole, on_delete)
        found = by_key(
            rows, stored, key=key, columns=columns, on_delete=on_delete, is_whole=is_whole
        )
        if extract.respelt is None:
            return found
        purges = extract.respelt.selectExpr("*", f"'purge' AS {OP}")
        found = rows_without_keys(found, extract.respelt, key)
        return found.unionByName(purges, allowMissingColumns=True)

    def _is_small(self, batch: Batch) -> bool:
        # One that keeps deleted rows may have outgrown its source.
        return batch.size == "small" and self.settings.on_delete == "delete"

    def backfill(self, fill: Extract, stored: DataFrame, key: Key, batch: Batch) -> DataFrame:
        return super().backfill(fill, live(stored), key, batch)

    @property
    def key_change_words(self) -> tuple[str, str]:
        return (
            f"The deleted rows that only the lake has (on_delete: {self.settings.on_delete}) "
            "cannot be told from the others",
            "the target is made equal to the source, and loses those rows",
        )

    def removed(self, differences: Differences, key: Key) -> int:
        # Without a key, a changed row is one removed and one written.
        return differences.deleted - (0 if key.names else differences.written)

    def write(self, differences: Differences, key: Key, *, is_large: bool, number: int) -> Merge:
        rows, operations = differences.rows, differences.counts
        if not is_large:
            return Merge(rows, Match(key), operations)
        return Merge(differences.for_joining, narrowest_match(rows, key), operations)


def _without_key(found: DataFrame, stored: DataFrame, on_delete: str) -> DataFrame:
    """`found` has the differences from the stored rows that are not marked."""
    if on_delete == "ignore":
        return without_deletes(found)
    if on_delete == "mark":
        return found.withColumn(OP, F.expr(f"IF({OP} = 'delete', 'mark', {OP})"))
    if DELETED_AT not in stored.columns:
        return found
    marked = stored.where(f"{DELETED_AT} IS NOT NULL")
    return found.union(marked.selectExpr(*map(quote, data_columns(found)), "'delete'"))
