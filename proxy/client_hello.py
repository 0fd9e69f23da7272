"""Reading a TLS client's hello without using it up."""

from __future__ import annotations

from typing import NamedTuple

from retape.proxy.connection import Connection
from retape.proxy.exchange import HEAD_LIMIT

HANDSHAKE = b"\x16\x03"
"""How a TLS connection begins."""


class Hello(NamedTuple):
    server_name: str | None
    protocols: tuple[str, ...]


async def read_hello(connection: Connection) -> Hello:
    """The ssl module shows neither the protocols that a client offers nor its SNI in time to dial first."""
    data = await connection.inbox.preview(lambda data: len(data) < HEAD_LIMIT and _handshake_message(data) is None)
    extensions = _extensions(_handshake_message(data) or b"")
    name = _vector(extensions.get(0, b""), 3, 2)[0].decode("ascii", "ignore").lower()
    listed, protocols, place = extensions.get(16, b""), [], 2
    while place < len(listed):
        protocol, place = _vector(listed, place, 1)
        protocols.append(protocol.decode("latin-1"))
    return Hello(name or None, tuple(protocols))


def _vector(data: bytes, place: int, width: int) -> tuple[bytes, int]:
    """The length-prefixed field at `place`, and where the next one starts."""
    end = place + width + int.from_bytes(data[place : place + width])
    return data[place + width : end], end


def _handshake_message(records: bytes) -> bytes | None:
    joined, place = b"", 0
    while place < len(records):
        fragment, place = _vector(records, place + 3, 2)
        joined += fragment
    message, end = _vector(joined, 1, 3)
    return message if end <= len(joined) else None


def _extensions(hello: bytes) -> dict[int, bytes]:
    place = 34  # past the version and the random bytes
    for width in (1, 2, 1):  # session id, cipher suites, compression methods
        _, place = _vector(hello, place, width)
    listed, place, extensions = _vector(hello, place, 2)[0], 0, {}
    while place < len(listed):
        number = int.from_bytes(listed[place : place + 2])
        extensions[number], place = _vector(listed, place + 2, 2)
    return extensions
