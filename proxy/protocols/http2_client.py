"""Speaking HTTP/2 to a live host, through mitmproxy's layer."""

from __future__ import annotations

from mitmproxy import http
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http._base import HttpEvent

from retape.proxy.connection import Connection
from retape.proxy.exchange import text_headers, wire_headers
from retape.proxy.layers import LayerDriver
from retape.proxy.pooling import Pool, RequestHead, UpstreamConnection
from retape.store.events import Response


class Http2Upstream(UpstreamConnection):
    is_http2 = True

    def __init__(self, connection: Connection, pool: Pool) -> None:
        self.calls = {}  # The layer writes as it starts, which may fail.
        self._driver = LayerDriver(connection, self._receive, self.broken)
        self._layer = self._driver.layer
        super().__init__(connection, pool)

    @property
    def capacity(self) -> int:
        if not self._driver.is_open or self._driver.h2.going_away:
            return 0
        return self._layer.provisional_max_concurrency or self._driver.h2.remote_settings.max_concurrent_streams

    def data_received(self, data: bytes) -> None:
        self._driver.data_received(data)

    def peer_closed(self) -> None:
        self._driver.peer_closed()
        super().peer_closed()

    def send_head(self, number: int, head: RequestHead) -> None:
        request = http.Request(
            host=head.origin.host,
            port=head.origin.port,
            method=head.method.encode("latin-1"),
            scheme=head.origin.scheme.encode(),
            authority=b"",
            path=head.target.encode("latin-1"),
            http_version=b"HTTP/1.1",
            headers=http.Headers(wire_headers(head.headers)),
            content=None,
            trailers=None,
            timestamp_start=0,
            timestamp_end=None,
        )
        self._driver.send(http_events.RequestHeaders(number, request, not head.has_body))

    def send_body(self, number: int, data: bytes) -> None:
        self._driver.send(http_events.RequestData(number, data))

    def end_body(self, number: int) -> None:
        self._driver.send(http_events.RequestEndOfMessage(number))

    def cancel(self, number: int) -> None:
        if self._driver.is_open:
            self._driver.send(http_events.RequestProtocolError(number, "", http_events.ErrorCode.CANCEL))

    def throttle_call(self, number: int, stop: bool) -> None:
        self._driver.throttle(self._layer.our_stream_id.get(number, 0), stop)

    async def drain_call(self, number: int) -> None:
        await self._driver.drain(self._layer.our_stream_id.get(number, 0))

    def _receive(self, event: HttpEvent) -> None:
        if (call := self.calls.get(event.stream_id)) is None:
            return
        match event:
            case http_events.ResponseData():
                call.inbox.put(event.data)
            case http_events.ResponseHeaders(response=head):
                call.answer(Response(head.status_code, text_headers(head.headers.fields)))
            case http_events.ResponseTrailers() if call.response:
                call.response.trailers = text_headers(event.trailers.fields)
            case http_events.ResponseEndOfMessage() if call.response and not self.connection.was_reset:
                call.inbox.close()
            case http_events.ResponseProtocolError():
                call.fail(self.explain(event.message))
