"""Bringing in what has changed since the saved position."""

from dataclasses import replace

from drift.modes.base import WriteMode
from drift.planning.facts import Reload
from drift.planning.reads import Changes
from drift.replication.batch import write_batch
from drift.replication.sample import check_sample
from drift.replication.table import Table
from drift.schema.positions import Gap
from drift.source.protocol import Batch, Source, StoredSource


def write_changes(table: Table, mode: WriteMode, read: Changes, source: Source) -> Reload | None:
    """A Reload says that the changes alone do not make the target right."""
    if isinstance(batch := source.read_changes(), Gap):
        return Reload.of(batch)
    if read.needs_sample and batch.progress and isinstance(source, StoredSource):
        reload = _write_after_ddl(table, mode, read, source, batch)
    else:
        reload = write_batch(table, mode, read, batch, is_last=True)
    if not reload:
        table.report_caveats(source)
    return reload


def _write_after_ddl(
    table: Table, mode: WriteMode, read: Changes, source: StoredSource, batch: Batch
) -> Reload | None:
    """The DDL goes on record only once a sample of rows has passed."""
    assert batch.progress
    unchecked = replace(batch.progress, modified=table.state.modified)
    if reload := write_batch(table, mode, read, replace(batch, progress=unchecked)):
        return reload
    if table.run.is_plan:
        table.result.steps.append("compare a sample of rows, and reload if it differs")
    elif reload := check_sample(table, mode, source):
        return reload
    else:
        table.store.advance(batch.progress, ())
    return None
