"""Checking a table after DDL. A type that came and went leaves no trace but in the values.

Index maintenance counts as DDL too, so a read of all rows would be too dear.
"""

from pyspark.sql import DataFrame

from drift.errors import DataValidationError
from drift.modes.base import WriteMode
from drift.planning.facts import Reload
from drift.replication.comparison import Comparison, differing
from drift.replication.parts import Part, prepare_final
from drift.replication.table import Table
from drift.schema.columns import OP
from drift.source.protocol import Sample, StoredSource
from drift.spark.sql import quote


def check_sample(table: Table, mode: WriteMode, source: StoredSource) -> Reload | None:
    """The changes are written. A Reload says that the target differs all the same."""
    table.open()
    source = source.at(table.state)
    sample = source.read_sample()
    try:
        parts = prepare_final(table, mode, sample.batch)
    except DataValidationError:  # Rows from before a stricter contract stop no sync.
        table.result.caveats.append(
            "DDL has run, and the table's rows could not be checked for values that it "
            "changed, since some break the contract"
        )
        return None
    if _differs(parts, Comparison(table, source), sample):
        return Reload("DDL has run, and a sample of its rows differs from the target", "changed")
    if not sample.has_all:
        table.result.caveats.append(
            f"DDL has run, and only a sample of {sample.batch.extract.count:,} rows "
            "was checked for values that it changed; drift verify checks all"
        )
    return None


def _with_nulls(appended: DataFrame) -> set[str]:
    """Rows may be older than a column. That is no work of this DDL, and a reload repeats them."""
    counts = appended.selectExpr(*(f"count(*) - count({quote(n)})" for n in appended.columns))
    return {
        name for name, nulls in zip(appended.columns, counts.collect()[0], strict=True) if nulls
    }


def _differs(parts: list[Part], comparison: Comparison, sample: Sample) -> bool:
    for part in parts:
        prepared = part.prepared
        if prepared.plan.stop:
            return True
        if not prepared.found:  # A child table that a recent change will bring.
            continue
        unsettled = {*prepared.backfill, *sample.volatile} - set(prepared.key.names)
        if not prepared.mode.can_backfill:
            unsettled |= _with_nulls(prepared.stored) - set(prepared.key.names)
        if set(prepared.batch.extract.shape.names) <= unsettled:
            continue
        rows = differing(prepared, prepared.stored, but=list(unsettled))
        rows = rows.where(f"{OP} = 'update'") if sample.is_filter_volatile else rows
        if comparison.real(part, rows).counts:
            return True
    return False
