"""How every table is doing, from the control table alone."""

from collections.abc import Iterator
from datetime import UTC, datetime

from drift.commands.context import GivenSettings, GivenSpark, Patterns, is_selected
from drift.config import Settings, TableSettings, load_settings
from drift.errors import SettingsError
from drift.reporting.last_runs import SENTENCE_START, Expiry, LastRuns
from drift.reporting.status import Health, Status, TableStatus
from drift.reporting.table_names import configured, covered, is_group, origin_of
from drift.reporting.words import span
from drift.state.ledger import Ledger
from drift.state.model import TableState
from drift.state.opening import open_ledger
from drift.state.records import SUCCEEDED


def status(settings: GivenSettings, *, spark: GivenSpark = None, tables: Patterns = None) -> Status:
    """It needs no secret and no SQL Server, and for a local control table no Spark."""
    settings = load_settings(settings, offline=True)
    with open_ledger(settings.state, spark=spark) as ledger:
        return status_in(ledger, settings, tables)


def status_in(ledger: Ledger, settings: Settings, patterns: Patterns) -> Status:
    last, states, now = LastRuns(ledger), ledger.states(), datetime.now(UTC)
    tables = [
        _table_status(name, states.get(name), own, last, now)
        for name, origin, own in _served(ledger, settings, last, states)
        if is_selected(patterns, origin) or (is_group(name) and origin[1:] == ("*",))
    ]
    if patterns and not tables:
        raise SettingsError(["--tables matches no table that the control table knows."])
    run = last.run
    return Status(
        now,
        settings.state.place,
        tuple(sorted(tables, key=_urgency)),
        last_run=run.recorded_at if run else None,
        start_error=run.message if run and run.status == "not_started" else None,
    )


def _served(
    ledger: Ledger, settings: Settings, last: LastRuns, states: dict[str, TableState]
) -> Iterator[tuple[str, tuple[str, ...], TableSettings | None]]:
    """A table that was taken out of the settings must not keep a monitor red."""
    runs = last.runs
    origins = {
        name: states[name].origin if name in states else origin_of(name, ledger, settings)
        for name in {*states, *runs}
    }
    found = configured(settings, origins.values())
    whole_databases = {(database.name, "*") for database in settings.databases}
    for name, origin in origins.items():
        if name not in states and is_group(name):
            reached = (runs[table].sequence for table in covered(name, runs))
            if max(reached, default=0) > runs[name].sequence:
                continue
        # No settings list the tables of `drift.write`.
        is_written = name in runs and runs[name].kind == "dataframe"
        if origin in found or origin in whole_databases or is_written:
            yield name, origin, found.get(origin)


def _table_status(
    name: str, state: TableState | None, own: TableSettings | None, last: LastRuns, now: datetime
) -> TableStatus:
    run, success = last.runs.get(name), last.successes.get(name)
    expiry = Expiry.of(state, success)
    state = state or TableState("")
    health: Health = "ok"
    error = None
    if run and run.status not in SUCCEEDED:
        health = "held" if run.status == "held" else "failed"
        error = (run.message or "").partition(f"\n{SENTENCE_START}")[0]
    elif state.held:
        health, error = "held", state.held
    elif state.pending or state.intent:
        health, error = "failed", "A run stopped halfway. The next one finishes its work."
    elif expiry and expiry.reminders_due(now):
        health = "overdue"
        error = f"No run has synced it for {span(now - expiry.read_at)}. Check the scheduler."
    is_approved = bool(state.pending) and set(state.pending) <= set(state.approved)
    return TableStatus(
        name,
        health,
        target=state.target or None,
        owner=own.owner if own else None,
        layer=own.layer if own else None,
        read=state.reader,
        position=state.position,
        last_run=run.recorded_at if run else None,
        last_success=success.recorded_at if success else None,
        pending_drift=state.pending,
        is_approved=is_approved or (health == "held" and bool(state.reload_due) and not state.held),
        expires_at=expiry.at if expiry else None,
        retention_left_seconds=int((expiry.at - now).total_seconds()) if expiry else None,
        error=error,
    )


def _urgency(table: TableStatus) -> tuple[bool, bool, float, str]:
    left = table.retention_left_seconds
    if table.ok:
        return True, False, 0, table.table
    # A stopped table outranks those that only wait for the scheduler.
    return False, table.status == "overdue", float("inf") if left is None else left, table.table
