"""A run, from top to bottom. Every table goes through these stages, in this order."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import compress

from drift.config import Settings
from drift.planning.facts import Request
from drift.replication.replicate import record_idle, replicate
from drift.replication.table import Run, Table
from drift.reporting.results import RunResult
from drift.run.jobs import Job, discover
from drift.run.plan import RunPlan, is_quiet, plan_run, poll
from drift.run.record import note_table
from drift.run.schedule import outcome_in, run_side_by_side, workers
from drift.run.sessions import show_writes
from drift.source.sqlserver.groups import confirm, read_group
from drift.state.lookup import Patterns, known

log = logging.getLogger("drift")


def sync_tables(run: Run, settings: Settings, tables: Patterns, request: Request) -> RunResult:
    # Snapshot: the catalog, the positions and the number of unread changes, for all tables.
    found = discover(run, settings, tables, refresh=request.reload, is_sync=True)
    for failure in found.failures:
        if failure.table not in run.ledger.rivals:  # Their holder says how they fare.
            note_table(run.ledger, failure)
    jobs = poll(found.jobs)

    # Plan: which sources are quiet, which reads travel together, and in which order the rest go.
    plan = plan_run(jobs, request)

    # Read, and confirm that no table was altered and no change was cleaned up meanwhile.
    read = _read_together(plan, settings)

    # Idle tables only move their positions. Of a watermark, it may take the rows to tell.
    quiet = [*plan.quiet, *(job for job in read if job.source.fetched and is_quiet(job, request))]
    idle = _pass_over(quiet, settings)

    # Write. A table that no group has read, such as a large one, reads first.
    busy = (job for job in (*plan.quiet, *read) if job.table not in idle)
    tasks = {job.table: partial(_sync, job, settings, request) for job in busy}
    try:
        # Each table's outcome is recorded as it ends, and committed every 20 seconds.
        run_side_by_side(tasks, run.ledger, settings, on_done=partial(note_table, run.ledger))
    finally:
        show_writes(run, tasks)

    pending = sum(bool(state.pending) for state in known(run.ledger, tables).values())
    return run.result(
        found.results, pending_drift=pending, dry_run=run.is_plan, warnings=found.warnings
    )


def _read_together(plan: RunPlan, settings: Settings) -> list[Job]:
    """The tables that are not known to be idle, each with what a group has read for it."""
    with ThreadPoolExecutor(workers(settings)) as pool:
        statements = [each for group in pool.map(read_group, plan.groups) for each in group]
    fetched = confirm(statements)
    return [
        Job(job.table, replace(job.source, fetched=fetched[member])) if member in fetched else job
        for job, member in plan.busy
    ]


def _pass_over(quiet: Sequence[Job], settings: Settings) -> set[Table]:
    """Returns those that are idle. One whose target someone else has changed needs a sync."""
    with ThreadPoolExecutor(workers(settings)) as pool:  # Each look may be a call to a catalog.
        idle = list(compress(quiet, pool.map(Table.is_untouched, (job.table for job in quiet))))
    for table, source in idle:
        with outcome_in(table.result, settings.redact):
            record_idle(table, source)
        note_table(table.run.ledger, table.result)
    return {job.table for job in idle}


def _sync(job: Job, settings: Settings, request: Request) -> None:
    with outcome_in(job.table.result, settings.redact), job.table.staging():
        replicate(job.table, job.source, request)
