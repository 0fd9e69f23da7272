"""Sending a client's request on to its origin, over a connection that is open or a new one."""

from __future__ import annotations

import asyncio
import itertools
from typing import NamedTuple

from mitmproxy import http

from retape.proxy.connection import Connection
from retape.proxy.dialling import Dialler, Failure
from retape.proxy.exchange import HOP_BY_HOP, Exchange, wire_headers
from retape.proxy.live import UpstreamCall, UpstreamConnection
from retape.proxy.route import Address, NextProxy
from retape.store.events import Headers, Origin, without

_PROBE_SECONDS = 1.0
"""A client's handshake waits this long to learn if the origin has HTTP/2. A host that hangs must fail a request."""


class _Way(NamedTuple):
    """The arguments of a dial. `origin` has the name that TLS verifies."""

    origin: Origin
    address: Address
    proxy: NextProxy | None


class Upstream:
    """A run's connections to live hosts."""

    def __init__(self, dialler: Dialler) -> None:
        self._dialler = dialler
        self._pools: dict[tuple[Origin, Address, Origin | None, bool], list[UpstreamConnection]] = {}

    async def speaks_http2(self, origin: Origin, address: Address) -> bool:
        way = _Way(origin, address, self._dialler.proxy_for(origin.scheme, address))
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                return (await self._connection(None, way, http2=True)).h2 is not None
        except (Failure, TimeoutError):
            return False  # the request will fail in the same way, and that is what gets recorded

    async def call(self, exchange: Exchange) -> UpstreamCall:
        """Send the head of the client's request, in the client's HTTP version if the origin has it."""
        origin, target = exchange.origin, exchange.target
        proxy = exchange.via or self._dialler.proxy_for(origin.scheme, exchange.address)
        way = _Way(origin._replace(host=exchange.link.server_name or origin.host), exchange.address, proxy)
        connection = await self._connection(exchange.link, way, http2=exchange.protocol == "h2")
        read = exchange.body is not None and exchange.body.size > 0
        has_body = not exchange.is_websocket and (read or not exchange.inbox.exhausted)
        headers = _forwarded_headers(exchange, has_body=has_body, http2=connection.h2 is not None)
        if proxy is not None and origin.scheme == "http" and not connection.h2:
            target, headers = f"{origin}{target}", headers + proxy.credentials
        request = http.Request(
            host=origin.host,
            port=origin.port,
            method=exchange.method.encode("latin-1"),
            scheme=origin.scheme.encode(),
            authority=b"",
            path=target.encode("latin-1"),
            http_version=b"HTTP/1.1",
            headers=http.Headers(wire_headers(headers)),
            content=None,
            trailers=None,
            timestamp_start=0,
            timestamp_end=None,
        )
        return connection.call(exchange.link, request, has_body=has_body)

    def close(self) -> None:
        for connection in itertools.chain.from_iterable(self._pools.values()):
            connection.link.close()

    async def _connection(self, client: Connection | None, way: _Way, *, http2: bool) -> UpstreamConnection:
        origin, address, proxy = way
        key = (origin, address, proxy.origin if proxy else None)
        for version in (True, False) if http2 and origin.scheme == "https" else (http2,):
            for connection in self._pools.get((*key, version), ()):
                # An HTTP/1 connection serves an HTTP/2 client only if the origin had the choice.
                if connection.serves(client) and (version == http2 or connection.declined_http2):
                    return connection
        link = await self._dialler.open(origin, address, ("h2", "http/1.1") if http2 else ("http/1.1",), proxy)
        chosen = link.protocol == "h2" if origin.scheme == "https" else http2
        connection = UpstreamConnection(link, chosen, self._pools.setdefault((*key, chosen), []))
        connection.declined_http2 = http2
        return connection


def _forwarded_headers(exchange: Exchange, *, has_body: bool, http2: bool) -> Headers:
    # Without the extension, WebSocket messages stay uncompressed, so secrets in them can be found.
    headers = without(exchange.headers, *HOP_BY_HOP, "expect", "sec-websocket-extensions")
    chunked = "transfer-encoding" in exchange.fields
    if chunked:
        headers = without(headers, "content-length")
    if "host" not in exchange.fields:
        headers.insert(0, ("Host", exchange.origin.authority))
    if exchange.is_websocket:
        headers += [("Connection", "Upgrade"), ("Upgrade", "websocket")]
    elif http2 and "te" in exchange.fields:
        headers.append(("te", "trailers"))
    elif not http2 and has_body and (chunked or "content-length" not in exchange.fields):
        headers.append(("Transfer-Encoding", "chunked"))
    elif not http2 and chunked:
        headers.append(("Content-Length", "0"))
    return headers
