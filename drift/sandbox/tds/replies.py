"""The tokens that the server answers with."""

import struct
from collections.abc import Mapping

from drift.sandbox.engine.scope import Field
from drift.sandbox.engine.system_functions import VERSION
from drift.sandbox.errors import SqlError
from drift.sandbox.tds.columns import Encoder, describe
from drift.sandbox.tds.packets import counted

DONE, DONE_PROCEDURE, DONE_IN_PROCEDURE = 0xFD, 0xFE, 0xFF
MORE, FAILED, COUNTED, CANCELLED = 0x01, 0x02, 0x10, 0x20
ROW = b"\xd1"
RETURNED = b"\x79\0\0\0\0"
_COMMANDS = {"": 0, "SELECT": 0xC1, "INSERT": 0xC3, "DELETE": 0xC4, "UPDATE": 0xC5, "EXEC": 0xE0}
_SEVERITIES = {229: 14, 230: 14, 1205: 13, 2601: 14, 2627: 14, 4060: 11, 18456: 14, 102: 15}
_NO_ENCRYPTION, _ENCRYPTION_REQUIRED = b"\2", b"\3"


def _token(kind: int, body: bytes) -> bytes:
    return struct.pack("<BH", kind, len(body)) + body


def prelogin(*, has_tls: bool) -> bytes:
    encryption = _ENCRYPTION_REQUIRED if has_tls else _NO_ENCRYPTION
    options = [struct.pack(">BBHH", *VERSION, 0), encryption, b"\0", b"", b"\0"]
    table, offset = b"", 5 * len(options) + 1
    for number, option in enumerate(options):
        table += struct.pack(">BHH", number, offset, len(option))
        offset += len(option)
    return table + b"\xff" + b"".join(options)


def logged_in(version: int) -> bytes:
    server = counted("Microsoft SQL Server") + struct.pack(">BBH", *VERSION)
    return _token(0xAD, struct.pack(">BI", 1, min(version, 0x74000004)) + server)


def changed(kind: int, new: str | bytes, old: str | bytes = b"") -> bytes:
    values = (counted(v) if isinstance(v, str) else bytes([len(v)]) + v for v in (new, old))
    return _token(0xE3, bytes([kind]) + b"".join(values))


def error(cause: SqlError, translations: Mapping[int, str]) -> bytes:
    head = struct.pack("<IBB", cause.number, 1, _SEVERITIES.get(cause.number, 16))
    place = counted("sandbox") + counted("") + struct.pack("<I", 1)
    return _token(0xAA, head + counted(cause.translated(translations)[:2047], 2) + place)


def done(kind: int, status: int = 0, verb: str = "", count: int | None = None) -> bytes:
    status |= 0 if count is None else COUNTED
    return struct.pack("<BHHQ", kind, status, _COMMANDS[verb], count or 0)


def handle(number: int) -> bytes:
    """The output parameter of sp_prepare and sp_prepexec."""
    return struct.pack("<BHBBIHBBBi", 0xAC, 0, 0, 1, 0, 0, 0x26, 4, 4, number)


def metadata(fields: list[Field], database: str) -> tuple[bytes, list[Encoder]]:
    token, encoders = struct.pack("<BH", 0x81, len(fields)), []
    for field in fields:
        info, encode = describe(field.type, database)
        # Only its user type tells a rowversion from a binary(8).
        user_type = 80 if field.type.name == "timestamp" else field.type.alias_id
        token += struct.pack("<IH", user_type, field.nullable) + info + counted(field.name or "")
        encoders.append(encode)
    return token, encoders
