"""Checking every selected target against its source."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING

from drift.commands.context import GivenSettings, Patterns, open_run
from drift.commands.discovery import Job, discover
from drift.commands.schedule import log_done, outcome_in, run_side_by_side, workers
from drift.config import load_settings
from drift.replication.replicate import with_renewal
from drift.replication.verifying import Verification
from drift.reporting.results import RunResult
from drift.reporting.table_result import TableResult, TableVerification
from drift.state.ledger import Ledger

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def verify(
    settings: GivenSettings,
    *,
    spark: SparkSession | None = None,
    tables: Patterns = None,
    repair: bool = False,
) -> RunResult:
    """A table that differs has the status `differs`, or with `repair`, `ok`."""
    started, settings = time.monotonic(), load_settings(settings)
    with open_run(settings.output, settings.state, spark=spark) as run:
        found = discover(run, settings, tables, refresh=False, kind=TableVerification)

        def check(job: Job) -> None:
            with outcome_in(job.table.result, settings.redact, doing="verifying"):
                with_renewal(job.source, Verification(job.table, repair=repair).run)
            _note(run.ledger, job.table.result, repair=repair)

        tasks = [(job.table.result, partial(check, job)) for job in found.jobs]
        run_side_by_side(tasks, run.ledger, workers=workers(settings), on_done=log_done)
        return RunResult(
            run.id,
            found.results,
            pending_drift=sum(bool(job.table.state.pending) for job in found.jobs),
            warnings=found.warnings,
            seconds=round(time.monotonic() - started, 2),
        )


def _note(ledger: Ledger, result: TableResult, *, repair: bool) -> None:
    """Counts and column names only: keys are row values."""
    totals = ("rows_missing", "rows_extra", "rows_different", "rows_pending", "differing_columns")
    ledger.note(
        "verification",
        source_table=result.table,
        action="repair" if repair else "verify",
        status=result.status,
        rows_read=result.rows_read,
        rows_written=result.rows_written,
        rows_deleted=result.rows_deleted,
        seconds=result.seconds,
        message=result.error,
        detail={name: getattr(result, name) for name in totals},
    )
