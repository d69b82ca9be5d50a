"""An approval is a record of its own, so that it needs no claim on the table."""

import re
from dataclasses import dataclass, replace
from uuid import uuid4

from drift.schema.events import Drift, SchemaEvent
from drift.state.model import APPROVED, Permit, TableState
from drift.words import in_singular


@dataclass(frozen=True)
class Approval:
    """What a person was shown. Stored as JSON: only add fields."""

    id: str
    drifts: tuple[Drift, ...]
    held: str | None
    permit: Permit

    @staticmethod
    def of(shown: TableState, earlier: "Approval | None") -> "Approval":
        """`earlier` is one that no run has taken in yet. The hold that it ends stays ended."""
        if earlier and not shown.held:
            return Approval(uuid4().hex, shown.pending, earlier.held, earlier.permit)
        return Approval(uuid4().hex, shown.pending, shown.held, shown.asked)

    def is_new_to(self, state: TableState) -> bool:
        return state.approval != self.id

    def applied_to(self, state: TableState) -> TableState:
        """A run that was under way may have changed what waits. Only what was shown passes."""
        if not self.is_new_to(state):
            return state
        approved = tuple(d for d in state.pending if d in self.drifts or d in state.approved)
        state = replace(state, approval=self.id, approved=approved)
        if not (state.held and self.held and _gist(state.held) == _gist(self.held)):
            return state
        return replace(state, held=None, permit=self.permit, reload_due=APPROVED)


def approval_events(state: TableState, note: str) -> list[SchemaEvent]:
    action = "retire" if state.asked.retires else "reload"
    return [
        *(
            SchemaEvent("approved", d.column, d.source_type, d.target_type, "approve", note)
            for d in state.pending
        ),
        *([SchemaEvent("approved", action=action, note=note)] if state.held else []),
    ]


def _gist(hold: str) -> str:
    """Its counts move from run to run, and the permit bounds them."""
    return re.sub(r"\d[\d,.]*", "", in_singular(hold))
