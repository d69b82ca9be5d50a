"""A run's result as a notebook shows it."""

from collections import Counter
from collections.abc import Sequence

from drift.reporting.markup import notebook_table
from drift.reporting.table_result import TableResult

_MOST_ROWS = 200


def result_table(
    name: str, tables: Sequence[TableResult], seconds: float, warnings: list[str], *, is_plan: bool
) -> str:
    counts = Counter(table.status for table in tables)
    tally = ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))
    lines = [f"{name}: {tally or 'no tables'}; {seconds:.1f} s", *warnings]
    if len(tables) > _MOST_ROWS:
        lines.append(f"The first {_MOST_ROWS} tables are shown, and .tables has all")
    ordered = sorted(tables, key=lambda t: (t.ok, not t.schema_update, t.status != "ok"))
    rows = (
        (
            *(table.table, table.status, table.read),
            *(table.rows_read, table.rows_written, table.rows_deleted, table.seconds),
            _notes(table, is_plan=is_plan),
        )
        for table in ordered[:_MOST_ROWS]
    )
    heads = ("Table", "Status", "Reader", "Read", "Written", "Deleted", "Seconds", "Notes")
    return notebook_table(". ".join(lines), heads, rows)


def _notes(table: TableResult, *, is_plan: bool) -> str:
    quarantined = [f"{table.rows_quarantined:,} quarantined"] if table.rows_quarantined else []
    steps = (f"would: {step}" for step in table.steps if is_plan)
    caveats = (f"caveat: {caveat}" for caveat in table.caveats)
    notes = (table.error, *map(str, table.schema_update), *steps, *quarantined, *caveats)
    return "\n".join(filter(None, notes))
