"""Sending a client's request on to its origin, over a connection that is open or a new one."""

from __future__ import annotations

import asyncio
import math
from typing import NamedTuple

from retape.proxy.connection import Connection
from retape.proxy.dialling import Dialler, Failure
from retape.proxy.exchange import HOP_BY_HOP, Exchange
from retape.proxy.pooling import Pool, RequestHead, UpstreamCall, UpstreamConnection
from retape.proxy.protocols.http1_client import Http1Upstream
from retape.proxy.protocols.http2_client import Http2Upstream
from retape.proxy.route import Address, NextProxy
from retape.store.events import Headers, Origin, without

_NOT_FORWARDED = frozenset((*HOP_BY_HOP, "expect", "sec-websocket-extensions"))
"""Without the extension, WebSocket messages stay uncompressed, so secrets in them can be found."""

_PROBE_SECONDS = 1.0
"""A client's handshake waits this long to learn if the origin has HTTP/2. A host that hangs must fail a request."""


class _Way(NamedTuple):
    """The arguments of a dial. `origin` has the name that TLS verifies."""

    origin: Origin
    address: Address
    proxy: NextProxy | None


class Upstream:
    """A run's connections to live hosts."""

    def __init__(self, dialler: Dialler, *, reuse_within: float = math.inf) -> None:
        """A connection that has been idle for `reuse_within` seconds gets no more requests."""
        self.dialler, self._reuse_within = dialler, reuse_within
        self._pools: dict[tuple[Origin, Address, Origin | None, bool], Pool] = {}

    async def speaks_http2(self, origin: Origin, address: Address) -> bool:
        way = _Way(origin, address, self.dialler.proxy_for(origin.scheme, address))
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                return (await self._connection(None, way, http2=True)).is_http2
        except (Failure, TimeoutError):
            return False  # the request will fail in the same way, and that is what gets recorded

    async def call(self, exchange: Exchange) -> UpstreamCall:
        """Send the head of the client's request, in the client's HTTP version if the origin has it."""
        origin, target = exchange.origin, exchange.target
        proxy = exchange.via or self.dialler.proxy_for(origin.scheme, exchange.address)
        verified = Origin(origin.scheme, exchange.connection.server_name or origin.host, origin.port)
        way = _Way(verified, exchange.address, proxy)
        pooled = await self._connection(exchange.connection, way, http2=exchange.protocol == "h2")
        read = exchange.body is not None and exchange.body.size > 0
        has_body = not exchange.is_websocket and (read or not exchange.inbox.exhausted)
        is_ready = read or (bool(exchange.inbox) and not exchange.is_websocket)
        headers = _forwarded_headers(exchange, has_body=has_body, http2=pooled.is_http2)
        if proxy is not None and origin.scheme == "http" and not pooled.is_http2:
            target, headers = f"{origin}{target}", headers + proxy.credentials
        head = RequestHead(exchange.method, origin, target, headers, has_body, is_ready)
        return pooled.call(exchange.connection, head)

    def close(self) -> None:
        for pooled in [each for pool in self._pools.values() for own in pool.values() for each in own]:
            pooled.connection.close()

    async def _connection(self, client: Connection | None, way: _Way, *, http2: bool) -> UpstreamConnection:
        origin, address, proxy = way
        key = (origin, address, proxy.origin if proxy else None)
        for version in (True, False) if http2 and origin.scheme == "https" else (http2,):
            pool = self._pools.get((*key, version), {})
            for pooled in pool.get(client, []) + pool.get(None, []):
                # An HTTP/1 connection serves an HTTP/2 client only if the origin had the choice.
                fits = version == http2 or pooled.declined_http2
                if fits and pooled.has_room and pooled.idle_seconds < self._reuse_within:
                    return pooled
        connection = await self.dialler.open(origin, address, ("h2", "http/1.1") if http2 else ("http/1.1",), proxy)
        chosen = connection.protocol == "h2" if origin.scheme == "https" else http2
        speaker: type[UpstreamConnection] = Http2Upstream if chosen else Http1Upstream
        pooled = speaker(connection, self._pools.setdefault((*key, chosen), {}))
        pooled.declined_http2 = http2
        return pooled


def _forwarded_headers(exchange: Exchange, *, has_body: bool, http2: bool) -> Headers:
    headers = [pair for pair in exchange.headers if pair[0].lower() not in _NOT_FORWARDED]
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
