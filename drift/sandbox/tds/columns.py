"""Each type on the wire: its description, and its values."""

import struct
from collections.abc import Callable
from typing import Any
from uuid import UUID

from drift.sandbox.tds.packets import counted, wide
from drift.sandbox.values.collations import collation
from drift.sandbox.values.convert import same
from drift.sandbox.values.temporal import DAY, EPOCH, MINUTE, SECOND
from drift.sandbox.values.types import BASES, EXACT, INT, LEGACY_LOBS, MAX, SCALED, Type

Encoder = Callable[[Any], bytes]

# The nullable forms of the fixed-length types.
NULLABLE = {"integer": 0x26, "float": 0x6D, "money": 0x6E, "temporal": 0x6F, "guid": 0x24}
BIT_CODE = 0x68
_PACKED = {"bit": "B", "tinyint": "B", "smallint": "h", "int": "i", "bigint": "q"}
_PACKED |= {"real": "f", "float": "d"}
_ASSEMBLY = (
    "Microsoft.SqlServer.Types.{}, Microsoft.SqlServer.Types, Version=11.0.0.0, "
    "Culture=neutral, PublicKeyToken=89845dcd8080cc91"
)
_CLASSES = {"hierarchyid": "SqlHierarchyId", "geometry": "SqlGeometry", "geography": "SqlGeography"}


def _money(value: Any) -> bytes:
    amount = int(EXACT.scaleb(value, 4))
    return struct.pack("<iI", amount >> 32, amount & 0xFFFFFFFF)


def _temporal(of: Type) -> Encoder:
    step, size = 10 ** (7 - of.scale), 3 + (of.scale > 2) + (of.scale > 4)

    def day(ticks: int) -> bytes:
        return (ticks // DAY).to_bytes(3, "little")

    def clock(ticks: int) -> bytes:
        return int(ticks % DAY // step).to_bytes(size, "little")

    encoders: dict[str, Encoder] = {
        "date": day,
        "time": clock,
        "datetime2": lambda t: clock(t) + day(t),
        "datetimeoffset": lambda v: clock(v[0]) + day(v[0]) + struct.pack("<h", v[1]),
        "smalldatetime": lambda t: struct.pack("<HH", (t - EPOCH) // DAY, t % DAY // MINUTE),
        "datetime": lambda t: struct.pack(
            "<iI", (t - EPOCH) // DAY, (t % DAY * 300 + SECOND // 2) // SECOND
        ),
    }
    return encoders[of.name]


def _variant(variant: tuple[Type, Any]) -> bytes:
    (of, value), facts = variant, b""
    if of.family == "decimal":
        facts = bytes([of.precision, of.scale])
    elif of.name in SCALED:
        facts = bytes([of.scale])
    elif of.family in ("text", "binary"):
        facts = _collation(of) + struct.pack("<H", of.max_length)
    return bytes([BASES[of.name].id, len(facts)]) + facts + _payload(of)(value)


def _payload(of: Type) -> Encoder:
    """A value's bytes, without their length."""
    if of.name in _PACKED:
        return struct.Struct("<" + _PACKED[of.name]).pack
    if of.unicode:
        return wide
    match of.family:
        case "text":
            codec = of.codec
            return lambda text: text.encode(codec, "replace")
        case "decimal":
            size, scale = of.max_length - 1, of.scale
            return lambda v: (
                bytes([v >= 0]) + abs(int(EXACT.scaleb(v, scale))).to_bytes(size, "little")
            )
        case "money":
            return _money if of.name == "money" else lambda value: _money(value)[4:]
        case "temporal":
            return _temporal(of)
        case "guid":
            return lambda text: UUID(text).bytes_le
        case "variant":
            return _variant
    return same


def _collation(of: Type) -> bytes:
    return collation(of.collation).wire if of.collation else b""


def _chunked(raw: bytes) -> bytes:
    chunk = struct.pack("<I", len(raw)) + raw if raw else b""
    return struct.pack("<Q", len(raw)) + chunk + b"\0\0\0\0"


def describe(of: Type, database: str) -> tuple[bytes, Encoder]:
    """The column's TYPE_INFO, and the encoder of its values, NULL included."""
    of = INT if of.name == "null" else of
    code, payload = bytes([BASES["binary" if of.name == "timestamp" else of.name].id]), _payload(of)

    def prefixed(size: int, null: bytes, lead: bytes = b"") -> Encoder:
        def encode(value: Any) -> bytes:
            if value is None:
                return null
            raw = payload(value)
            return lead + len(raw).to_bytes(size, "little") + raw

        return encode

    def chunked(value: Any) -> bytes:
        return b"\xff" * 8 if value is None else _chunked(payload(value))

    if of.name in LEGACY_LOBS:
        info = code + struct.pack("<I", 0x7FFFFFFF - of.unicode) + _collation(of)
        # Then the table's name, in one part; each value has a text pointer and a timestamp.
        return info + b"\1" + counted("t", 2), prefixed(4, b"\0", b"\x10" + b"\1" * 24)
    if of.family == "xml":
        return code + b"\0", chunked
    if of.family == "clr":
        names = counted(database) + counted("sys") + counted(of.name)
        assembly = counted(_ASSEMBLY.format(_CLASSES[of.name]), 2)
        return code + struct.pack("<h", of.max_length) + names + assembly, chunked
    if of.family == "variant":
        return code + struct.pack("<I", 8009), prefixed(4, b"\0\0\0\0")
    if of.family in ("text", "binary"):
        info = code + struct.pack("<h", of.max_length) + _collation(of)
        return info, chunked if of.length == MAX else prefixed(2, b"\xff\xff")
    if of.family == "decimal":
        code += bytes([17, of.precision, of.scale])
    elif of.name in SCALED:
        code += bytes([of.scale])
    elif of.name != "date":
        code = bytes([BIT_CODE if of.name == "bit" else NULLABLE[of.family], of.max_length])
    return code, prefixed(1, b"\0")
