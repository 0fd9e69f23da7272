"""The protocols that a connection can speak. Each is a row here, and a module or package of the same name.

The module has `async def serve(connection, port)`, which makes an `Exchange` of each request and runs it with
`port.handle`. It is imported when a connection first needs it. WebSocket and gRPC travel inside HTTP, so have no row.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from retape.proxy.client_hello import HANDSHAKE
from retape.proxy.connection import Connection
from retape.proxy.exchange import HEAD_LIMIT, Serve
from retape.proxy.route import Route

type Vouch = Callable[[str], Awaitable[bool]]
"""Says whether the real server has proved that it is this host."""


class Port(NamedTuple):
    """What a protocol's server is told about the connection that it serves."""

    route: Route | None
    """None on the proxy's own port, where each request says where it is going."""
    handle: Serve
    fail: Callable[[Exception], None]
    start_tls: Callable[[Vouch | None], Awaitable[bool]] | None = None
    """Ends the TLS that the client is about to begin, and says whether that worked."""
    may_dial: bool = False
    """Whether a request may go live after earlier ones on its connection were answered from a cassette."""

    def break_off(self, connection: Connection, error: Exception) -> None:
        """Fail the run for a fault of Retape's own, which asyncio would only log."""
        self.fail(error)
        connection.reset()


class WireProtocol(NamedTuple):
    name: str
    opening: bytes | None = None
    """A pattern for the start of a client's first bytes."""
    unfinished: bytes | None = None
    """A pattern for all of a client's first bytes, if more must come before `opening` can tell."""
    alpn: tuple[str, ...] = ()
    """Its names in a TLS hello, best first."""
    since_format: int = 1
    """An older cassette has no events in this protocol, so its replay blocks it."""

    async def serve(self, connection: Connection, port: Port) -> None:
        await importlib.import_module(f"{__package__}.{self.name}").serve(connection, port)


_METHOD = rb"[A-Z][A-Z_-]*"

HTTP1 = WireProtocol(
    "http1",
    # A request line, or so much of one that the server is to refuse it for its size.
    opening=rb"[\r\n]*[\w!#$%%&'*+.^`|~-]+ +\S+ +HTTP/1\.\d\r?\n|(?=[^\r\n]{%d})%b " % (HEAD_LIMIT, _METHOD),
    unfinished=_METHOD + rb"( [^\r\n]*\r?)?",
    alpn=("http/1.1", "http/1.0"),
)

SMTP = WireProtocol("smtp", opening=rb"(?i)(?:EHLO|HELO)[ \r]", since_format=2)
SMTP_GREETING = b"220 retape ESMTP\r\n"
"""A server's greeting is no event. FTP's looks the same, so the client's reply to it decides."""

PROTOCOLS = [
    HTTP1,
    WireProtocol("http2", opening=rb"PRI \* HTTP/2\.0", alpn=("h2",)),
    # A length, and then version 3 or the code of a request for TLS, GSSAPI or a cancellation.
    WireProtocol(
        "postgres",
        opening=rb"(?s)\0\0..(?:\0\x03\0.|\x04\xd2\x16[\x2e-\x30])",
        unfinished=rb"(?s)\0(?:\0.{0,5})?",
        alpn=("postgresql",),
        since_format=2,
    ),
    WireProtocol("redis", opening=rb"\*\d+\r\n\$", unfinished=rb"\*\d*\r?\n?", since_format=2),
    SMTP,
]


async def first_bytes(connection: Connection) -> bytes:
    """Enough of what a client sends to tell its protocol. It stays in the inbox."""
    return await connection.inbox.preview(_is_unfinished)


def by_opening(data: bytes) -> WireProtocol | None:
    return next((row for row in PROTOCOLS if row.opening and re.match(row.opening, data)), None)


def known_alpn(offered: tuple[str, ...]) -> list[str]:
    """The names in a TLS hello that Retape can serve, best first."""
    return [name for row in PROTOCOLS for name in row.alpn if name in offered]


def _is_unfinished(data: bytes) -> bool:
    return data == HANDSHAKE[:1] or (
        len(data) <= HEAD_LIMIT and any(row.unfinished and re.fullmatch(row.unfinished, data) for row in PROTOCOLS)
    )
