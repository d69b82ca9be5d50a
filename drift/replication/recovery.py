"""Settling the intent that a killed run has left."""

from collections.abc import Sequence

from drift.codes import Code
from drift.errors import TableError
from drift.replication.executor import Executor
from drift.schema.changes import AddColumn, Change, DropColumn, RenameColumn, steps_done
from drift.schema.columns import POSITION, named
from drift.schema.positions import DISPLACED, Revision
from drift.state.model import Intent, Outcome, TableState
from drift.target import writes
from drift.target.protocol import Description, Proposal


def recover(executor: Executor) -> None:
    """A write that never reached the target is planned anew."""
    store, intent = executor.store, executor.store.state.intent
    if not executor.is_plan:
        executor.target.write(writes.ClearScratch())
    if not intent:
        return
    if not (found := executor.describe()):
        return store.abandon()
    if not intent.tag:
        return _finish_schema_change(executor, intent, found)
    # What others have written since must stay ahead of the revision that goes on record.
    written = _tagged(executor, intent.tag) or _merged(executor, intent, found)
    if written:
        return store.finish(Outcome(), written)
    # A mirror's merge leaves no sign but a new revision, and in a combined target not even that.
    may_be_written = executor.tenant or found.revision != store.state.revision
    store.abandon([event for event in intent.events if event.kind == "repaired" and may_be_written])


def _tagged(executor: Executor, tag: str) -> Revision | None:
    made = executor.target.revision_of(tag)
    return executor.tenant.own_revision(made) if made and executor.tenant else made


def _merged(executor: Executor, intent: Intent, found: Description) -> Revision | None:
    """A merge has no tag, but a numbered one leaves its number in the rows."""
    state, number = executor.store.state, intent.after.appends
    if not (state.revision and number > state.appends and named(found.fields, POSITION)):
        return None
    if executor.read().where(f"startswith({POSITION}, '{number:010d}:')").isEmpty():
        return None
    return state.revision if executor.commits.interference(state.revision) else found.revision


def _may_be_anothers(changes: Sequence[Change], others: Sequence[TableState]) -> bool:
    """Another database may have made the same changes, and left this one's rows as they were."""
    if any(isinstance(change, RenameColumn) for change in changes):
        return False  # No new plan could go on from half of a swap.
    states = (*others, *(other.intent.after for other in others if other.intent))
    return any(
        not isinstance(change, AddColumn) or named(state.shape.columns, change.column)
        for change in changes
        for state in states
        if state.shape
    )


def _finish_schema_change(executor: Executor, intent: Intent, found: Description) -> None:
    store = executor.store
    done = steps_done(basis=intent.basis, changes=intent.changes, found=found.fields)
    if done is None:
        return store.require_reload(
            "a schema change was interrupted, and then the target was altered by hand"
        )
    if done == 0:
        # An upgrade is a commit of its own before the changes, and may have been made.
        lacking = executor.target.assess(Proposal(intent.changes)).upgrades_to_alter
        upgrades = (e for e in intent.events if e.kind == "protocol" and e.note not in lacking)
        return store.abandon(tuple(upgrades))
    made = intent.changes[:done]
    if executor.tenant and _may_be_anothers(intent.changes, executor.tenant.others()):
        names = {change.column for change in made if not isinstance(change, AddColumn)}
        return store.abandon(
            [e for e in intent.events if e.kind == "protocol" or e.column in names]
        )
    before = store.state.revision
    gap = before and executor.commits.interference(before)
    # The steps that were made may have swapped two names, or added a dropped column again.
    freed = {c.column.lower() for c in made if isinstance(c, DropColumn | RenameColumn)}
    has_gap = gap and not (gap == DISPLACED and any(named(found.fields, name) for name in freed))
    if remaining := intent.changes[done:]:
        if executor.is_plan:
            raise TableError(
                "A schema change was interrupted. The next sync finishes it.", Code.SYNC_FIRST
            )
        executor.commits.write(writes.Alter(remaining))
    # The guard's removal comes before an adoption, which a revision on record would pass over.
    keeps_revision = has_gap or not intent.after.shape
    store.finish(Outcome(), before if keeps_revision else executor.commits.after_writes(None)[0])
