"""When a table waits for a person rather than do something large unasked."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from drift.errors import TableHeld

SMALL_TABLE = 10_000
RELOADS_ALLOWED, RELOAD_WINDOW = 3, timedelta(days=7)
_RELEASE = "Nothing was written. To go ahead, run drift approve or sync --reload for this table."


class ReloadHeld(TableHeld):
    """A hold that a reload, asked for or approved, releases."""


def recent(reloads: Sequence[datetime]) -> tuple[datetime, ...]:
    return tuple(each for each in reloads if datetime.now(UTC) - each < RELOAD_WINDOW)


def check_reload(reason: str, *, rows: int, limit: int, earlier: Sequence[datetime]) -> None:
    if rows > limit:
        raise ReloadHeld(
            f"A reload is needed: {reason}. Its {rows:,} rows are more than "
            f"hold_above_rows ({limit:,}). {_RELEASE}"
        )
    if len(recent(earlier)) >= RELOADS_ALLOWED:
        raise ReloadHeld(
            f"A reload is needed: {reason}. There have been {RELOADS_ALLOWED} in "
            f"{RELOAD_WINDOW.days} days; if the cause is routine, set read: full. {_RELEASE}"
        )


def check_removal(removed: int, count_stored: Callable[[], int]) -> None:
    if removed * 2 > SMALL_TABLE and SMALL_TABLE < (stored := count_stored()) < removed * 2:
        raise ReloadHeld(
            f"This would remove {removed:,} of the target's {stored:,} rows. {_RELEASE}"
        )
