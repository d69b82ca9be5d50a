"""One run of the main job."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import compress

from pyspark.sql import SparkSession

from drift.alerts.announce import OnEvent, announce, announcing_failure
from drift.api.context import GivenSettings, open_run
from drift.config import Settings, load_settings
from drift.errors import SettingsError, TableError
from drift.planning.facts import Request
from drift.replication.replicate import may_rest, replicate, rest
from drift.replication.table import Run, Table
from drift.reporting.last_runs import give_advice
from drift.reporting.results import RunResult
from drift.reporting.summary import state_block
from drift.run.jobs import Job, discover
from drift.run.record import compact_when_due, note_run, note_table
from drift.run.schedule import outcome_in, run_side_by_side, workers
from drift.source.sqlserver.catalog import Entry
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.polling import idle_tables
from drift.source.sqlserver.source import SqlServerSource
from drift.state.lookup import Patterns, known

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
    settings = load_settings(settings)
    if reload + adopt + replay > 1:
        raise SettingsError(["Give only one of --reload, --adopt and --replay."])
    with (
        announcing_failure(settings, spark=spark, on_event=on_event, dry_run=dry_run),
        open_run(
            settings.output, settings.state, spark=spark, source=settings.source, dry_run=dry_run
        ) as run,
    ):
        log.info("%s", state_block(settings, run.ledger.states()))
        found = discover(run, settings, tables, refresh=reload, is_sync=True)
        for failure in found.failures:
            if failure.table not in run.ledger.rivals:  # Their holder says how they fare.
                note_table(run.ledger, failure)
        _sync_tables(run, settings, found.jobs, Request(reload, adopt, replay))
        pending = sum(bool(state.pending) for state in known(run.ledger, tables).values())
        result = run.result(
            found.results, pending_drift=pending, dry_run=dry_run, warnings=found.warnings
        )
        give_advice(run.ledger, result, settings.file)
        note_run(run.ledger, result)
        announce(run.ledger, result, settings=settings, on_event=on_event)
        compact_when_due(run.ledger, result)
    return result


def plan(
    settings: GivenSettings, *, spark: SparkSession | None = None, tables: Patterns = None
) -> RunResult:
    """What `sync` would do. It reads the source, and writes nothing, not even state."""
    return sync(settings, spark=spark, tables=tables, dry_run=True)


def _sync_tables(run: Run, settings: Settings, jobs: Sequence[Job], request: Request) -> None:
    quiet = _find_quiet(jobs, request)
    with ThreadPoolExecutor(workers(settings)) as pool:  # Each look may be a call to a catalog.
        idle = dict(compress(quiet.items(), pool.map(Table.is_untouched, quiet)))
    for table, source in idle.items():
        with outcome_in(table.result, settings.redact):
            rest(table, source)
        note_table(run.ledger, table.result)

    def guarded(job: Job) -> None:
        with outcome_in(job.table.result, settings.redact), job.table.staging():
            replicate(job.table, job.source, request)

    # Long loads go last, or they would take every thread and core from the other tables.
    woken = sorted((j for j in jobs if j.table not in idle), key=partial(_rows_ahead, request))
    tasks = {job.table: partial(guarded, job) for job in woken}
    run_side_by_side(tasks, run.ledger, settings, on_done=partial(note_table, run.ledger))


def _find_quiet(jobs: Sequence[Job], request: Request) -> dict[Table, SqlServerSource]:
    """Many tables to a query, so that an idle one is nearly free."""
    sources: dict[Table, SqlServerSource] = {}
    asked: dict[Connection, dict[Entry, str]] = defaultdict(dict)
    for table, source in jobs:
        # Whatever is wrong with a table comes up again when it is synced, and is reported there.
        with suppress(TableError):
            source = table.look_at(source)
            can_tell = source.last and source.table.reader.is_exact
            if can_tell and may_rest(table, source, request) and (sql := source.wake_condition()):
                # A table that is listed twice has two positions.
                own, entry = asked[source.connection], source.table.entry
                sources[table], own[entry] = (
                    source,
                    " OR ".join(filter(None, (own.get(entry), sql))),
                )
    quiet = idle_tables(asked)
    return {table: s for table, s in sources.items() if (s.connection, s.table.entry) in quiet}


def _rows_ahead(request: Request, job: Job) -> int:
    """Roughly how many rows a sync must read. Changes count as none."""
    with suppress(TableError):
        source = job.table.look_at(job.source)
        # An exact reader tells of a gap with no query of its own.
        is_lost = not source.last or (source.table.reader.is_exact and source.gap())
        if is_lost or request.reload or job.table.state.reload_due:
            return source.table.entry.size
    return 0
