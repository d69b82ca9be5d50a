"""Which stops hold until something else is so, and what that is. Any other is tried in each run."""

from dataclasses import replace
from datetime import datetime, timedelta

from drift.codes import Code
from drift.errors import TableError, TableHeld
from drift.planning.facts import Facts
from drift.planning.groups import MOST_ROWS
from drift.schema.events import Drift
from drift.schema.types import Verdict, judge
from drift.state.model import TableState
from drift.state.waiting import Correction, LastStop

COUNTED = (Code.RELOAD_WAITS, Code.REMOVAL_WAITS)
_OF_DRIFT = (Code.DRIFT_NEEDS_APPROVAL, Code.DRIFT_WAITS, Code.COLUMN_RENAMED, Code.CONTRACT_FROZEN)
OF_VALUES = (Code.VALUES_DO_NOT_FIT, Code.DATA_INVALID)
# Not every correction of a row is noticed.
_VALUES_HOLD_FOR = timedelta(days=1)


def lasting_stop(
    error: TableError, facts: Facts, now: datetime, *, rows_read: int
) -> LastStop | None:
    """`facts` has the state that the stop has left."""
    stop = LastStop(error.code, message=str(error), is_held=isinstance(error, TableHeld))
    for_a_day = replace(stop, until=now + _VALUES_HOLD_FOR)
    if error.code in (Code.RELOAD_WAITS, Code.LOSS_WAITS):
        return stop
    if error.code is Code.REMOVAL_WAITS:
        return for_a_day
    if error.code in _OF_DRIFT and facts.state.pending:
        if not facts.settings.json_columns and any(map(_is_declared, facts.state.pending)):
            return stop
        # An approval ends it anyway, so the hope of a corrected value is worth few large reads.
        if rows_read > MOST_ROWS or (stop.is_held and not facts.source.reports_changes):
            return for_a_day
    if error.code not in (*_OF_DRIFT, *OF_VALUES):
        return None
    return replace(for_a_day, correction=_correction(error.code, facts))


def _is_declared(drift: Drift) -> bool:
    """Whether the table's definition alone makes it a drift, whatever its values are."""
    if drift.renamed_from or not (drift.source_type and drift.target_type):
        return True
    return judge(stored=drift.target_type, incoming=drift.source_type) is Verdict.INCOMPATIBLE


def _correction(code: Code, facts: Facts) -> Correction:
    """A reload or a backfill meets rows that have not changed. An expectation may count rows."""
    state, now = facts.state, facts.source
    causes = (facts.setback, state.reload_due, now.gap, facts.target.gap, not facts.target.exists)
    is_reload = any(causes) or state.scope != now.progress.scope
    may_backfill = code is Code.VALUES_DO_NOT_FIT and (
        state.shape != now.shape or state.to_backfill
    )
    return "any row" if is_reload or may_backfill or facts.settings.expectations else "kept row"


def still_holds(stop: LastStop, state: TableState, now: datetime) -> bool:
    """If its grounds are the same. Only the changes that are kept can show a correction."""
    if not stop.grounds or (stop.until and now >= stop.until):
        return False
    if stop.is_held and not (state.held or state.pending):
        return False  # A run was killed before it recorded the hold, so nothing can be approved.
    if stop.code is Code.REMOVAL_WAITS:  # So many changes may have undone it.
        return is_near(0, stop.changes, state)
    return not stop.correction or stop.has_kept


def is_near(counted: int, rows: int, state: TableState) -> bool:
    """Whether a hold's numbers are still so true that its approval would cover them."""
    return abs(rows - counted) <= (state.asked.removal or state.asked.reload or 0) // 100
