"""The schema events on record."""

from drift.commands.context import (
    GivenSettings,
    GivenSpark,
    Patterns,
    as_list,
    find_table,
    is_selected,
)
from drift.config import load_settings
from drift.reporting.status import History, PastEvent
from drift.state import records
from drift.state.ledger import Ledger
from drift.state.opening import open_ledger


def history(
    settings: GivenSettings,
    table: str | None = None,
    *,
    spark: GivenSpark = None,
    tables: Patterns = None,
) -> History:
    """Of one table, of those that match `tables`, or of all."""
    settings = load_settings(settings, offline=True)
    patterns = [*filter(None, [table]), *as_list(tables)]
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
    names.update(as_list(patterns))
    return History(
        tuple(
            PastEvent(each.recorded_at, each.run_id, each.source_table, each.event)
            for each in ledger.read(records.events)
            if not patterns or each.source_table in names
        )
    )
