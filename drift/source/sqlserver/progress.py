"""What is recorded of a table's source once its rows are written."""

import hashlib
import json
from collections.abc import Sequence

from drift.schema.columns import Shape
from drift.schema.positions import Position
from drift.source.sqlserver.conditions import columns_in
from drift.source.sqlserver.readers.base import Reader
from drift.state.model import Progress

_NOT_IN_DIGEST = (
    *("own", "patterns", "owner", "fail_once_wait", "history_ignore_columns", "hash_key"),
    *("combine_as", "max_age"),
)
_IN_DIGEST_IF_SET = ("query", "hash_columns", "audit_columns", "comments", "cluster_by")


def progress_of(
    reader: Reader, shape: Shape, now: Position | None, more: Sequence[tuple[str, str]]
) -> Progress:
    """`more` is what else the target must have: comments and properties."""
    settings, selection, entry = reader.settings, reader.selection, reader.definition.entry
    server = reader.connection.server.source
    # No backfill can unfold a JSON column, so these count among what decides the rows.
    documents = [
        (column.name, column.column_id, str(column.declared), settings.max_depth)
        for column in selection.json_columns
        if column.name in shape.names
    ]
    filtered = columns_in(settings.where, reader.definition.columns)
    # Stored: another text here would cost every table a look at its target.
    relevant = {k: v for k, v in settings if k not in _NOT_IN_DIGEST}
    relevant = {k: v for k, v in relevant.items() if v or k not in _IN_DIGEST_IF_SET}
    hashes = sorted({column.hashed for column in shape.columns if column.hashed})
    result = [entry.query or entry.modified] if entry.is_result else []
    text = repr((shape, selection.columns, sorted(relevant.items()), *hashes, *more, *result))
    return Progress(
        reader.name,
        now,
        server=f"{server.host.lower()}:{server.port or 1433}",
        retention_seconds=int(reader.retention.total_seconds()) if reader.retention else None,
        names=selection.names,
        scope=json.dumps([settings.where, settings.on_delete, *documents, *result]),
        digest=_digest(text),
        filtered_by=repr([(c.name.lower(), c.column_id, c.declared) for c in filtered]),
        modified=_last_ddl(reader, shape, now),
    )


def _last_ddl(reader: Reader, shape: Shape, now: Position | None) -> str | None:
    entry = reader.definition.entry
    if not entry.is_result:
        return entry.modified
    # Any table may be below it. Its columns tell of some DDL that the login cannot see.
    return f"{reader.survey.last_ddl()} {_digest(repr(shape))}" if now else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
