"""Lake types, written as Spark writes them (`int`, `decimal(9,2)`), and the verdict on a pair."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

INTEGER_DIGITS = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 19}
FLOATS = ("float", "double")
_HELD_BY = {
    "float": ("tinyint", "smallint"),
    "double": ("tinyint", "smallint", "int", "float"),
    "timestamp_ntz": ("date",),
}
_DECIMAL = re.compile(r"decimal\((\d+),(\d+)\)")


class Verdict(Enum):
    SAME = "same"
    SAFE = "safe"
    VALUES_DECIDE = "values decide"
    INCOMPATIBLE = "incompatible"


def decimal_parts(type_: str) -> tuple[int, int] | None:
    """Precision and scale, or None for a type that is no decimal."""
    found = _DECIMAL.fullmatch(type_)
    return (int(found[1]), int(found[2])) if found else None


def is_exact_number(type_: str) -> bool:
    return type_ in INTEGER_DIGITS or decimal_parts(type_) is not None


def family(type_: str) -> str:
    if is_exact_number(type_) or type_ in FLOATS:
        return "number"
    # A zoned timestamp stays apart: joining it to the others would take a guess at the zone.
    return "wall clock" if type_ in ("date", "timestamp_ntz") else type_


def holds(outer: str, inner: str) -> bool:
    """Whether every value of `inner` is also a value of `outer`."""
    if outer in (inner, "string") or inner == "void" or inner in _HELD_BY.get(outer, ()):
        return True
    if inner == "boolean":
        return outer in FLOATS or holds(outer, "decimal(1,0)")
    if not (is_exact_number(outer) and is_exact_number(inner)):
        return False
    if outer in INTEGER_DIGITS and inner in INTEGER_DIGITS:
        return INTEGER_DIGITS[outer] >= INTEGER_DIGITS[inner]
    # An int needs room for ten digits, but offers room for every number of nine only.
    room, room_scale = decimal_parts(outer) or (INTEGER_DIGITS[outer] - 1, 0)
    need, need_scale = decimal_parts(inner) or (INTEGER_DIGITS[inner], 0)
    return room_scale >= need_scale and room - room_scale >= need - need_scale


def judge(*, stored: str, incoming: str) -> Verdict:
    if stored == incoming:
        return Verdict.SAME
    if holds(stored, incoming):
        return Verdict.SAFE
    return Verdict.VALUES_DECIDE if family(stored) == family(incoming) else Verdict.INCOMPATIBLE


def is_plain(type_: str) -> bool:
    """Whether a value of the type holds no others."""
    return "<" not in type_ and type_ != "variant"


def spelled(type_: Any, names: Mapping[str, str]) -> str:
    """A type of a format's JSON schema. `names` are those that Spark writes otherwise."""
    match type_:
        case {"elementType": item} | {"element": item}:
            return f"array<{spelled(item, names)}>"
        case {"keyType": key, "valueType": value} | {"key": key, "value": value}:
            return f"map<{spelled(key, names)},{spelled(value, names)}>"
        case {"sqlType": inner}:
            return spelled(inner, names)
        case {"fields": fields}:
            members = (f"{each['name']}:{spelled(each['type'], names)}" for each in fields)
            return f"struct<{','.join(members)}>"
        case _:
            return names.get(type_, str(type_).replace(" ", ""))
