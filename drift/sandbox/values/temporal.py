"""Dates and times as ticks of 100 ns: parsing, rounding and formatting."""

import re
from datetime import date, datetime, timedelta
from typing import Any

from drift.sandbox.errors import SqlError, unsupported
from drift.sandbox.values.types import Type

SECOND = 10_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
END = date.max.toordinal() * DAY
OLD_TYPES = ("datetime", "smalldatetime")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DATE_STYLES = {
    1: "{1}/{2}/{3}",
    2: "{3}.{1}.{2}",
    3: "{2}/{1}/{3}",
    23: "{0}-{1}-{2}",
    112: "{0}{1}{2}",
}
_TEXT = re.compile(
    r"(?:(?P<y>\d{4})[-/](?P<m>\d\d?)[-/](?P<d>\d\d?)|(?P<y2>\d{4})(?P<m2>\d\d)(?P<d2>\d\d)"
    r"|(?:(?P<m3>\d\d?)/|(?P<name>[A-Z][a-z]{2}) +)(?P<d3>\d\d?)[/ ](?P<y3>\d{4}))?"
    r"(?:(?:^|T| +)(?P<h>\d\d?):(?P<n>\d\d?)(?::(?P<s>\d\d?)(?:\.(?P<f>\d{1,9}))?)?"
    r" ?(?P<half>[AP]M)?)? ?(?:Z|(?P<sign>[-+])(?P<oh>\d\d?):(?P<om>\d\d))?"
)


def ticks_of(day: date) -> int:
    if isinstance(day, datetime):
        return (day - datetime.min) // timedelta(microseconds=1) * 10
    return (day.toordinal() - 1) * DAY


def day_of(ticks: int) -> date:
    return date.fromordinal(ticks // DAY + 1)


EPOCH = ticks_of(date(1900, 1, 1))
_RANGES = {
    "datetime": (ticks_of(date(1753, 1, 1)), END),
    "smalldatetime": (EPOCH, EPOCH + 65536 * DAY),
}


def split(value: Any, of: Type) -> tuple[int, int]:
    """The wall-clock ticks and the offset in minutes."""
    if of.name == "datetimeoffset":
        return value[0] + value[1] * MINUTE, value[1]
    return (EPOCH + value if of.name == "time" else value), 0


def fit(ticks: int, offset: int, to: Type, source: str) -> Any:
    """Round wall-clock ticks to what the type stores."""
    if to.name == "date":
        ticks -= ticks % DAY
    elif to.name in OLD_TYPES:
        ticks = ((ticks * 300 + SECOND // 2) // SECOND * SECOND + 150) // 300
        if to.name == "smalldatetime":
            ticks = (ticks + MINUTE // 2) // MINUTE * MINUTE
    else:
        step, end = 10 ** (7 - to.scale), END
        if to.name == "time":
            ticks, end = ticks % DAY, DAY
        if ticks < end:
            ticks = min((ticks + step // 2) // step * step, end - step)
    low, high = _RANGES.get(to.name, (0, END))
    if to.name == "datetimeoffset" and low <= ticks < high:
        ticks -= offset * MINUTE
    if not low <= ticks < high:
        raise SqlError(242, source, to.name)
    return (ticks, offset) if to.name == "datetimeoffset" else ticks


def parse(text: str, to: Type, source: str) -> Any:
    failure = 295 if to.name == "smalldatetime" else 241
    found = _TEXT.fullmatch(text.strip(" "))
    old = to.name in OLD_TYPES
    if not found or (old and (found["sign"] or len(found["f"] or "") > 3)):
        raise SqlError(failure)
    hour, minute, second, hours, minutes = (int(found[p] or 0) for p in ("h", "n", "s", "oh", "om"))
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"] == "PM")
    offset = (hours * 60 + minutes) * (-1 if found["sign"] == "-" else 1)
    try:
        year, month, day = (int(found[p] or found[p + "2"] or found[p + "3"] or 1) for p in "ymd")
        if found["name"]:
            month = _MONTHS.index(found["name"]) + 1
        dated = found["y"] or found["y2"] or found["y3"]
        moment = datetime(year if dated else 1900, month, day, hour, minute, second)
    except ValueError:
        raise (SqlError(242, source, to.name) if old else SqlError(failure)) from None
    if abs(offset) > 14 * 60:
        raise SqlError(failure)
    fraction = min((int((found["f"] or "").ljust(9, "0")) + 50) // 100, SECOND - 1)
    return fit(ticks_of(moment) + fraction, offset, to, source)


def render(value: Any, of: Type, style: int | None) -> str:
    ticks, offset = split(value, of)
    if style is None:
        style = 0 if of.name in OLD_TYPES else 121
    if style == 127:
        ticks -= offset * MINUTE
    day, (seconds, fraction) = day_of(ticks), divmod(ticks % DAY, SECOND)
    hour, minute = seconds // 3600, seconds // 60 % 60
    dated, clock = day.isoformat(), f"{hour:02}:{minute:02}:{seconds % 60:02}"
    if style in _DATE_STYLES and of.name != "time":
        return _DATE_STYLES[style].format(*dated.split("-"), dated[2:4])
    if style in (0, 100):
        dated = f"{_MONTHS[day.month - 1]} {day.day:2} {day.year:04}"
        clock = f"{(hour - 1) % 12 + 1:2}:{minute:02}{'AM' if hour < 12 else 'PM'}"
    elif style in (21, 25, 121, 126, 127):
        digits = f"{fraction:07}"[: of.scale]
        if of.name in OLD_TYPES:
            digits = f"{(fraction + 5000) // 10000:03}"
        if digits and (fraction or style < 126):
            clock += "." + digits
    elif style not in (20, 120):
        raise unsupported(f"style {style} for {of.name}")
    if of.name in ("date", "time"):
        return dated if of.name == "date" else clock.lstrip()
    if of.name != "datetimeoffset":
        return f"{dated}{'T' if style >= 126 else ' '}{clock}"
    zone = f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}"
    if style >= 126:
        return f"{dated}T{clock}{'Z' if style == 127 else zone}"
    return f"{dated} {clock} {zone}"
