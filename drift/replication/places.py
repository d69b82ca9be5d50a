"""The places beside a target. A source table may be named like one, as T__quarantine is."""

from collections.abc import Iterable, Mapping
from typing import Literal

from drift.codes import Code
from drift.config import TableSettings
from drift.errors import TableError
from drift.schema.columns import INDEX
from drift.state.model import Identity, TableState
from drift.target.locate import quarantine_name, related_name
from drift.target.protocol import QUARANTINE_OF, SOURCE_PROPERTY, Description

Role = Literal["target", "child table", "quarantine table", "staging table"]


def role_of(found: Description) -> Role:
    """What a table in the lake is for. One that lakedrift did not write counts as a target."""
    source = found.properties.get(SOURCE_PROPERTY, "")
    if source.startswith(QUARANTINE_OF):
        return "quarantine table"
    if source.startswith("staging of "):
        return "staging table"
    is_child = source and any(field.name == INDEX for field in found.fields)
    return "child table" if is_child else "target"


def require_role(found: Description | None, place: str, role: Role) -> None:
    """No adoption gets round this, since both tables would go on using the place."""
    if not found or (actual := role_of(found)) == role:
        return
    if role == "target":
        raise TableError(taken(place, f"another table's {actual}"), Code.TARGET_TAKEN)
    other = found.properties.get(SOURCE_PROPERTY, "a table that lakedrift did not write")
    raise TableError(
        f"{place}, the place of its {role}, is taken by {other}. Nothing was written. Give this "
        "table another destination, or move that one away.",
        Code.TARGET_TAKEN,
    )


def taken(place: str, by: str) -> str:
    return (
        f"The target {place} is the place of {by}. Nothing was written. Give this table another "
        "destination."
    )


class Reserved:
    """The places that tables use beside their targets, or may need by their settings."""

    def __init__(
        self, states: Mapping[str, TableState], planned: Iterable[tuple[str, str, TableSettings]]
    ) -> None:
        """`planned` has each table's name, target and settings."""
        self._places: dict[str, str] = {}
        self._stems: dict[str, str] = {}
        for name, target, settings in planned:
            if any(settings.contract_of(part).discards for part in ("", *settings.children)):
                self._reserve(quarantine_name(Identity(target)), "quarantine table", name)
            for column in settings.json_columns:
                self._stems[f"{related_name(target, column).lower()}__"] = name
        for name, state in states.items():
            if state.load:
                self._reserve(state.load.target, "staging table", name)

    def _reserve(self, place: str, role: Role, table: str) -> None:
        self._places[place.lower()] = f"the {role} of {table}"

    def user_of(self, target: str) -> str | None:
        place = target.lower()
        parents = (name for stem, name in self._stems.items() if f"{place}__".startswith(stem))
        return self._places.get(place) or next((f"a child table of {n}" for n in parents), None)
