"""Which targets are written in the session for small tables, and which in the caller's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from drift.config import TableSettings
from drift.config.locations import is_path
from drift.replication.table import Run, Table
from drift.spark.small_session import refresh_tables
from drift.target.locate import quarantine_name

# That session has one task for each step, and interprets its expressions row by row.
_SMALL_TARGET = 20_000


def small_targets(tables: Iterable[tuple[str, TableSettings, int | None]]) -> set[str]:
    """Each table comes with its target, its settings and its source's rows, where known."""
    sizes: dict[str, float] = defaultdict(float)
    for target, settings, rows in tables:
        # A target that keeps the past, or has child tables, may be far larger than its source.
        may_outgrow = settings.keeps_changes or settings.on_delete != "delete"
        is_known = not (may_outgrow or settings.json_columns)
        sizes[target] += rows if is_known and rows is not None else float("inf")
    return {target for target, size in sizes.items() if size <= _SMALL_TARGET}


def show_writes(run: Run, tables: Iterable[Table]) -> None:
    """Let the caller's session see at once what the other has written."""
    if run.output.format == "iceberg" and not run.is_plan:
        others = (table for table in tables if table.run.spark is not run.spark)
        names = {name for table in others for name in _places(table) if not is_path(name)}
        refresh_tables(run.spark, names)


def _places(table: Table) -> Iterator[str]:
    yield table.state.target
    if table.state.batches:
        yield quarantine_name(table.state)
