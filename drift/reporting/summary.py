"""A run in plain text: the state that it starts from, and what became of each table."""

from collections import Counter
from collections.abc import Iterator, Mapping

from drift.config import Settings
from drift.reporting.results import RunResult, heading
from drift.reporting.table_result import TableResult, TableVerification
from drift.reporting.words import printable
from drift.state.model import TableState

# Past this many, unchanged tables are only counted.
_LISTED_UNCHANGED = 50


def state_block(settings: Settings, states: Mapping[str, TableState]) -> str:
    pending = {name: state.pending for name, state in states.items() if state.pending}
    held = [name for name, state in states.items() if state.held]
    lines = [
        f"State: {settings.state.place}",
        f"  tables on record: {sum(bool(state.revision) for state in states.values())}",
        f"  pending drift: {len(pending)}",
        *(f"    {name}: {', '.join(map(str, drifts))}" for name, drifts in pending.items()),
        *([f"  held: {', '.join(held)}"] if held else []),
    ]
    return printable("\n".join(lines))


def table_line(table: TableResult, width: int = 0) -> str:
    counts = {
        "read": table.rows_read,
        "written": table.rows_written,
        "deleted": table.rows_deleted,
        "quarantined": table.rows_quarantined,
    }
    rows = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    parts = (table.status.upper().ljust(9), table.table.ljust(width), table.read, rows)
    return printable("  ".join(filter(None, (*parts, f"{table.seconds:.1f} s"))))


def summary(result: RunResult) -> str:
    counts = Counter(table.status for table in result.tables)
    shown = [
        table
        for table in result.tables
        if counts["unchanged"] <= _LISTED_UNCHANGED
        or table.status != "unchanged"
        or table.schema_update
    ]
    width = max((len(table.table) for table in shown), default=0)
    lines = [heading(result)]
    # Failures come last, where the eye lands.
    for table in sorted(shown, key=lambda table: not table.ok):
        lines.append(table_line(table, width))
        details = _details(table, is_plan=result.dry_run)
        lines += ["    " + detail.replace("\n", "\n    ") for detail in details]
    listed = {table.table for table in shown}
    hidden = (table for table in result.tables if table.table not in listed)
    caveats = Counter(caveat for table in hidden for caveat in table.caveats)
    lines += [f"caveat for {count} unchanged table(s): {text}" for text, count in caveats.items()]
    lines += [f"warning: {warning}" for warning in result.warnings]
    tally = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    lines.append(
        f"{len(result.tables)} table(s): {tally or 'none'}; pending drift: {result.pending_drift}; "
        f"{result.seconds:.1f} s"
    )
    return printable("\n".join(lines))


def _details(table: TableResult, *, is_plan: bool) -> Iterator[str]:
    if table.read_reason and (is_plan or table.table_created):
        yield f"read by {table.read}: {table.read_reason}"
    yield from map(str, table.schema_update)
    if is_plan or not (table.schema_update or table.error):
        yield from (f"would: {step}" if is_plan else step for step in table.steps)
    if isinstance(table, TableVerification):
        for each in table.differing_keys:
            key = ", ".join(f"{name}={value}" for name, value in each["key"].items())
            yield " ".join(filter(None, (f"{key}: {each['problem']}", ", ".join(each["columns"]))))
    yield from (f"caveat: {caveat}" for caveat in table.caveats)
    for child in table.children:
        if child.status != "unchanged":
            yield table_line(child).removesuffix("  0.0 s")
    if table.error:
        yield table.error
