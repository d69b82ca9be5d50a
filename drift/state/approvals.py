"""Approvals and pauses. Each is a record of its own, so that it needs no claim on the table."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from uuid import uuid4

from drift.codes import Code
from drift.schema.events import Detail, Drift, SchemaEvent
from drift.state.model import APPROVED, Permit, TableState
from drift.words import moment


@dataclass(frozen=True)
class Approval:
    """What a person was shown. It is stored as JSON."""

    id: str
    drifts: tuple[Drift, ...]
    held_code: Code | None = None
    permit: Permit = field(default_factory=Permit)

    @staticmethod
    def of(shown: TableState, earlier: "Approval | None") -> "Approval":
        """`earlier` is one that no run has taken in yet. The hold that it ends stays ended."""
        if shown.held:
            return Approval(uuid4().hex, shown.pending, shown.held_code, shown.asked)
        if earlier:
            return replace(earlier, id=uuid4().hex, drifts=shown.pending)
        return Approval(uuid4().hex, shown.pending)

    def is_new_to(self, state: TableState) -> bool:
        return state.approval != self.id

    def applied_to(self, state: TableState) -> TableState:
        """A run that was under way may have changed what waits. Only what was shown passes."""
        if not self.is_new_to(state):
            return state
        approved = tuple(d for d in state.pending if d in self.drifts or d in state.approved)
        state = replace(state, approval=self.id, approved=approved)
        if not self._ends_hold(state):
            return state
        return replace(state, held=None, permit=self.permit, reload_due=APPROVED)

    def _ends_hold(self, state: TableState) -> bool:
        # A hold's counts move from run to run. The permit that is granted still bounds them.
        asked = replace(state.asked, reload=self.permit.reload, removal=self.permit.removal)
        return bool(state.held) and (state.held_code, asked) == (self.held_code, self.permit)


@dataclass(frozen=True)
class Pause:
    """Who has paused a table, why and when. It is stored as JSON."""

    by: str
    reason: str | None = None
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def detail(self) -> Detail:
        return Detail(by=self.by, reason=self.reason)

    def __str__(self) -> str:
        return f"{self.detail.signature} (at {moment(self.at)})"


def approval_events(state: TableState, detail: Detail) -> list[SchemaEvent]:
    action = "retire" if state.asked.retires else "reload"
    return [
        *(
            SchemaEvent(
                "approved", d.column, d.source_type, d.target_type, "approve", detail=detail
            )
            for d in state.pending
        ),
        *([SchemaEvent("approved", action=action, detail=detail)] if state.held else []),
    ]
