"""A live call and its connection, on mitmproxy's HTTP/1 and HTTP/2 client layers."""

from __future__ import annotations

import asyncio

from mitmproxy import http
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http._base import HttpEvent
from mitmproxy.proxy.layers.http._http2 import Http2Client

from retape.proxy.connection import Connection
from retape.proxy.dialling import Failure
from retape.proxy.exchange import STREAM_RESET, text_headers
from retape.proxy.http1_client import Http1Client
from retape.proxy.inbox import Inbox, Signal
from retape.proxy.layers import LayerDriver
from retape.store.events import Ending, Response

_IDLE_SECONDS = 4.0
"""Many servers drop an idle connection after five, and a request sent at that moment is lost."""


class UpstreamCall:
    """One live request. What comes back waits in `inbox`; when that closes, `failure` says if all was well."""

    def __init__(self, connection: UpstreamConnection, stream_id: int) -> None:
        self._connection, self._stream_id = connection, stream_id
        self.inbox = Inbox(lambda stop: connection.throttle(self._wire_id, stop))
        self.response: Response | None = None
        self.failure: Exception | None = None
        self.sent_all = False
        self._answered = Signal()

    @property
    def _wire_id(self) -> int:
        client = self._connection.layer
        return client.our_stream_id.get(self._stream_id, 0) if isinstance(client, Http2Client) else 0

    @property
    def upgraded(self) -> bool:
        return self.response is not None and self.response.status == 101

    async def send(self, data: bytes) -> None:
        if self.upgraded:
            self._connection.link.write(data)
        elif not self.inbox.closed:
            self._connection.send(http_events.RequestData(self._stream_id, data))
        await self._connection.drain(self._wire_id)

    def finish(self) -> None:
        if not self.inbox.closed and not self.sent_all:
            self.sent_all = True
            self._connection.send(http_events.RequestEndOfMessage(self._stream_id))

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
        self._connection.release(self._stream_id, whole)

    def receive(self, event: HttpEvent) -> None:
        client = self._connection.layer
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
                if not self._connection.link.was_reset:
                    self.inbox.close()
            case http_events.ResponseProtocolError():
                self.fail(self._connection.explain(event.message))
        self._answered.wake()

    def fail(self, failure: Exception) -> None:
        if not self.inbox.closed:
            self.failure = failure
            self.inbox.close()
            self._answered.wake()


class UpstreamConnection(LayerDriver):
    """It serves one connection of the agent's, so the origin sees them come and go as it would with no proxy."""

    declined_http2 = False

    def __init__(self, link: Connection, http2: bool, pool: list[UpstreamConnection]) -> None:
        self._calls: dict[int, UpstreamCall] = {}
        self._used = 0
        self._pool = pool
        self._client: Connection | None = None
        self._expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire)
        super().__init__(link, Http2Client if http2 else Http1Client)
        pool.append(self)
        link.attach(self)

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
        if self.link.was_reset:
            return Failure(Ending.RESET, "reset by the origin")
        if message.startswith("stream reset"):
            return Failure(Ending.RESET, STREAM_RESET + message.partition("(")[2].rstrip(")"))
        if self.link.inbox.closed:
            return Failure(Ending.CUT, "the origin closed the connection")
        return Failure(Ending.CUT, message.partition(":")[0])

    def receive(self, event: HttpEvent) -> None:
        if call := self._calls.get(event.stream_id):
            call.receive(event)

    def peer_closed(self) -> None:
        super().peer_closed()
        self._expiry.cancel()
        self._pool.remove(self)
        self.broken(self.explain(""))
        self.link.close()

    def broken(self, error: Exception) -> None:
        for call in self._calls.values():
            call.fail(error)

    @property
    def _is_usable(self) -> bool:
        ending = (self.h2 is not None and self.h2.going_away) or (self._client is not None and self._client.lost)
        return self.is_open and not self.link.transport.is_closing() and not ending

    def _retire(self, client: Connection | None = None) -> None:
        if not self._calls:
            self.link.close()
