"""What clients send: the login, and procedure calls with their parameters."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

from drift.sandbox.errors import unsupported
from drift.sandbox.tds.columns import BIT_CODE, NULLABLE
from drift.sandbox.tds.packets import Reader
from drift.sandbox.values.convert import decode
from drift.sandbox.values.temporal import DAY, EPOCH, MINUTE, SECOND
from drift.sandbox.values.types import BASES, EXACT, LEGACY_LOBS, MAX, SCALED, SIZED, Type, make

_PROCEDURES = {10: "sp_executesql", 11: "sp_prepare", 12: "sp_execute", 13: "sp_prepexec"}
_PROCEDURES[15] = "sp_unprepare"
_BY_CODE = {base.id: name for name, base in BASES.items()}
_BY_CODE_AND_SIZE = {
    (BIT_CODE if name == "bit" else NULLABLE[base.family], base.size): name
    for name, base in BASES.items()
    if base.family in NULLABLE and name not in (*SCALED, "date")
}


@dataclass(frozen=True)
class Login:
    version: int
    packet_size: int
    user: str
    password: str
    application: str
    database: str


def read_login(data: bytes) -> Login:
    def field(at: int) -> bytes:
        offset, letters = Reader(data, at).unpack("<HH")
        return Reader(data, offset).raw(2 * letters)

    password = bytes((b ^ 0xA5) >> 4 | (b ^ 0xA5) << 4 & 0xFF for b in field(44))
    texts = (
        raw.decode("utf-16-le", "replace") for raw in (field(40), password, field(48), field(68))
    )
    version, packet_size = Reader(data, 4).unpack("<II")
    return Login(version, packet_size, *texts)


def after_headers(data: bytes) -> Reader:
    return Reader(data, Reader(data).number(4))


def _chunks(reader: Reader) -> bytes | None:
    if reader.number(8) == 2**64 - 1:
        return None
    return b"".join(iter(lambda: reader.raw(reader.number(4)), b""))


def _temporal(raw: bytes, of: Type) -> Any:
    if of.name == "datetime":
        days, ticks = struct.unpack("<iI", raw)
        return EPOCH + days * DAY + (ticks * SECOND + 150) // 300
    if of.name == "smalldatetime":
        days, minutes = struct.unpack("<HH", raw)
        return EPOCH + days * DAY + minutes * MINUTE
    size = 0 if of.name == "date" else 3 + (of.scale > 2) + (of.scale > 4)
    ticks = int.from_bytes(raw[:size], "little") * 10 ** (7 - of.scale)
    ticks += int.from_bytes(raw[size : size + 3], "little") * DAY
    return (ticks, struct.unpack("<h", raw[-2:])[0]) if of.name == "datetimeoffset" else ticks


def _value(raw: bytes, of: Type) -> Any:
    match of.family:
        case "integer":
            return int.from_bytes(raw, "little", signed=len(raw) > 1)
        case "float":
            return struct.unpack("<f" if len(raw) == 4 else "<d", raw)[0]
        case "money":
            return EXACT.scaleb(int.from_bytes(raw[4:] + raw[:4], "little", signed=True), -4)
        case "decimal":
            amount = int.from_bytes(raw[1:], "little")
            return EXACT.scaleb(Decimal(amount if raw[0] else -amount), -of.scale)
        case "temporal":
            return _temporal(raw, of)
        case "guid":
            return str(UUID(bytes_le=raw)).upper()
        case "text":
            return decode(raw, of)
    return raw


def _parameter(reader: Reader, collation: str) -> tuple[Type, Any]:
    code = reader.number()
    name = _BY_CODE.get(code, "")
    raw: bytes | None
    if name in SIZED or name in LEGACY_LOBS:
        width, family = 2 if name in SIZED else 4, BASES[name].family
        chunked = reader.number(width) == 0xFFFF and name in SIZED
        reader.raw(5 if family == "text" else 0)
        kind = "varbinary" if family == "binary" else "nvarchar" if name[0] == "n" else "varchar"
        of = make(kind, MAX, collate=collation)
        if chunked:
            raw = _chunks(reader)
        else:
            size = reader.number(width)
            raw = None if size == 256**width - 1 else reader.raw(size)
    else:
        if name in ("decimal", "numeric"):
            of = make(name, *reader.unpack("xBB"))
        elif name in (*SCALED, "date"):
            of = make(name, *reader.raw(name != "date"))
        elif known := _BY_CODE_AND_SIZE.get((code, reader.number())):
            of = make(known)
        else:
            raise unsupported(f"parameters of the wire type {code:#x}")
        raw = reader.raw(reader.number()) or None
    return of, None if raw is None else _value(raw, of)


def read_calls(
    data: bytes, collation: str
) -> Iterator[tuple[str, list[tuple[str | None, Type, Any]]]]:
    reader = after_headers(data)
    while reader.more():
        letters = reader.number(2)
        if letters == 0xFFFF:
            number = reader.number(2)
            if number not in _PROCEDURES:
                raise unsupported("server-side cursors")
            name = _PROCEDURES[number]
        else:
            name = reader.text(letters)
        reader.raw(2)
        args = []
        while reader.more() and (letters := reader.number()) != 0xFF:
            label = reader.text(letters).lstrip("@").lower()
            reader.raw(1)
            args.append((label or None, *_parameter(reader, collation)))
        yield name, args
