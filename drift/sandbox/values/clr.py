"""What ToString gives for points, and for hierarchyids whose numbers are 0 to 15."""

import re
import struct

from drift.sandbox.errors import unsupported

_LEVEL = r"(01..|100..|101...)1"
_SINGLE_POINT = 0x08


def as_text(raw: bytes, name: str) -> str:
    if name == "hierarchyid":
        bits = "".join(f"{byte:08b}" for byte in raw)
        if not re.fullmatch(f"(?:{_LEVEL})*0*", bits):
            raise unsupported("this hierarchyid as text")
        # The prefix tells the width of the number, and the first one of its range.
        numbers = (
            int(each[2:], 2) if each[0] == "0" else int(each[3:], 2) + (4, 8)[int(each[2])]
            for each in re.findall(_LEVEL, bits)
        )
        return "/" + "".join(f"{number}/" for number in numbers)
    if len(raw) != 22 or not raw[5] & _SINGLE_POINT:
        raise unsupported(f"a {name} that is no point as text")
    first, second = struct.unpack("<dd", raw[6:])
    x, y = (second, first) if name == "geography" else (first, second)  # Latitude is stored first.
    return f"POINT ({x:.15g} {y:.15g})"
