"""Any DataFrame through the pipeline that SQL Server's tables take."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import CharType, StructType, VarcharType

from drift.alerts.announce import OnEvent, announce
from drift.batch.discards import JSON_OPTIONS
from drift.batch.keys import Key, surplus_rows
from drift.commands.context import open_run
from drift.commands.schedule import outcome_in
from drift.commands.sync import note_run, note_table
from drift.commands.upkeep import compact_when_due
from drift.config.writing import load_write_settings
from drift.engine.extract import Coverage, Extract, stage
from drift.engine.sql import quote
from drift.errors import SettingsError, TableError
from drift.reporting.results import RunResult, TableResult
from drift.run.delivery import Delivery, lasting_caveats
from drift.run.holds import ReloadHeld
from drift.run.order import Order
from drift.run.overrides import override
from drift.run.ownership import is_free
from drift.run.pipeline import Pipeline
from drift.run.quarantine import WAITING, quarantine_name
from drift.schema.columns import ORIGINAL, OWN_PREFIX, Column, Shape, named
from drift.schema.events import SchemaEvent
from drift.schema.positions import Position
from drift.state.model import TableState
from drift.target.locate import normalised

# Two streams may share a control table, and then take turns.
_WAIT_SECONDS = 1800


def write(
    df: DataFrame,
    target: str | os.PathLike[str],
    *,
    format: str = "delta",
    state: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    features: Sequence[str] = (),
    complete: bool = False,
    batch_id: int | str | None = None,
    replay: bool = False,
    adopt: bool = False,
    dry_run: bool = False,
    on_event: OnEvent | None = None,
    **table_settings: Any,
) -> RunResult:
    """Merge the rows by `primary_key`, or append them if there is none.

    `complete` says that they are the whole table. A batch that is retried under the same
    `batch_id` is appended once. `replay` first brings in what the contract now allows.
    A failure is in the result: call `raise_for_failures`, above all in `foreachBatch`.
    """
    started = time.monotonic()
    if df.isStreaming:
        raise SettingsError(["drift.write takes a batch. For a stream, call it in foreachBatch."])
    name = normalised(os.fspath(target) if isinstance(target, str) else os.path.abspath(target))
    output, place, settings = load_write_settings(
        name, format=format, state=state, features=features, complete=complete, table=table_settings
    )
    result = TableResult(name, name, read="dataframe")
    with open_run(
        output, place, spark=df.sparkSession, dry_run=dry_run, wait_seconds=_WAIT_SECONDS
    ) as run:
        known = run.ledger.state(name) or TableState(name, (name.rpartition("/")[2],))
        pipeline = Pipeline(run, result, run.target(name), settings, known)
        with outcome_in(result, lambda text: text, doing="writing"):
            writer = _Writer(pipeline, adopt=adopt)
            try:
                if replay:
                    writer.replay()
                writer.send(df, complete=complete, batch_id=batch_id)
            except ReloadHeld as held:
                pipeline.record(replace(pipeline.state, held=str(held)))
                raise
            result.caveats += lasting_caveats(pipeline.state)
        outcome = RunResult(
            run.id,
            [result],
            pending_drift=int(bool(pipeline.state.pending)),
            dry_run=dry_run,
            seconds=round(time.monotonic() - started, 2),
        )
        note_table(run.ledger, result)
        note_run(run.ledger, outcome)
        announce(run.ledger, outcome, table_settings=settings, on_event=on_event)
        compact_when_due(run.ledger, outcome)
    return outcome


class _Writer:
    def __init__(self, pipeline: Pipeline, *, adopt: bool) -> None:
        self._pipeline, self._settings, self._adopt = pipeline, pipeline.settings, adopt

    def send(
        self, df: DataFrame, *, complete: bool, batch_id: object, is_replay: bool = False
    ) -> None:
        pipeline, settings = self._pipeline, self._settings
        found = pipeline.open()
        pipeline.require_own(found, adopt=self._adopt)
        state = pipeline.state
        is_allowed = self._adopt or bool(state.reload_owed)
        events: tuple[SchemaEvent, ...] = ()
        if found and not (state.revision or is_free(found, state, pipeline.target)):
            if not is_allowed:
                raise ReloadHeld(
                    "It has rows or another writer, and the control table has no record of it. "
                    "Nothing was written. To take it over, pass adopt=True."
                )
            events = (SchemaEvent("adopted", action="merge", note="it had rows and no state"),)
        if found and state.write not in (None, settings.write):
            raise TableError(
                f"It was written by {state.write}, and this call asks for {settings.write}. "
                "Nothing was written. Give primary_key and write as before, or another target."
            )
        coverage: Coverage = "changes" if settings.write == "merge" else "history"
        extract = self._extract(df, "complete" if complete else coverage)
        pipeline.result.rows_read += extract.count
        position: Position = {"batch": str(batch_id), "rows": extract.count}
        position = position if batch_id is not None else {}
        if found and position and position == state.position and settings.write == "append":
            pipeline.result.steps.append(f"batch {batch_id} was appended before")
            return
        order = Order(
            settings.write,
            advance=lambda state: replace(state, reader="dataframe", position=position or None),
            events=events,
            partition_by=self._spelt(settings.partition_by, extract.shape, "partition_by"),
            json_columns=tuple(
                c.name
                for name in settings.json_columns
                if (c := named(extract.shape.columns, name))
            ),
            may_remove_most=is_allowed,
            is_replay=is_replay,
            is_large=True,
        )
        if extract.count or found or not is_replay:
            Delivery(pipeline, found, order).deliver(extract)

    def replay(self) -> None:
        for rows, batch_id in self._waiting():
            self.send(rows, complete=False, batch_id=batch_id, is_replay=True)

    def _waiting(self) -> Iterator[tuple[DataFrame, str]]:
        """The discarded rows as they arrived, for each schema that they arrived in."""
        pipeline = self._pipeline
        target = pipeline.run.target(quarantine_name(pipeline.state.target))
        if not target.describe():
            return
        waiting = target.read().where(WAITING)
        if self._settings.write == "append":
            # A row that was appended without one value cannot be appended again.
            waiting = waiting.where("child_table = '' AND endswith(contract, 'discard_row')")
        originals = waiting.select("row_id", "key", "original_row", "original_schema").distinct()
        originals, _ = stage(originals)
        groups = originals.groupBy("original_schema").agg(F.expr("bit_xor(xxhash64(row_id))"))
        for text, ids in sorted(groups.collect()):
            schema = StructType.fromJson(json.loads(text))
            original = F.expr(
                "struct(row_id AS id, key, original_row AS row, original_schema AS schema)"
            )
            rows = originals.where(F.col("original_schema") == text).select(
                F.from_json("original_row", schema, JSON_OPTIONS | {"mode": "FAILFAST"}).alias("r"),
                original.alias(ORIGINAL),
            )
            yield rows.select("r.*", ORIGINAL), f"replay {ids}"

    def _extract(self, df: DataFrame, coverage: Coverage) -> Extract:
        settings = self._settings
        given = [
            Column(
                f.name,
                "string"
                if isinstance(f.dataType, CharType | VarcharType)
                else f.dataType.simpleString(),
            )
            for f in df.schema
            if f.name != ORIGINAL
        ]
        excluded = {name.lower() for name in settings.exclude_columns}
        wanted = {name.lower() for name in settings.columns}
        columns = [
            c
            for c in given
            if c.name.lower() not in excluded and (not wanted or c.name.lower() in wanted)
        ]
        names = [column.name.lower() for column in columns]
        if odd := [name for name in names if names.count(name) > 1 or name.startswith(OWN_PREFIX)]:
            raise TableError(
                f"The column {odd[0]} occurs twice or starts with {OWN_PREFIX}. Rename it."
            )
        shape = Shape(tuple(columns))
        shape = replace(shape, key=self._spelt(settings.primary_key, shape, "primary_key"))
        # The cast takes off a varchar's length, which would refuse longer text later.
        values = [
            f"CAST({quote(c.name)} AS string) AS {quote(c.name)}"
            if c.type == "string"
            else quote(c.name)
            for c in columns
        ]
        rows, count = stage(df.selectExpr(*values, *({ORIGINAL} & set(df.columns))))
        if (
            settings.write == "merge"
            and shape.key
            and (surplus := surplus_rows(rows, Key.of(shape.key_columns)))
        ):
            raise TableError(
                f"primary_key ({', '.join(shape.key)}) is not unique: {surplus:,} row(s) repeat "
                "the key of another. Nothing was written. Keep one row for each key."
            )
        overrides = {
            column.name: type_
            for name, type_ in settings.type_overrides.items()
            if (column := named(columns, name))
        }
        lenient = settings.on_schema_drift_action == "coerce_to_target"
        return override(Extract(rows, shape, count, coverage), overrides, lenient=lenient)

    @staticmethod
    def _spelt(names: Sequence[str], shape: Shape, setting: str) -> tuple[str, ...]:
        if lacking := [name for name in names if not named(shape.columns, name)]:
            raise TableError(f"{setting} names {lacking[0]}, which the DataFrame lacks.")
        return tuple(column.name for name in names if (column := named(shape.columns, name)))
