"""Sending a client's request on to its origin, over a connection that is open or a new one."""

from __future__ import annotations

import asyncio
import itertools
from typing import NamedTuple

from mitmproxy import http
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http._base import HttpEvent
from mitmproxy.proxy.layers.http._http2 import Http2Client

from retape.proxy.connection import Connection
from retape.proxy.dialling import Dialler, Failure, certificate_refusal
from retape.proxy.exchange import HOP_BY_HOP, STREAM_RESET, Exchange, text_headers, wire_headers
from retape.proxy.inbox import Inbox, Signal
from retape.proxy.layers import Http1Client, LayerDriver
from retape.proxy.route import Address, NextProxy
from retape.store.events import Ending, Headers, Origin, Response, without

_IDLE_SECONDS = 4.0
"""Many servers drop an idle connection after five, and a request sent at that moment is lost."""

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
        self.dialler = dialler
        self._pools: dict[tuple[Origin, Address, Origin | None, bool], list[UpstreamConnection]] = {}

    async def speaks_http2(self, origin: Origin, address: Address) -> bool:
        way = _Way(origin, address, self.dialler.proxy_for(origin.scheme, address))
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                return (await self._connection(None, way, http2=True)).h2 is not None
        except (Failure, TimeoutError):
            return False  # the request will fail in the same way, and that is what gets recorded

    async def call(self, exchange: Exchange) -> UpstreamCall:
        """Send the head of the client's request, in the client's HTTP version if the origin has it."""
        origin, target = exchange.origin, exchange.target
        proxy = exchange.via or self.dialler.proxy_for(origin.scheme, exchange.address)
        way = _Way(origin._replace(host=exchange.connection.server_name or origin.host), exchange.address, proxy)
        pooled = await self._connection(exchange.connection, way, http2=exchange.protocol == "h2")
        read = exchange.body is not None and exchange.body.size > 0
        has_body = not exchange.is_websocket and (read or not exchange.inbox.exhausted)
        headers = _forwarded_headers(exchange, has_body=has_body, http2=pooled.h2 is not None)
        if proxy is not None and origin.scheme == "http" and not pooled.h2:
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
        return pooled.call(exchange.connection, request, has_body=has_body)

    def close(self) -> None:
        for pooled in itertools.chain.from_iterable(self._pools.values()):
            pooled.connection.close()

    async def _connection(self, client: Connection | None, way: _Way, *, http2: bool) -> UpstreamConnection:
        origin, address, proxy = way
        key = (origin, address, proxy.origin if proxy else None)
        for version in (True, False) if http2 and origin.scheme == "https" else (http2,):
            for pooled in self._pools.get((*key, version), ()):
                # An HTTP/1 connection serves an HTTP/2 client only if the origin had the choice.
                if pooled.serves(client) and (version == http2 or pooled.declined_http2):
                    return pooled
        connection = await self.dialler.open(origin, address, ("h2", "http/1.1") if http2 else ("http/1.1",), proxy)
        chosen = connection.protocol == "h2" if origin.scheme == "https" else http2
        pooled = UpstreamConnection(connection, chosen, self._pools.setdefault((*key, chosen), []))
        pooled.declined_http2 = http2
        return pooled


class UpstreamCall:
    """One live request. What comes back waits in `inbox`; when that closes, `failure` says if all was well."""

    def __init__(self, upstream: UpstreamConnection, stream_id: int) -> None:
        self._upstream, self._stream_id = upstream, stream_id
        self.inbox = Inbox(lambda stop: upstream.throttle(self._wire_id, stop))
        self.response: Response | None = None
        self.failure: Exception | None = None
        self.sent_all = False
        self._answered = Signal()

    @property
    def _wire_id(self) -> int:
        client = self._upstream.layer
        return client.our_stream_id.get(self._stream_id, 0) if isinstance(client, Http2Client) else 0

    @property
    def upgraded(self) -> bool:
        return self.response is not None and self.response.status == 101

    async def send(self, data: bytes) -> None:
        if self.upgraded:
            self._upstream.connection.write(data)
        elif not self.inbox.closed:
            self._upstream.send(http_events.RequestData(self._stream_id, data))
        await self._upstream.drain(self._wire_id)

    def finish(self) -> None:
        if not self.inbox.closed and not self.sent_all:
            self.sent_all = True
            self._upstream.send(http_events.RequestEndOfMessage(self._stream_id))

    async def head(self) -> Response:
        """Raises Failure if none comes."""
        while self.response is None:
            if self.inbox.closed:
                raise self.failure or Failure(Ending.CUT, "no answer came")
            await self._answered.wait()
        return self.response

    def close(self) -> None:
        """Give the connection back, or break it off if the call is not over."""
        whole = self.sent_all and self.inbox.closed and not self.upgraded
        self.inbox.close()
        self.inbox.take()
        self._upstream.release(self._stream_id, whole)

    def receive(self, event: HttpEvent) -> None:
        client = self._upstream.layer
        match event:
            case http_events.ResponseHeaders(response=head):
                reason = head.data.reason.decode("latin-1")
                self.response = Response(head.status_code, text_headers(head.headers.fields), reason=reason)
            case http_events.ResponseData():
                self.inbox.put(event.data)
            case http_events.ResponseTrailers() if self.response:
                self.response.trailers = text_headers(event.trailers.fields)
            case http_events.ResponseEndOfMessage() if self.response and not self.upgraded:
                if isinstance(client, Http1Client):
                    self.response.trailers = text_headers(client.trailers)
                if not self._upstream.connection.was_reset:
                    self.inbox.close()
            case http_events.ResponseProtocolError():
                self.fail(self._upstream.explain(event.message))
        self._answered.wake()

    def fail(self, failure: Exception) -> None:
        if not self.inbox.closed:
            self.failure = failure
            self.inbox.close()
            self._answered.wake()


class UpstreamConnection(LayerDriver):
    """It serves one connection of the agent's, so the origin sees them come and go as it would with no proxy."""

    declined_http2 = False

    def __init__(self, connection: Connection, http2: bool, pool: list[UpstreamConnection]) -> None:
        self._calls: dict[int, UpstreamCall] = {}
        self._used = 0
        self._pool = pool
        self._client: Connection | None = None
        self._expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire)
        super().__init__(connection, Http2Client if http2 else Http1Client)
        pool.append(self)
        connection.attach(self)

    def serves(self, client: Connection | None) -> bool:
        if self._client not in (None, client) or not self._is_usable:
            return False
        if isinstance(self.layer, Http2Client):
            most = self.layer.provisional_max_concurrency or self.layer.h2_conn.remote_settings.max_concurrent_streams
            return len(self._calls) < most
        return not self._calls

    def call(self, client: Connection, request: http.Request, *, has_body: bool) -> UpstreamCall:
        self._expiry.cancel()
        if self._client is None:
            self._client = client
            client.when_lost.append(self._retire)
        self._used += 1
        self._calls[self._used] = call = UpstreamCall(self, self._used)
        if self.connection.inbox.closed:
            call.fail(self.explain(""))
            return call
        self.send(http_events.RequestHeaders(self._used, request, not has_body))
        if not has_body:
            call.finish()
        return call

    def release(self, stream_id: int, whole: bool) -> None:
        if self._calls.pop(stream_id, None) is None:
            return
        if not whole and self.is_open:
            self.send(http_events.RequestProtocolError(stream_id, "", http_events.ErrorCode.CANCEL))
        if not self._is_usable:
            self._retire()
        elif not self._calls:
            self._expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire)

    def explain(self, message: str) -> Failure:
        """Turns a layer's complaint into a failure. What it quotes of the answer is left out."""
        if refusal := certificate_refusal(self.connection):
            return refusal
        if self.connection.was_reset:
            return Failure(Ending.RESET, "reset by the origin")
        if message.startswith("stream reset"):
            return Failure(Ending.RESET, STREAM_RESET + message.partition("(")[2].rstrip(")"))
        if self.connection.inbox.closed:
            return Failure(Ending.CUT, "the origin closed the connection")
        return Failure(Ending.CUT, message.partition(":")[0])

    def receive(self, event: HttpEvent) -> None:
        if call := self._calls.get(event.stream_id):
            call.receive(event)

    def peer_closed(self) -> None:
        super().peer_closed()
        self._expiry.cancel()
        self._pool.remove(self)
        if self._client is not None and self._retire in self._client.when_lost:
            self._client.when_lost.remove(self._retire)  # A load balancer's connection may outlive a great many.
        self.broken(self.explain(""))
        self.connection.close()

    def broken(self, error: Exception) -> None:
        for call in self._calls.values():
            call.fail(error)

    @property
    def _is_usable(self) -> bool:
        ending = (self.h2 is not None and self.h2.going_away) or (self._client is not None and self._client.lost)
        return self.is_open and not self.connection.transport.is_closing() and not ending

    def _retire(self, client: Connection | None = None) -> None:
        if not self._calls:
            self.connection.close()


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
