"""The table that keeps whatever a contract discards, until it is replayed or superseded."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from drift.codes import Code
from drift.errors import TableError
from drift.planning.facts import Reload
from drift.replication.parts import Part
from drift.replication.places import require_role
from drift.replication.table import Table
from drift.rows.casts import JSON_OPTIONS
from drift.rows.discards import WAITING, count_rows, entries_of, with_parents
from drift.schema.columns import OP, ORIGINAL
from drift.schema.positions import REPLAYED
from drift.source.protocol import Batch
from drift.spark.extract import Extract
from drift.spark.sql import literal
from drift.spark.stage import stage
from drift.target.locate import quarantine_name
from drift.words import counted

_FACTS = ("key", "child_table", "list_index", "column_name", "value", "contract", "reason")
_FOR_REPLAY = ("original_row", "original_schema", "row_id")


class Quarantine:
    """What one batch adds to it, and which waiting entries that batch settles."""

    def __init__(
        self, table: Table, arrived: Extract, parts: Sequence[Part], *, is_replay: bool
    ) -> None:
        self._table, self._arrived, self._is_replay = table, arrived, is_replay
        self._discarded = [
            whole.selectExpr("*", f"{literal(part.name)} AS child_table")
            for part in parts
            for frame in part.prepared.batch.extract.discarded
            for whole in [with_parents(frame, arrived) if part.name else frame]
        ]
        self._appends_again = parts[0].prepared.batch.is_replayed and table.settings.appends
        self.has_entries = bool(self._discarded)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """What is discarded is kept before the position moves; what is replayed, until it has."""
        if self._appends_again:  # It cannot be made twice, so `settle_replay` must know its rows.
            self._record("replaying")
        else:
            self._record(None if self._is_replay else "superseded")
        yield
        if self._is_replay and not self._appends_again:
            self._record("replayed")

    def _record(self, status: str | None) -> None:
        """Add the new entries; the same entry twice is one, so a rerun adds nothing.

        Waiting entries of the batch's rows that did not offend again get `status`.
        """
        table, arrived = self._table, self._arrived
        is_history = arrived.coverage == "history" and not self._is_replay
        has_ids = ORIGINAL in arrived.rows.columns and not is_history
        may_settle = status and table.state.quarantined and (arrived.is_complete or has_ids)
        if not (self.has_entries or may_settle):
            return
        waiting = _waiting(table)
        entries = _entries(self._discarded, table.run.id) if self.has_entries else None
        parts = []
        if entries is not None:
            new = entries if waiting is None else entries.join(waiting, "entry_id", "left_anti")
            parts.append(new.selectExpr("*", f"'insert' AS {OP}"))
        if waiting is not None and may_settle:
            closed = waiting if entries is None else waiting.join(entries, "entry_id", "left_anti")
            if not arrived.is_complete:
                closed = entries_of(closed, arrived)
            parts.append(closed.withColumns({"status": F.lit(status), OP: F.lit("update")}))
        if not parts:  # The quarantine table was dropped, and no row belongs in it.
            return table.store.count_quarantined(0)
        changes, count = stage(_union(parts))
        if count:
            sizes = ("count(DISTINCT row_id)", "count(*) - count(DISTINCT entry_id)")
            rows, repeats = changes.where(f"{OP} = 'insert'").selectExpr(*sizes).collect()[0]
            if repeats:  # That is rare, and takes a sort of all entries with their whole rows.
                changes, _ = stage(changes.dropDuplicates(["entry_id", "quarantined_at"]))
            table.result.rows_quarantined += rows
            table.result.status = "ok"
            operations = ("insert", "update") if may_settle else ("insert",)
            table.executor.quarantine(changes, operations=None if waiting is None else operations)
        elif waiting is not None:
            # A killed run may have written these entries, and not their number.
            table.store.count_quarantined(count_rows(waiting))


def require_whole(table: Table) -> None:
    """A caller's rows cannot be read again, so the caller must hear once that they are gone."""
    lost = table.state.batches and table.state.quarantined
    if lost and _waiting(table) is None:
        table.store.count_quarantined(0)
        raise TableError(
            f"{quarantine_name(table.state)} is gone, so the {counted(lost, 'row')} that waited "
            "in it cannot be replayed. Nothing was written. The next call goes on without them, "
            "so write those rows again.",
            Code.QUARANTINE_GONE,
        )


def settle_replay(table: Table, *, begins_another: bool = False) -> None:
    """The entries that a replay was to append are replayed if it did, and otherwise wait again."""
    if table.state.intent and table.state.quarantined:
        table.open()
    was_made = REPLAYED in (table.state.position or {})
    may_have_some = was_made or (begins_another and table.settings.appends)
    if may_have_some and (waiting := _waiting(table)) is not None:
        settled = {"status": F.lit("replayed" if was_made else "waiting"), OP: F.lit("update")}
        changes, count = stage(waiting.where("status = 'replaying'").withColumns(settled))
        if count:
            table.executor.quarantine(changes, operations=["update"])
        else:  # A killed run may have settled them, and not noted how many are left.
            table.store.count_quarantined(count_rows(waiting))
    if was_made:
        table.store.forget_replay()


def lost_entries(table: Table, batch: Batch) -> Reload | None:
    """A read of all rows brings back the entries that someone has taken from the quarantine."""
    state, can_read_again = table.state, batch.read_columns and not batch.extract.is_complete
    if not (can_read_again and state.batches and state.quarantined):
        return None
    if (waiting := _waiting(table)) is not None and count_rows(waiting) >= state.quarantined:
        return None
    return Reload("rows that waited in the quarantine table are gone", "doubt")


def discarded_rows(table: Table) -> Iterator[DataFrame]:
    """The waiting rows as they arrived, for each schema that they arrived in."""
    if (waiting := _waiting(table)) is None:
        return
    if table.settings.appends:
        # A row that was appended without one value cannot be appended again.
        waiting = waiting.where("child_table = '' AND endswith(contract, 'discard_row')")
    originals, _ = stage(waiting.select("key", *_FOR_REPLAY).distinct())
    groups = originals.select("original_schema").distinct()
    original = F.expr("struct(row_id AS id, key, original_row AS row, original_schema AS schema)")
    for (text,) in sorted(groups.collect()):
        schema = StructType.fromJson(json.loads(text))
        rows = originals.where(F.col("original_schema") == text).select(
            F.from_json("original_row", schema, JSON_OPTIONS | {"mode": "FAILFAST"}).alias("r"),
            original.alias(ORIGINAL),
        )
        yield rows.select("r.*", ORIGINAL)


def _waiting(table: Table) -> DataFrame | None:
    target = table.executor.side_table(quarantine_name(table.state))
    require_role(found := target.describe(), target.name, "quarantine table")
    return target.read().where(WAITING) if found else None


def _entries(frames: list[DataFrame], run_id: str) -> DataFrame:
    identity = "row_id, original_row, child_table, list_index, column_name, contract, reason"
    return _union(frames).selectExpr(
        *_FACTS,
        "'waiting' AS status",
        f"{literal(run_id)} AS run_id",
        "current_timestamp() AS quarantined_at",
        *_FOR_REPLAY,
        f"sha2(to_json(array({identity})), 256) AS entry_id",
    )


def _union(frames: list[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right), frames)
