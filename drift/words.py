"""Times, counts and names as people say them."""

import re
from datetime import datetime, timedelta


def span(time: timedelta) -> str:
    """The two largest units, rounded down, so that a deadline is never overstated."""
    days, seconds = divmod(max(0, int(time.total_seconds())), 86400)
    parts = ((days, "d"), (seconds // 3600, "h"), (0 if days else seconds % 3600 // 60, "min"))
    return " ".join(f"{count} {unit}" for count, unit in parts if count) or "under 1 min"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """A name cannot move the cursor or colour a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
