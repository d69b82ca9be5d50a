"""A look at a table in PostgreSQL, with its own names for the types."""

from datetime import UTC, datetime

from drift.config import Output
from drift.schema.columns import Field
from drift.target.findings import Inspection, SchemaVersion, missing
from drift.target.postgres import records
from drift.target.postgres.server import connect
from drift.target.postgres.sql import Place, listed


def inspect_postgres(output: Output, name: str, count: int) -> Inspection:
    with connect(output, name) as db:
        if not (table := records.describe(db, Place.of(name))):
            raise missing(name)
        names = [column.name for column in table.columns]
        found = db.execute(f"SELECT {listed(names)} FROM {Place.of(name)} LIMIT {count}")
        rows = tuple(dict(zip(names, row, strict=True)) for row in found)
    fields = tuple(Field(column.name, column.declared) for column in table.columns)
    history = tuple(
        SchemaVersion(commit, datetime.fromtimestamp(seconds, UTC), changes)
        for commit, seconds, changes in table.record.history
    )
    return Inspection(name, "postgres", fields, table.properties, history, rows)
