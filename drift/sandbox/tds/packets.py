"""TDS packets on a socket, and the fields inside a message."""

import socket
import ssl
import struct
from contextlib import suppress
from typing import Any

BATCH, RPC, REPLY, ATTENTION, TRANSACTION, LOGIN, PRELOGIN = 1, 3, 4, 6, 14, 16, 18
_HEADER = struct.Struct(">BBHHBB")
_LAST, _IGNORE = 1, 2


class ProtocolError(Exception):
    """The client sent something that is not TDS."""


def wide(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")


def counted(text: str, size: int = 1) -> bytes:
    raw = wide(text)
    return (len(raw) // 2).to_bytes(size, "little") + raw


class Reader:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    def more(self) -> bool:
        return self.position < len(self.data)

    def raw(self, size: int) -> bytes:
        self.position += size
        if self.position > len(self.data):
            raise ProtocolError("The message ends too early.")
        return self.data[self.position - size : self.position]

    def number(self, size: int = 1) -> int:
        return int.from_bytes(self.raw(size), "little")

    def unpack(self, shape: str) -> tuple[Any, ...]:
        return struct.unpack(shape, self.raw(struct.calcsize(shape)))

    def text(self, letters: int) -> str:
        return self.raw(2 * letters).decode("utf-16-le", "surrogatepass")


class Channel:
    def __init__(self, connection: socket.socket, session_id: int) -> None:
        self.socket, self.session_id, self.packet_size = connection, session_id, 4096
        self._pending = bytearray()
        self._sent = 0
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()

    def secure(self, context: ssl.SSLContext) -> None:
        """The handshake travels inside PRELOGIN packets. After it, packets travel inside TLS."""
        tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        while not self._tls:
            self._incoming.write(self.receive()[1])
            is_done = False
            with suppress(ssl.SSLWantReadError):
                tls.do_handshake()
                is_done = True
            if reply := self._outgoing.read():
                header = _HEADER.pack(PRELOGIN, _LAST, len(reply) + _HEADER.size, 0, 0, 0)
                self.socket.sendall(header + reply)
            self._tls = tls if is_done else None

    def _read(self, size: int) -> bytes:
        while self._tls:
            with suppress(ssl.SSLWantReadError):
                return self._tls.read(size)
            if not (more := self.socket.recv(1 << 16)):
                return b""
            self._incoming.write(more)
        return self.socket.recv(size)

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._read(size - len(data))):
                raise ConnectionResetError
            data += more
        return data

    def receive(self) -> tuple[int, bytes]:
        parts = []
        while True:
            kind, status, size, *_ = _HEADER.unpack(self._exactly(_HEADER.size))
            if size < _HEADER.size or kind not in (
                BATCH,
                RPC,
                ATTENTION,
                TRANSACTION,
                LOGIN,
                PRELOGIN,
            ):
                raise ProtocolError(f"Unknown packet type {kind}.")
            parts.append(self._exactly(size - _HEADER.size))
            if status & _LAST:
                # A request that the client took back is answered like an empty batch.
                return (BATCH, b"\4\0\0\0") if status & _IGNORE else (kind, b"".join(parts))

    def peek(self) -> bytes | None:
        """The next byte from the client: None if it is silent, and empty if it has gone."""
        try:
            return self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def write(self, data: bytes) -> None:
        self._pending += data
        room = self.packet_size - _HEADER.size
        while len(self._pending) > room:
            self._send(room, 0)

    def flush(self, *, last: bool = True) -> None:
        if last or self._pending:
            self._send(len(self._pending), _LAST if last else 0)

    def _send(self, size: int, status: int) -> None:
        self._sent += 1
        header = _HEADER.pack(REPLY, status, size + 8, self.session_id, self._sent % 256, 0)
        packet = header + self._pending[:size]
        if self._tls:
            self._tls.write(packet)
            packet = self._outgoing.read()
        self.socket.sendall(packet)
        del self._pending[:size]
        self._sent = 0 if status else self._sent
