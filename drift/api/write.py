"""Any DataFrame into the lake, by the way that SQL Server's tables take."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame

from drift.alerts.announce import OnEvent, announce
from drift.api.context import open_run
from drift.config.locations import normalised
from drift.config.write_arguments import load_write_settings
from drift.errors import SettingsError
from drift.planning.facts import Request
from drift.planning.reads import Idle
from drift.replication.quarantine import discarded_rows, require_whole, settle_replay
from drift.replication.replicate import replicate
from drift.replication.table import Table
from drift.reporting.results import RunResult
from drift.reporting.table_result import TableResult
from drift.run.record import compact_when_due, note_run, note_table
from drift.run.schedule import outcome_in
from drift.source.dataframe import DataFrameSource, warnings_for

# Two streams may write to one table, and then take turns.
_WAIT_SECONDS = 1800


def write(
    df: DataFrame,
    target: str | os.PathLike[str],
    *,
    format: str = "delta",
    state: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    features: Sequence[str] = (),
    location: str | None = None,
    server: Mapping[str, Any] | None = None,
    naming: str = "source",
    table_properties: Mapping[str, Any] | None = None,
    complete: bool = False,
    batch_id: int | str | None = None,
    replay: bool = False,
    adopt: bool = False,
    dry_run: bool = False,
    check: bool = True,
    on_event: OnEvent | None = None,
    **table_settings: Any,
) -> RunResult:
    """Merge the rows by `primary_key`, or append them if there is none.

    `complete` says that they are the whole table. A batch that is retried under the same
    `batch_id` is appended once. `replay` first brings in what the contract now allows.
    `server` has the host and the login for PostgreSQL, as the settings have them under output.
    A batch that is refused raises TablesFailed, so that a stream does not move past it. With
    `check=False`, and in a dry run, the failure is only in the result.
    """
    if df.isStreaming:
        raise SettingsError(["drift.write takes a batch. For a stream, call it in foreachBatch."])
    name = normalised(os.fspath(target) if isinstance(target, str) else os.path.abspath(target))
    output, place, settings = load_write_settings(
        name,
        output={"format": format, "features": features, "location": location, **(server or {})}
        | {"naming": naming, "table_properties": table_properties},
        state=state,
        complete=complete,
        table=table_settings,
    )
    result = TableResult(name, name, read="dataframe")
    with open_run(output, place, spark=df.sparkSession, dry_run=dry_run) as run:
        run.ledger.claim({name: name}, wait_seconds=_WAIT_SECONDS)
        table = run.table(result, (name.rpartition("/")[2],), settings)
        with outcome_in(result, lambda text: text, doing="writing"), table.staging():
            require_whole(table)
            settle_replay(table, begins_another=replay)
            for rows in discarded_rows(table) if replay else ():
                _send(table, DataFrameSource(rows, settings, table.state, "replay"), adopt=adopt)
                settle_replay(table)
            source = DataFrameSource(
                df, settings, table.state, "all rows" if complete else "changes", batch_id
            )
            _send(table, source, adopt=adopt)
        outcome = run.result(
            [result],
            pending_drift=int(bool(table.state.pending)),
            dry_run=dry_run,
            warnings=warnings_for(df, settings, table.state),
        )
        note_table(run.ledger, result)
        note_run(run.ledger, outcome)
        announce(run.ledger, outcome, table_settings=settings, on_event=on_event)
        compact_when_due(run.ledger, outcome)
    if check and not dry_run:
        outcome.raise_for_failures()
    return outcome


def _send(table: Table, source: DataFrameSource, *, adopt: bool) -> None:
    last = table.state.position or {}
    if replicate(table, source, Request(adopt=adopt)).read == Idle():
        table.result.rows_read += source.count()
        table.result.steps.append(f"batch {source.batch_id} was appended before")
    elif source.reuses_id(last):
        table.run.warn(
            (table.result.table, "batch_id"),
            f"Batch {source.batch_id} has other rows than the last one of that id, as after a new "
            "checkpoint, so it was appended too.",
        )
