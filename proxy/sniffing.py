"""Telling from a connection's first bytes what it speaks, without using them up."""

from __future__ import annotations

import asyncio
import contextlib
import re
from enum import Enum, auto
from typing import NamedTuple

from retape.proxy.connection import Connection
from retape.proxy.limits import HEAD_LIMIT

_PATIENCE = 1.0
"""How long to wait for the rest of what may be the start of a request line or a TLS hello."""

_REQUEST_LINE = re.compile(rb"[\r\n]*[\w!#$%&'*+.^`|~-]+ +\S+ +HTTP/1\.\d\r?\n")
_REQUEST_START = re.compile(rb"[A-Z][A-Z_-]*( [^\r\n]*\r?)?")
_HANDSHAKE = b"\x16\x03"


class Spoken(Enum):
    TLS = auto()
    HTTP1 = auto()
    HTTP2 = auto()
    OTHER = auto()


class Hello(NamedTuple):
    server_name: str | None
    protocols: tuple[str, ...]


async def sniff(link: Connection) -> Spoken:
    """For a link that has something in its inbox."""
    data = await link.inbox.read()
    while data == _HANDSHAKE[:1] or (_REQUEST_START.fullmatch(data) and len(data) <= HEAD_LIMIT):
        if not (more := await _more(link)):
            break
        data += more
    link.inbox.put_back(data)
    if data.startswith(_HANDSHAKE):
        return Spoken.TLS
    if data.startswith(b"PRI * HTTP/2.0"):
        return Spoken.HTTP2
    if _REQUEST_LINE.match(data) or (len(data) > HEAD_LIMIT and _REQUEST_START.fullmatch(data[:HEAD_LIMIT])):
        return Spoken.HTTP1
    return Spoken.OTHER


async def read_hello(link: Connection) -> Hello:
    """The ssl module shows neither the protocols that a client offers nor its SNI in time to dial first."""
    data = await link.inbox.read()
    while (message := _handshake_message(data)) is None and len(data) < HEAD_LIMIT and (more := await _more(link)):
        data += more
    link.inbox.put_back(data)
    extensions = _extensions(message or b"")
    name = _vector(extensions.get(0, b""), 3, 2)[0].decode("ascii", "ignore").lower()
    listed, protocols, place = extensions.get(16, b""), [], 2
    while place < len(listed):
        protocol, place = _vector(listed, place, 1)
        protocols.append(protocol.decode("latin-1"))
    return Hello(name or None, tuple(protocols))


async def _more(link: Connection) -> bytes:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            return await link.inbox.read()
    return b""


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
