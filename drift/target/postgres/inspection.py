"""A look at a table in PostgreSQL, with its own names for the types."""

from datetime import UTC, datetime

from psycopg.sql import SQL, Literal

from drift.config import Output
from drift.schema.columns import Field
from drift.target.findings import Inspection, SchemaVersion, missing
from drift.target.postgres import records
from drift.target.postgres.names import TableName, column_list
from drift.target.postgres.server import connect


def inspect_postgres(output: Output, name: str, count: int) -> Inspection:
    with connect(output, name) as db:
        if not (table := records.describe(db, TableName.of(name))):
            raise missing(name)
        names = [column.name for column in table.columns]
        query = SQL("SELECT {} FROM {} LIMIT {}")
        found = db.execute(query.format(column_list(names), TableName.of(name), Literal(count)))
        rows = tuple(dict(zip(names, row, strict=True)) for row in found)
    fields = tuple(Field(column.name, column.declared) for column in table.columns)
    history = tuple(
        SchemaVersion(commit, datetime.fromtimestamp(seconds, UTC), changes)
        for commit, seconds, changes in table.record.history
    )
    return Inspection(name, "postgres", fields, table.properties, history, rows)
