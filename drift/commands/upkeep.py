"""Keeping the control table small, so that the thousandth run starts as fast as the tenth."""

from datetime import UTC, datetime, timedelta

from drift.engine.failures import summarise
from drift.reporting.results import RunResult
from drift.state.ledger import Ledger

# Less would pull files from under long readers, and Delta refuses it.
SHORTEST_KEEP_DAYS = 7
RUNS_KEPT = timedelta(days=90)
RUNS_PER_COMPACTION = 50
_USUAL_COMMITS, _MOST_FILES = 2, 100


def compact_ledger(ledger: Ledger, *, keep_days: int = SHORTEST_KEEP_DAYS) -> None:
    ledger.compact(keep_runs_since=datetime.now(UTC) - RUNS_KEPT, keep_hours=keep_days * 24)


def compact_when_due(ledger: Ledger, result: RunResult) -> None:
    if result.dry_run:
        return
    try:
        # Each table that is created or appended to takes a commit, and so leaves a file.
        is_scattered = ledger.commits > _USUAL_COMMITS and ledger.count_files() > _MOST_FILES
        if is_scattered or ledger.runs_since_compaction() >= RUNS_PER_COMPACTION:
            compact_ledger(ledger)
    except Exception as error:
        result.warnings.append(f"The control table could not be compacted: {summarise(error)}")
