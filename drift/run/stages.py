"""A run, from top to bottom. Every table goes through these stages, in this order."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress

from drift.codes import Code
from drift.config import Settings
from drift.errors import TableError
from drift.integrations.freshness import note_successes
from drift.integrations.lineage import send_lineage
from drift.planning.facts import Request
from drift.replication.replicate import record_idle, replicate
from drift.replication.table import Run, Table
from drift.replication.turn import Postponed
from drift.reporting.results import RunResult
from drift.reporting.table_result import TableResult
from drift.run.jobs import Job, discover
from drift.run.keeping import keep_changes, keeping
from drift.run.plan import plan_run, poll
from drift.run.proofs import Proving
from drift.run.record import Outcomes
from drift.run.schedule import outcome_in, run_side_by_side, workers
from drift.source.sqlserver.groups import confirm, read_group
from drift.source.sqlserver.source import SqlServerSource
from drift.state.lookup import Patterns, known

log = logging.getLogger("drift")


def sync_tables(
    run: Run,
    settings: Settings,
    tables: Patterns,
    request: Request,
    release: Callable[[list[TableResult]], None],
) -> RunResult:
    # Snapshot: the catalog, the positions and the number of unread changes, for all that are due.
    found = discover(run, settings, tables, refresh=request.reload, sync=request)
    jobs = poll(found.jobs)

    # Plan: each table's read, which reads travel together, and the order of the tables.
    plan = plan_run(jobs, request)

    # Read, and confirm: the rows count only if their tables are still as the snapshot had them.
    with ThreadPoolExecutor(workers(settings)) as pool:
        statements = [each for group in pool.map(read_group, plan.groups) for each in group]
    jobs = plan.with_rows(confirm(statements))

    # Record: each table's outcome is noted as it ends. A long run releases those every 20 seconds.
    outcomes = Outcomes(run.ledger)
    proving = Proving(settings, outcomes.note, jobs)
    for table, source in found.renamed:
        with suppress(TableError):  # Its message then gives the deadline.
            job = Job(table, source.afresh(definition=True))
            keep_changes(job, Code.TABLE_RENAMED, settings.redact)
    for failure in found.failures:
        outcomes.note(failure)

    # A table whose source is quiet and whose target is untouched is idle. Only its position moves.
    quiet = [job for job in jobs if plan.is_quiet(job)]
    idle = _record_idle(quiet, settings, proving)

    def hand_on() -> list[TableResult]:
        """Tell other tools of the tables that have ended since the last call, and return those."""
        ended = {result.table: result for result in outcomes.take()}
        own = [job for job in jobs if job.table.result.table in ended and not run.is_plan]
        note_successes(run, (job.table for job in own))
        send_lineage(run, settings, own)
        return list(ended.values())

    # Write. A table that no group has read, such as a large one, reads first.
    tasks = {
        j.table: partial(_sync, j, settings, request, proving) for j in jobs if j.table not in idle
    }
    run_side_by_side(
        tasks,
        run.ledger,
        settings,
        on_done=proving.note_if_done,
        # Prove. It comes last, so that no table's changes wait for another's checksums.
        then=proving.tasks,
        release=lambda: release(hand_on()),
        release_after=run.turn.seconds,
    )
    hand_on()

    pending = sum(bool(state.pending) for state in known(run.ledger, tables).values())
    results = [each for each in found.results if not isinstance(each.exception, Postponed)]
    return run.result(results, pending_drift=pending, dry_run=run.is_plan, warnings=found.warnings)


def keep_all(run: Run, settings: Settings, tables: Patterns) -> None:
    """In place of a sync, while the server of all targets is down."""
    jobs = poll(discover(run, settings, tables, refresh=False).jobs)
    keep = partial(keep_changes, code=Code.NOT_STARTED, redact=settings.redact)
    with ThreadPoolExecutor(workers(settings)) as pool:
        list(pool.map(keep, jobs))


def _record_idle(quiet: Sequence[Job], settings: Settings, proving: Proving) -> set[Table]:
    """Returns those that are idle. One whose target someone else has changed needs a sync."""
    with ThreadPoolExecutor(workers(settings)) as pool:  # Each look may be a call to a catalog.
        idle = list(compress(quiet, pool.map(Table.is_untouched, (job.table for job in quiet))))
    for table, source in idle:
        with (
            outcome_in(table.result, settings.redact),
            keeping(Job(table, source), settings.redact),
        ):
            before = table.state
            record_idle(table, source)
            proving.add(Job(table, source), before)
        proving.note_if_done(table.result)
    return {job.table for job in idle}


def _sync(job: Job, settings: Settings, request: Request, proving: Proving) -> None:
    table, before = job.table, job.table.state
    with outcome_in(table.result, settings.redact), keeping(job, settings.redact), table.staging():
        table.run.turn.require_going_on()
        source = replicate(table, job.source, request).source
        assert isinstance(source, SqlServerSource)
        # What its reader may have missed depends on the position from which it has read.
        read_from = replace(table.state, reader=before.reader, position=before.position)
        proving.add(Job(table, source.at(read_from)), before)
