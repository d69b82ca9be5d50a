"""What a run announces and records about a table's schema."""

from dataclasses import dataclass
from typing import Literal

_OfColumns = Literal["created", "added", "retired", "dropped", "renamed", "replaced", "folded"]
_OfTypes = Literal["safe", "narrower", "widened", "incompatible", "cleared"]
_OfWork = Literal["backfilled", "protocol", "reloaded", "reader", "key"]
_OfPeople = Literal["adopted", "approved", "rolled_back", "erased", "paused", "resumed"]
EventKind = Literal[_OfColumns, _OfTypes, _OfWork, _OfPeople]


@dataclass(frozen=True)
class SchemaEvent:
    kind: EventKind
    column: str | None = None
    source_type: str | None = None
    target_type: str | None = None
    action: str | None = None
    note: str | None = None

    def __str__(self) -> str:
        types = " ".join(
            f"{side}={type_}"
            for side, type_ in (("source", self.source_type), ("target", self.target_type))
            if type_
        )
        text = " ".join(filter(None, (self.kind, self.column, types and f"({types})")))
        return ": ".join(filter(None, (text, "; ".join(filter(None, (self.action, self.note))))))


@dataclass(frozen=True)
class Drift:
    """A change that the target does not take without a decision."""

    column: str
    source_type: str
    target_type: str
    renamed_from: str | None = None
    contract: str | None = None  # the part that refuses a column or a table
    exclusion: str | None = None  # the excluded name that the column may stand for

    def event(self, action: str, note: str | None = None) -> SchemaEvent:
        kind: EventKind = "incompatible"
        if self.renamed_from:
            kind, note = "renamed", "; ".join(filter(None, (f"was {self.renamed_from}", note)))
        elif self.contract == "tables":
            kind = "created"
        elif not (self.source_type and self.target_type):
            kind = "added" if self.source_type else "retired"
        types = self.source_type or None, self.target_type or None
        return SchemaEvent(kind, self.column, *types, action, note)

    def __str__(self) -> str:
        if self.exclusion:
            return f"{self.column}: may be the excluded {self.exclusion}"
        if self.contract == "tables":
            return f"{self.column}: a new table"
        if not self.target_type:
            return f"{self.column}: a new column ({self.source_type})"
        if not self.source_type:
            return f"{self.column}: no longer in the source"
        if self.renamed_from:
            return f"{self.column}: renamed from {self.renamed_from}"
        return f"{self.column}: source={self.source_type} target={self.target_type} (incompatible)"
