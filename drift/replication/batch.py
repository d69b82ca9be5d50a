"""One batch on its way into a table, its child tables and its quarantine."""

from dataclasses import replace
from datetime import UTC, datetime

from drift.modes.base import WriteMode
from drift.planning.facts import Reload
from drift.planning.reads import AllRows, Changes, Read
from drift.replication.adoption import is_adoption, review_adoption, with_nullable
from drift.replication.checks import check_batch
from drift.replication.comparison import Comparison
from drift.replication.key_change import rekeyed
from drift.replication.losses import check_removal
from drift.replication.parts import Part, prepare_parts
from drift.replication.prepared import Prepared
from drift.replication.quarantine import Quarantine, lost_entries
from drift.replication.repaired import repair_events, without_recent, without_repeats
from drift.replication.stored_keys import with_old_spellings, without_missed_rows
from drift.replication.table import Table
from drift.source.protocol import Batch
from drift.source.recent_batches import with_batch
from drift.spark.extract import Extract
from drift.state.model import GivenBatch, Outcome
from drift.state.proofs import RowCounts


def write_batch(
    table: Table,
    mode: WriteMode,
    read: Read,
    batch: Batch,
    *,
    is_last: bool = False,
    comparison: Comparison | None = None,
) -> Reload | None:
    """A Reload says that this batch cannot make the target right. Nothing is written then.

    With a `comparison`, the rows that the next sync brings are left to it.
    """
    result = table.result
    result.rows_read += batch.extract.count if batch.is_confirmed else 0
    if read.reload:
        result.steps.append(f"reload: {read.reload.reason}")
        result.has_reloaded = True

    # Match the columns and measure the values.
    if isinstance(prepared := prepare_parts(table, mode, batch), Reload):
        return prepared
    check_batch(table, prepared.parts)
    if isinstance(parts := rekeyed(table, prepared.parts, batch), Reload):
        return parts
    if reload := lost_entries(table, batch):
        return reload

    # Find the rows that differ.
    parts = with_old_spellings(table, parts)
    parts = [replace(part, prepared=part.table.compared(part.prepared)) for part in parts]
    parts = without_missed_rows(parts)
    if comparison:
        parts = [without_recent(part, comparison) for part in parts]
        if comparison.gap:
            return Reload.of(comparison.gap)
    if repair := read.repair:
        parts = [without_repeats(part, repair) for part in parts]
        read = replace(read, events=repair_events(parts, repair))
    parts[0] = replace(parts[0], prepared=with_nullable(table, parts[0].prepared))
    if is_adoption(table, read):
        review_adoption(table, parts[0].prepared)
    elif not read.may_remove_most:
        is_for_changes = isinstance(read, Changes) and not repair
        permit = replace(table.state.permit, is_for_changes=is_for_changes)
        # A feed's own deletes are no news.
        is_unreported = not is_for_changes or table.state.reader == "watermark"
        has_old_deletes = table.state.keeps_old_deletes and is_unreported
        check_removal(parts[0].prepared, permit, has_old_deletes=has_old_deletes)

    _execute(table, read, prepared.arrived, parts, is_last=is_last)
    return None


def write_final(
    table: Table, mode: WriteMode, read: Read, batch: Batch, *, is_last: bool = False
) -> None:
    """For a batch that no reload could add to: it has all rows, or no way to read more."""
    reload = write_batch(table, mode, read, batch, is_last=is_last)
    assert reload is None, reload


def _execute(
    table: Table, read: Read, arrived: Extract, parts: list[Part], *, is_last: bool
) -> None:
    batch = parts[0].prepared.batch
    quarantine = Quarantine(table, arrived, parts, is_replay=read.is_replay)
    outcome = Outcome(
        read.events,
        batch.progress,
        reload_due=read.reload_due if batch.is_confirmed else "its first load was not confirmed",
        lost_changes=bool(read.reload and read.reload.cause == "lost"),
        has_discards=quarantine.has_entries,
        is_complete=isinstance(read, AllRows),
        counts=_counts(arrived, parts[0].prepared),
    )
    planned = [
        (part, part.table.plan(part.prepared, own))
        for part in parts
        if not part.is_discarded
        if (own := _outcome_of_child(part.table, batch.given) if part.name else outcome)
    ]

    # The table itself holds the position, so it goes last.
    may_wait = is_last and not (read.is_replay or table.state.load or table.state.kept)
    with quarantine.kept():
        for part, steps in reversed(planned):
            part.table.execute(steps, part.prepared, may_wait=may_wait)
    table.executor.discard_staging()
    table.result.children = [part.table.result for part in parts[1:]]
    if any(child.status == "ok" for child in table.result.children):
        table.result.status = "ok"


def _outcome_of_child(child: Table, given: GivenBatch | None) -> Outcome | None:
    """None if a call has appended the batch's items already, and failed before their parents."""
    recent = child.state.recent_batches
    if recent and child.may_have_lost_rows():
        recent = ()
    if given in recent:
        return None
    return Outcome(recent_batches=with_batch(recent, given) if given else recent)


def _counts(arrived: Extract, prepared: Prepared) -> RowCounts | None:
    """Once a batch of all rows is written. `arrived` has those too that a contract discards."""
    batch, extract = prepared.batch, prepared.batch.extract
    if not (extract.is_complete and batch.is_confirmed):
        return None
    may_have_more = prepared.found and (prepared.mode.keeps_extra_rows or extract.spared)
    # A history's batch is dated by the server's clock, and counts are ordered by ours.
    return RowCounts(datetime.now(UTC), arrived.count, None if may_have_more else extract.count)
