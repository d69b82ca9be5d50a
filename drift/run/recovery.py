"""Finishing what a run that died had begun."""

from dataclasses import replace

from drift.errors import TableError
from drift.schema.changes import steps_done, trace
from drift.schema.events import SchemaEvent
from drift.state.model import Intent, TableState
from drift.target.protocol import Target


def recover(
    state: TableState, target: Target, *, dry_run: bool
) -> tuple[TableState, tuple[SchemaEvent, ...]]:
    """The state once its intent is settled, and the events that the dead run did not record.

    An intent of which nothing reached the target is dropped: the next plan makes it anew.
    """
    intent, untouched = state.intent, (replace(state, intent=None), ())
    found = intent and target.describe()
    if not (intent and found):
        return untouched
    if intent.tag:
        if not target.has_commit(intent.tag):
            return untouched
    else:
        done = steps_done(basis=intent.basis, changes=intent.changes, found=found.fields)
        if done == 0:
            return replace(state, intent=None), _upgrades_made(intent, target)
        if done is None:
            reason = "a schema change was interrupted, and then the target was altered by hand"
            return replace(state, intent=None, reload_owed=reason), ()
        if remaining := intent.changes[done:]:
            if dry_run:
                raise TableError("A schema change was interrupted. The next sync finishes it.")
            target.alter(remaining)
    return replace(intent.after, revision=target.revision()), intent.events


def _upgrades_made(intent: Intent, target: Target) -> tuple[SchemaEvent, ...]:
    """An upgrade is a commit of its own before the changes, and the next plan will not need it."""
    lacking = target.upgrades(tuple(trace(intent.basis, intent.changes)), intent.changes)
    return tuple(e for e in intent.events if e.kind == "protocol" and e.note not in lacking)
