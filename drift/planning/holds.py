"""When a table waits for a person rather than do something large unasked."""

from collections.abc import Callable

from drift.errors import TableHeld
from drift.state.model import RELOAD_WINDOW

SMALL_TABLE, RELOADS_ALLOWED = 10_000, 3
_RELEASE = "Nothing was written. To go ahead, run drift approve or sync --reload for this table."


class ReloadHeld(TableHeld):
    """A hold that a reload, asked for or approved, releases."""


def against_reload(reason: str, *, rows: int, limit: int, earlier: int) -> str | None:
    if rows > limit:
        return (
            f"A reload is needed: {reason}. Its {rows:,} rows are more than "
            f"hold_above_rows ({limit:,}). {_RELEASE}"
        )
    if earlier >= RELOADS_ALLOWED:
        return (
            f"A reload is needed: {reason}. There have been {RELOADS_ALLOWED} in "
            f"{RELOAD_WINDOW.days} days; if the cause is routine, set read: full. {_RELEASE}"
        )
    return None


def check_removal(removed: int, count_stored: Callable[[], int]) -> None:
    if removed * 2 > SMALL_TABLE and SMALL_TABLE < (stored := count_stored()) < removed * 2:
        raise ReloadHeld(
            f"This would remove {removed:,} of the target's {stored:,} rows. {_RELEASE}"
        )
