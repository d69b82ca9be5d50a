"""Compacting targets and the control table, and expiring their old files."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from drift.commands.context import GivenSettings, Patterns, is_selected, open_run
from drift.commands.schedule import log_done, outcome_in, run_side_by_side, workers
from drift.commands.upkeep import SHORTEST_KEEP_DAYS, compact_ledger
from drift.config import load_settings
from drift.errors import SettingsError, TableError
from drift.reporting.results import RunResult, TableResult
from drift.run.quarantine import quarantine_name
from drift.state.model import TableState

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def maintain(
    settings: GivenSettings,
    *,
    spark: SparkSession | None = None,
    tables: Patterns = None,
    keep_days: int = SHORTEST_KEEP_DAYS,
) -> RunResult:
    """Old versions, and with them rollback points, last for `keep_days`."""
    started, settings = time.monotonic(), load_settings(settings)
    if keep_days < SHORTEST_KEEP_DAYS:
        raise SettingsError([f"--keep-days must be at least {SHORTEST_KEEP_DAYS}."])
    with open_run(settings.output, settings.state, spark=spark) as run:

        def tend(result: TableResult, state: TableState) -> None:
            def compact(each: TableState) -> TableState:
                target = run.target(each.target)
                if each.intent or not target.describe():
                    raise TableError(f"{each.target} is missing or half changed. Run sync first.")
                is_ours = each.revision and not target.interference(each.revision)
                result.steps.append(target.maintain(keep_hours=keep_days * 24))
                # The marked version may have expired. Another writer's trace must stay, though.
                found = target.describe()
                return replace(each, revision=found.revision) if is_ours and found else each

            with outcome_in(result, settings.redact, doing="maintaining"):
                children = {n: compact(c) if c.revision else c for n, c in state.children.items()}
                run.ledger.save(result.table, replace(compact(state), children=children))
                if state.batches:
                    compact(TableState(quarantine_name(state.target)))
                result.status = "ok"

        tasks = [
            (result, partial(tend, result, state))
            for name, state in sorted(run.ledger.states().items())
            if state.revision and is_selected(tables, state.origin)
            for result in [TableResult(name, state.target)]
        ]
        if tables and not tasks:
            raise SettingsError(["--tables matches no table that the control table knows."])
        run_side_by_side(tasks, run.ledger, workers=workers(settings), on_done=log_done)
        compact_ledger(run.ledger, keep_days=keep_days)
        seconds = round(time.monotonic() - started, 2)
        return RunResult(run.id, [result for result, _ in tasks], seconds=seconds)
