"""Checking, without Spark, that two jobs wrote the same rows."""

from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from pyiceberg.table import StaticTable


def read(path: Path, format_: str) -> pa.Table:
    if format_ == "delta":
        rows = QueryBuilder().register("t", DeltaTable(path)).execute("SELECT * FROM t")
        table = pa.table(rows.read_all())
        # pyarrow cannot sort by way of string views.
        fields = [f.with_type(pa.string()) if f.type == "string_view" else f for f in table.schema]
        return table.cast(pa.schema(fields)).sort_by("id")
    newest = max(path.glob("metadata/*.metadata.json"), key=lambda file: file.stat().st_mtime_ns)
    return StaticTable.from_metadata(str(newest)).scan().to_arrow().sort_by("id")


def require_same(ours: Path, theirs: Path, format_: str) -> None:
    """Their types are cast to ours, which fails if it would change a value."""
    rows = read(ours, format_)
    if not (len(rows) and rows.equals(read(theirs, format_).cast(rows.schema))):
        raise RuntimeError(f"{ours} differs from {theirs}.")
