"""SQL Server's types as plain Python: values, literals, and what ALTER COLUMN makes of them."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal

TEXT = "varchar(40)"
VALUES = {
    "bit": [False, True],
    "int": [0, 1, 7, -12, 2**31 - 1],
    "bigint": [1, 7, 2**31, -(2**62)],
    "decimal(9,2)": [Decimal("1.00"), Decimal("12.50"), Decimal("-0.07")],
    "decimal(12,4)": [Decimal("7.0000"), Decimal("1.2350"), Decimal("99999999.9999")],
    "date": [date(2024, 3, 10), date(1582, 10, 10)],
    "datetime2(0)": [datetime(2024, 3, 10), datetime(2024, 3, 10, 2, 30)],
    TEXT: ["7", "007", "12.50", "A7", "it's", "2024-03-10"],
}
_INTEGERS = {"int": 2**31, "bigint": 2**63}
_DECIMALS = {"decimal(9,2)": (7, "0.01"), "decimal(12,4)": (8, "0.0001")}
_MOMENTS = ("date", "datetime2(0)")


@dataclass(frozen=True)
class Column:
    id: int
    name: str
    type: str


def literal(value):
    if value is None:
        return "NULL"
    if isinstance(value, str | date):
        return "'" + str(value).replace("'", "''") + "'"
    return str(int(value) if isinstance(value, bool) else value)


def can_alter(old, new):
    return old != new and (TEXT in (old, new) or (old in _MOMENTS) == (new in _MOMENTS))


def altered(value, type_):
    """Raises ValueError where SQL Server would refuse, or the model does not know its answer."""
    if value is None:
        return None
    if type_ == TEXT:
        return str(int(value) if isinstance(value, bool) else value)
    if type_ in _MOMENTS:
        moment = _moment(value)
        return moment.date() if type_ == "date" else moment
    if isinstance(value, str) and not re.fullmatch(
        r"-?\d+(\.\d+)?" if type_ in _DECIMALS else r"-?\d+", value
    ):
        raise ValueError(value)
    if isinstance(value, date):
        raise ValueError(value)
    number = Decimal(value)
    if type_ == "bit":
        return number != 0
    if type_ in _INTEGERS:
        if abs(number) >= _INTEGERS[type_]:
            raise ValueError(value)
        return int(number)
    digits, unit = _DECIMALS[type_]
    if abs(number := number.quantize(Decimal(unit), ROUND_HALF_UP)) >= 10**digits:
        raise ValueError(value)
    return number


def is_same(source, lake, *, may_respell):
    """Whether the lake, in whatever type it keeps, has the source's value."""
    if source is None or lake is None or (isinstance(source, str) and isinstance(lake, str)):
        return source == lake
    if isinstance(source, str) and not may_respell:
        return source == altered(lake, TEXT)
    try:
        if isinstance(source, date) or isinstance(lake, date):
            return _moment(source) == _moment(lake)
        return Decimal(source) == Decimal(lake)
    except (ValueError, ArithmeticError):
        return False


def _moment(value):
    if isinstance(value, str) and re.match(r"\d{4}-", value):
        return datetime.fromisoformat(value)
    if not isinstance(value, date):
        raise ValueError(value)
    return value if isinstance(value, datetime) else datetime.combine(value, time())
