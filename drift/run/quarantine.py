"""The table that keeps whatever a contract discards, until it is replayed or superseded."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from uuid import uuid4

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from drift.engine.extract import stage
from drift.engine.sql import literal
from drift.run.pipeline import Pipeline
from drift.schema.columns import OP
from drift.target.locate import related_name
from drift.target.protocol import KEY_PROPERTY, SOURCE_PROPERTY

WAITING = "status = 'waiting'"
_FACTS = ("key", "child_table", "list_index", "column_name", "value", "contract", "reason")
_FOR_REPLAY = ("original_row", "original_schema", "row_id")


def quarantine_name(target: str) -> str:
    return related_name(target, "quarantine")


def record_discards(
    root: Pipeline,
    discarded: Mapping[str, list[DataFrame]],
    *,
    settled: DataFrame | None = None,
    settles_all: bool = False,
    outcome: str = "",
) -> None:
    """Add the new entries; the same entry twice is one, so a rerun adds nothing.

    Waiting entries of the rows `settled` (by row_id) that did not offend again get `outcome`.
    """
    run, state = root.run, root.state
    frames = [
        frame.selectExpr("*", f"{literal(name)} AS child_table")
        for name, each in discarded.items()
        for frame in each
    ]
    may_settle = state.quarantined and (settles_all or settled is not None)
    if not (frames or may_settle):
        return
    target = run.target(quarantine_name(state.target))
    waiting = target.read().where(WAITING) if target.describe() else None
    entries = _entries(frames, run.id) if frames else None
    parts = []
    if entries is not None:
        new = entries if waiting is None else entries.join(waiting, "entry_id", "left_anti")
        parts.append(new.selectExpr("*", f"'insert' AS {OP}"))
    if waiting is not None and may_settle:
        closed = waiting if entries is None else waiting.join(entries, "entry_id", "left_anti")
        if settled is not None and not settles_all:
            closed = closed.join(settled, "row_id", "left_semi")
        parts.append(closed.withColumns({"status": F.lit(outcome), OP: F.lit("update")}))
    if not parts:  # The quarantine table was dropped.
        root.record(replace(state, quarantined=0))
        return
    changes, count = stage(reduce(lambda left, right: left.unionByName(right), parts))
    if not count:
        # A killed run may have written these entries, and not their number.
        if waiting is not None and frames:
            root.record(replace(state, quarantined=_rows_of(waiting)))
        return
    added = _rows_of(changes.where(f"{OP} = 'insert'"))
    root.result.rows_quarantined += added
    root.result.status = "ok"
    if run.dry_run:
        return
    # Noted first: a run that does not know of an entry would not supersede it.
    root.record(replace(root.state, quarantined=max(1, state.quarantined)))
    run.ledger.flush()
    rows = changes.drop(OP)
    if waiting is None:
        properties = {KEY_PROPERTY: "[]", SOURCE_PROPERTY: f"quarantine of {root.result.table}"}
        target.create(rows, properties=properties, partition_by=(), tag=uuid4().hex)
    else:
        target.merge(
            changes,
            on=lambda a, b: (
                f"{a}.entry_id = {b}.entry_id AND {a}.quarantined_at = {b}.quarantined_at"
            ),
            columns=rows.columns,
            operations=("insert", "update") if may_settle else ("insert",),
        )
    root.record(replace(root.state, quarantined=_rows_of(target.read().where(WAITING))))


def _rows_of(entries: DataFrame) -> int:
    return entries.select("row_id").distinct().count()


def _entries(frames: list[DataFrame], run_id: str) -> DataFrame:
    entries = reduce(lambda left, right: left.unionByName(right), frames)
    identity = "row_id, original_row, child_table, list_index, column_name, contract, reason"
    return entries.selectExpr(
        *_FACTS,
        "'waiting' AS status",
        f"{literal(run_id)} AS run_id",
        "current_timestamp() AS quarantined_at",
        *_FOR_REPLAY,
        f"sha2(to_json(array({identity})), 256) AS entry_id",
    ).dropDuplicates(["entry_id"])
