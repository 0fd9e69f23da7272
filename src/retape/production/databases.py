"""The trace context of a Postgres, Redis or SMTP command, which has no headers to carry one."""

from __future__ import annotations

import re

from retape.production.trace_context import TraceContext
from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.store.commands import is_setup

_CLAIM = re.compile(r"/_retape/claims/(\d{1,5})/(\d{1,5})")
_COMMENT = re.compile(rb"traceparent='[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}'[^*\"]{0,600}\*/")
_SETS = re.compile(rb"(?i)\bset(?:_config)?\b")
_TYPES = re.compile(rb"WITH RECURSIVE typeinfo_tree\(|set_config\('jit', ")
"""How asyncpg looks a type up, once for each connection."""
_MOST_CLAIMS = 20_000
_NONE = TraceContext(None, None)


def claimed_ports(exchange: Exchange) -> tuple[int, int] | None:
    """The client's and the server's, if `exchange` is a claim."""
    found = _CLAIM.fullmatch(exchange.target) if exchange.direct else None
    return (int(found[1]), int(found[2])) if found else None


class DatabaseConnections:
    def __init__(self) -> None:
        self._claims: dict[tuple[int, int], TraceContext] = {}
        """By the client's port and the server's. `boundaries.claims` makes them."""
        self._in_use: dict[Connection, bool] = {}
        """Whether each connection has carried more than its driver's set-up."""

    def claim(self, ports: tuple[int, int], context: TraceContext) -> None:
        self._claims.pop(ports, None)
        if ports[0]:  # A Unix socket has no port to be known by.
            self._claims[ports] = context
        if len(self._claims) > _MOST_CLAIMS:
            del self._claims[next(iter(self._claims))]

    def context(self, exchange: Exchange) -> TraceContext:
        """That of the connection's claim, or else of the comment that OpenTelemetry can add to SQL."""
        connection = exchange.connection
        peer = connection.transport.get_extra_info("peername")
        ports = peer[1] if isinstance(peer, tuple) else 0, exchange.address[1]
        if connection not in self._in_use and not connection.lost:
            self._in_use[connection] = False
            connection.when_lost.append(lambda lost: self._forget(lost, ports))
        if connection in self._in_use:
            self._in_use[connection] |= not is_setup(exchange.request())
        if (claimed := self._claims.get(ports, _NONE)) != _NONE:
            return claimed
        comment = _COMMENT.search(_text(exchange)) if exchange.origin.scheme == "postgres" else None
        return TraceContext(comment[1].decode(), None) if comment else _NONE

    def opening(self, exchange: Exchange) -> object | None:
        """What tells this command from others, if it opens a connection or looks up a type. Any request may need it.

        A command that sets a variable, or prepares a statement, may hold a user's data.
        """
        if exchange.method == "DESCRIBE":
            return None
        text = _text(exchange)
        opens = not self._in_use.get(exchange.connection, True) and not _SETS.search(text)
        looks_up = _TYPES.search(text) and is_setup(exchange.request()) and b'"settings"' not in text
        return (exchange.method, exchange.origin, exchange.target, text) if opens or looks_up else None

    def _forget(self, connection: Connection, ports: tuple[int, int]) -> None:
        del self._in_use[connection]
        self._claims.pop(ports, None)


def _text(exchange: Exchange) -> bytes:
    return b"" if exchange.body is None or exchange.body.is_large else exchange.body.read()
