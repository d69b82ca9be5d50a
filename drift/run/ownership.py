"""Whose a target is. Its properties say so, since another job has another control table."""

from drift.state.model import TableState
from drift.target.protocol import SOURCE_PROPERTY, WRITER_PROPERTY, Description, Target


def other_owner(found: Description, state: TableState, table: str) -> str | None:
    """Who else writes the target, in words. None if it is this table's, or nobody's."""
    source, owner = found.properties.get(SOURCE_PROPERTY), found.properties.get(WRITER_PROPERTY)
    if source and source.lower() != table.lower():
        return source
    if state.owner and owner and owner != state.owner:
        return "a job with another control table"
    return None


def is_free(found: Description, state: TableState, target: Target) -> bool:
    """Whether a target that the control table does not know may be filled without asking."""
    return found.properties.get(WRITER_PROPERTY) in (None, state.owner) and target.read().isEmpty()
