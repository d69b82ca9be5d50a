"""What stops a prepared batch before anything of it is written."""

from collections.abc import Sequence

from drift.errors import DataValidationError, TableError, TableHeld
from drift.replication.parts import Part
from drift.replication.storable import check_storable
from drift.replication.table import Table
from drift.reporting.sentences import sentence
from drift.rows.expectations import failed_expectations
from drift.schema.columns import OP, POSITION
from drift.schema.stops import most_pressing, wait_note
from drift.spark.extract import Extract, without_deletes
from drift.state.table_store import drifts_of, in_child


def check_batch(table: Table, parts: Sequence[Part]) -> None:
    _check_no_drift(table, parts)
    _check_expectations(table, parts[0].prepared.batch.extract)
    for part in parts:
        if not part.is_discarded:
            check_storable(part)


def _check_no_drift(table: Table, parts: Sequence[Part]) -> None:
    """Drift in the table or in a child stops them all, and is recorded as pending."""
    stops = [(part, stop) for part in parts if (stop := part.prepared.plan.stop)]
    if not stops:
        return
    pending = tuple(
        drift if drift.contract == "tables" else in_child(drift, part.name)
        for part in parts
        for stop in [part.prepared.plan.stop]
        # Drift that was waiting for this run waits on, or two tables would fail in turns.
        for drift in (
            stop.pending if stop else drifts_of(table.state.pending, part.name, table.state)
        )
    )
    events = [
        event if stop.contract == "tables" else in_child(event, part.name)
        for part, stop in stops
        for event in stop.events
    ]
    awaited = {in_child(drift, part.name) for part, stop in stops for drift in stop.awaited}
    if not awaited <= set(table.state.pending):
        table.result.steps.append("start fail_once_wait")
    table.store.stop(pending, events)
    message = "\n".join(stop.message(part.table.target.name) for part, stop in stops)
    # The table and its children go on together, so the last wait is the one to tell of.
    ends = table.state.wait_ends(table.settings.fail_once_wait)
    if last := max((end for drift, end in ends.items() if drift in awaited), default=None):
        message += f"\n{wait_note(last)}"
    others = (in_child(event, part.name) for part, stop in stops for event in stop.others)
    message += "".join(f"\n- Waiting with it: {sentence(e, is_plan=True)}" for e in others)
    for part, stop in stops:
        if stop.contract:
            raise DataValidationError(
                message,
                table=part.table.result.table,
                column=None if stop.contract == "tables" else stop.drifts[0].column,
                contract=f"{stop.contract}=freeze",
                code=stop.code,
            )
    kind = TableHeld if all(stop.is_held for _, stop in stops) else TableError
    raise kind(message, most_pressing(stop for _, stop in stops).code)


def _check_expectations(table: Table, extract: Extract) -> None:
    settings, result = table.settings, table.result
    if not settings.expectations:
        return
    rows = without_deletes(extract.rows)
    if not extract.is_complete and rows.isEmpty():
        return
    failed = ", ".join(failed_expectations(rows.drop(OP, POSITION), settings.expectations))
    if failed and settings.on_expectation_failure == "warn":
        result.caveats.append(f"expectations failed: {failed}")
    elif failed:
        raise DataValidationError(
            f"{result.table} fails its expectations: {failed}. Nothing was written. Correct the "
            "data or the expectation, or set on_expectation_failure: warn.",
            table=result.table,
            column=None,
            contract="expectations",
        )
