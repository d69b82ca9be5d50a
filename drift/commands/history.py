"""The schema events on record."""

from __future__ import annotations

from typing import TYPE_CHECKING

from drift.commands.context import GivenSettings, Patterns, find_table, is_selected
from drift.config import load_settings
from drift.reporting.status import History, PastEvent
from drift.state import records
from drift.state.ledger import Ledger
from drift.state.opening import open_ledger

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def history(
    settings: GivenSettings,
    table: str | None = None,
    *,
    spark: SparkSession | None = None,
    tables: Patterns = None,
) -> History:
    """Of one table, of those that match `tables`, or of all."""
    settings = load_settings(settings, offline=True)
    patterns = [*filter(None, [table]), *([tables] if isinstance(tables, str) else tables or ())]
    with open_ledger(settings.state, spark=spark) as ledger:
        states = ledger.states()
        for pattern in patterns:
            if not any(is_selected(pattern, state.origin) for state in states.values()):
                # This raises, with the nearest name.
                find_table(ledger, pattern)
        return history_in(ledger, patterns)


def history_in(ledger: Ledger, patterns: Patterns) -> History:
    states = ledger.states() if patterns else {}
    names = {name for name, state in states.items() if is_selected(patterns, state.origin)}
    names.update([patterns] if isinstance(patterns, str) else patterns or ())
    return History(
        tuple(
            PastEvent(each.recorded_at, each.run_id, each.source_table, each.event)
            for each in ledger.read(records.events)
            if not patterns or each.source_table in names
        )
    )
