"""One run of the main job."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from drift.alerts.announce import OnEvent, announce, announcing_failure
from drift.commands.context import GivenSettings, Patterns, Run, is_selected, open_run
from drift.commands.discovery import discover
from drift.commands.schedule import log_done, outcome_in, run_side_by_side, workers
from drift.commands.upkeep import compact_when_due
from drift.config import Settings, load_settings
from drift.errors import SettingsError, TableError
from drift.reporting.results import RunResult, TableResult
from drift.reporting.summary import state_block
from drift.run.feed import Feed
from drift.run.reloads import Request
from drift.run.standing import tell_time_left
from drift.run.table import TableJob
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.polling import idle_tables
from drift.state.ledger import Ledger

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger("drift")


def sync(
    settings: GivenSettings,
    *,
    spark: SparkSession | None = None,
    tables: Patterns = None,
    dry_run: bool = False,
    reload: bool = False,
    adopt: bool = False,
    replay: bool = False,
    on_event: OnEvent | None = None,
) -> RunResult:
    """Bring every selected table up to date. A table's failure is in the result, not raised.

    `reload` reads all rows again; `adopt` takes over targets that another job wrote; `replay`
    brings in what a contract discarded and now allows.
    `on_event` is called with each alert.
    """
    started, settings = time.monotonic(), load_settings(settings)
    if reload + adopt + replay > 1:
        raise SettingsError(["Give only one of --reload, --adopt and --replay."])
    request: Request = "reload" if reload else "adopt" if adopt else "replay" if replay else "sync"
    with (
        announcing_failure(settings, spark=spark, on_event=on_event, dry_run=dry_run),
        open_run(settings.output, settings.state, spark=spark, dry_run=dry_run) as run,
    ):
        log.info("%s", state_block(settings, run.ledger.states()))
        found = discover(run, settings, tables, refresh=reload)
        for failure in found.failures:
            failure.error = settings.redact(failure.error or "")
            note_table(run.ledger, failure)
        _sync_tables(run, settings, found.jobs, request)
        states = run.ledger.states().values()
        result = RunResult(
            run.id,
            sorted([*found.failures, *(job.result for job in found.jobs)], key=lambda t: t.table),
            pending_drift=sum(bool(s.pending) for s in states if is_selected(tables, s.origin)),
            dry_run=dry_run,
            warnings=found.warnings,
            seconds=round(time.monotonic() - started, 2),
        )
        tell_time_left(run.ledger, result)
        note_run(run.ledger, result)
        announce(run.ledger, result, settings=settings, on_event=on_event)
        compact_when_due(run.ledger, result)
    return result


def plan(
    settings: GivenSettings, *, spark: SparkSession | None = None, tables: Patterns = None
) -> RunResult:
    """What `sync` would do. It reads the source, and writes nothing, not even state."""
    return sync(settings, spark=spark, tables=tables, dry_run=True)


def _sync_tables(run: Run, settings: Settings, jobs: Sequence[TableJob], request: Request) -> None:
    is_asked = {
        job: request == "reload" or (request == "replay" and job.state.quarantined) for job in jobs
    }
    idle = _find_idle([job for job in jobs if not is_asked[job]])
    for job, feed in idle.items():
        with outcome_in(job.result, settings.redact):
            job.rest(feed)
        note_table(run.ledger, job.result)

    def guarded(job: TableJob) -> None:
        with outcome_in(job.result, settings.redact):
            job.sync(request)

    def finish(result: TableResult) -> None:
        note_table(run.ledger, result)
        log_done(result)

    # Long loads go last, or they would take every thread and core from the other tables.
    woken = sorted((job for job in jobs if job not in idle), key=lambda j: j.rows_ahead(request))
    tasks = [(job.result, partial(guarded, job)) for job in woken]
    run_side_by_side(tasks, run.ledger, workers=workers(settings), on_done=finish)


def _find_idle(jobs: Sequence[TableJob]) -> dict[TableJob, Feed]:
    asked: dict[Connection, dict[TableJob, tuple[Feed, str]]] = defaultdict(dict)
    for job in jobs:
        # Whatever is wrong with a table comes up again when it is synced, and is reported there.
        with suppress(TableError):
            if job.state.position and (condition := job.wake_condition(feed := job.feed())):
                asked[job.database.connection][job] = feed, condition
    idle: dict[TableJob, Feed] = {}
    for connection, tables in asked.items():
        quiet = idle_tables(connection, {feed.source.entry: sql for feed, sql in tables.values()})
        idle |= {job: feed for job, (feed, _) in tables.items() if feed.source.entry in quiet}
    return idle


def note_table(ledger: Ledger, result: TableResult) -> None:
    ledger.note(
        "table_run",
        source_table=result.table,
        kind=result.read,
        status=result.status,
        rows_read=result.rows_read,
        rows_written=result.rows_written,
        rows_deleted=result.rows_deleted,
        seconds=result.seconds,
        message=result.error,
        detail={"caveats": result.caveats} if result.caveats else None,
    )


def note_run(ledger: Ledger, result: RunResult) -> None:
    ledger.note(
        "run",
        status="ok" if result.ok else "failed",
        rows_read=sum(table.rows_read for table in result.tables),
        rows_written=sum(table.rows_written for table in result.tables),
        rows_deleted=sum(table.rows_deleted for table in result.tables),
        seconds=result.seconds,
    )
