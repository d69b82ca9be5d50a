"""Whose a target is. Its properties say so, since another job has another control table."""

from drift.state.model import TableState
from drift.target.protocol import OWNER_PROPERTY, SOURCE_PROPERTY, Description


def other_owner(found: Description, state: TableState, table: str) -> str | None:
    """Who else writes the target, in words. None if it is this table's, or nobody's."""
    source, owner = found.properties.get(SOURCE_PROPERTY), found.properties.get(OWNER_PROPERTY)
    if source and source.lower() != table.lower():
        return source
    if state.owner and owner and owner != state.owner:
        return "a job with another control table"
    return None


def is_unclaimed(found: Description, state: TableState) -> bool:
    """Whether an empty target that the control table does not know is free to be filled."""
    return found.properties.get(OWNER_PROPERTY) in (None, state.owner)
