"""A log takes each change that is still there before a reload, which adds only a last state."""

from collections.abc import Callable
from dataclasses import replace

from drift.codes import Code
from drift.errors import SchemaMoved, TableError, TableHeld
from drift.planning.facts import Facts
from drift.planning.holds import ReloadHeld
from drift.planning.reads import AllRows, Changes
from drift.replication.log_end import go_to_end
from drift.replication.staged_load import resumable
from drift.replication.table import Table
from drift.schema.events import SchemaEvent
from drift.source.protocol import Batch, LargeSource, Source, StoredSource


def catch_up(
    table: Table,
    facts: Facts,
    read: AllRows,
    source: Source,
    write: Callable[[Changes, Batch], None],
) -> AllRows:
    """Returns what is left of the reload."""
    label = go_to_end(table)
    if not (read.reload and table.executor.can_load and isinstance(source, StoredSource)):
        return read
    if isinstance(source, LargeSource) and resumable(table, source, facts.source.progress):
        return read  # It was done before that load began.
    last = tuple(event for event in read.events if event.kind == "reloaded")
    first = tuple(event for event in read.events if event not in last)
    try:
        if not (batch := _missed(facts, source, label)) or not batch.extract.count:
            return read
        write(Changes(events=first, reload_due=table.state.reload_due or read.reload.reason), batch)
    except (TableHeld, SchemaMoved):
        raise
    except TableError as error:
        if table.state.pending:
            raise
        return replace(read, events=(*read.events, _skip(table, str(error))))
    table.open()
    return replace(read, events=last)


def _missed(facts: Facts, source: StoredSource, label: str) -> Batch | None:
    # Whoever wrote to the log may have taken its newest entries.
    by_label = source.at(replace(facts.state, position=None))
    batch = by_label.read_missed(label) if facts.target.gap and not facts.source.gap else None
    return batch or source.read_missed(label)


def _skip(table: Table, error: str) -> SchemaEvent:
    permit = table.state.permit
    if permit.skip != error:
        raise ReloadHeld(
            Code.SKIP_WAITS,
            "Before its reload, the log must take the changes that CDC still has, and that fails: "
            f"{error} To skip those changes and reload, run drift approve for this table.",
            replace(permit, skip=error),
        )
    return SchemaEvent("reloaded", action="skip", note="changes that CDC still had were skipped")
