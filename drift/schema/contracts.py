"""What a contract says about the columns that come and go. It is asked before the policy."""

from collections.abc import Collection
from dataclasses import dataclass, field

from drift.schema.columns import Shape, is_digit
from drift.schema.events import Drift
from drift.schema.matches import Matching


@dataclass(frozen=True)
class Ruling:
    refused: tuple[Drift, ...] = ()
    withheld: dict[Drift, str] = field(default_factory=dict)  # new columns, each with its mode


def rule_on_columns(
    matching: Matching,
    *,
    shape: Shape,
    synced: Shape | None,
    columns: str,
    data_type: str,
    approved: Collection[Drift],
    rehashed: Collection[str] = (),
) -> Ruling:
    """The target lacks the `rehashed` columns only until they are read again."""
    known = {name.lower() for name in rehashed}
    refused: list[Drift] = []
    withheld: dict[Drift, str] = {}
    for match in matching.matches:
        column, previous = match.column, match.previous
        if is_digit(column.name):  # It is a part of another column's values.
            continue
        if columns == "freeze" and previous and previous.name.lower() != column.name.lower():
            refused.append(Drift(column.name, column.type, previous.type, previous.name, "columns"))
        elif match.home is None and (previous or column).name.lower() not in known:
            is_retyped = data_type != "evolve" and _changed_kind(column.name, matching)
            part, mode = ("data_type", data_type) if is_retyped else ("columns", columns)
            drift = Drift(column.name, column.type, "", contract=part)
            if mode == "freeze" or (mode != "evolve" and column.name in shape.key):
                refused.append(drift)
            elif mode != "evolve":
                withheld[drift] = mode
    if columns == "freeze" and synced:
        kept = {match.previous for match in matching.matches}
        gone = (
            column for column in synced.columns if column not in kept and not is_digit(column.name)
        )
        refused += [Drift(column.name, "", column.type, contract="columns") for column in gone]
    return Ruling(tuple(drift for drift in refused if drift not in approved), withheld)


def _changed_kind(name: str, matching: Matching) -> bool:
    """Whether a nested value has become an object, or an object a value."""
    nested = (m.column.name.lower() for m in matching.matches if m.home and not m.column.declared)
    name = name.lower()
    return any(name.startswith(f"{old}__") or old.startswith(f"{name}__") for old in nested)
