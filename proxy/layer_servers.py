"""Serving with mitmproxy's layers: HTTP/2, and the HTTP/1 requests that httptools rejects."""

from __future__ import annotations

from mitmproxy import http
from mitmproxy.proxy import events
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp
from mitmproxy.proxy.layers.http._http1 import Http1Server
from mitmproxy.proxy.layers.http._http2 import Http2Server

from retape.errors import RetapeError
from retape.proxy.exchange import Exchange, text_headers, wire_headers
from retape.proxy.http1_exchange import (
    CONTINUE,
    Http1Exchange,
    hang_up,
    head_too_large,
    not_http,
    open_exchange,
)
from retape.proxy.layers import LayerDriver, new_context
from retape.proxy.limits import HEAD_LIMIT
from retape.proxy.link import Link
from retape.proxy.port import Port
from retape.store.events import Headers, without


class Http2Exchange(Exchange):
    protocol = "h2"
    server: LayerHttp2Server
    stream_id: int
    _head: http.Response | None = None
    _silent = False

    def start(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        self.started = True
        self._silent = self.has_no_body(status)
        if length is not None:
            headers = [*headers, ("content-length", str(length))]
        fields = http.Headers(wire_headers(headers))
        self._head = http.Response(b"HTTP/1.1", status, b"", fields, None, None, 0, None)

    def write(self, data: bytes) -> None:
        self._send_head(end_stream=False)
        if data and not self._silent:
            self.server.send(http_events.ResponseData(self.stream_id, data))

    def end(self, data: bytes = b"", trailers: Headers | None = None) -> None:
        # gRPC tells an error from an empty answer by whether the head itself ends the stream.
        if not data and not trailers:
            self._send_head(end_stream=True)
        self.write(data)
        if trailers:
            fields = http.Headers([(name.lower(), value) for name, value in wire_headers(trailers)])
            self.server.send(http_events.ResponseTrailers(self.stream_id, fields))
        self._finish(http_events.ResponseEndOfMessage(self.stream_id))

    def abort(self, *, reset: bool) -> None:
        self._finish(http_events.ResponseProtocolError(self.stream_id, "", http_events.ErrorCode.KILL))

    def throttle(self, stop: bool) -> None:
        self.server.throttle(self.stream_id, stop)

    def detach(self) -> Link:
        raise not_http("HTTP/2 cannot carry a tunnel")

    async def drain(self) -> None:
        await self.server.drain(self.stream_id)

    def _send_head(self, *, end_stream: bool) -> None:
        head, self._head = self._head, None
        if head is not None:
            self.server.send(http_events.ResponseHeaders(self.stream_id, head, end_stream))

    def _finish(self, event: HttpEvent) -> None:
        self.ended = True
        self.server.exchanges.pop(self.stream_id, None)
        self.inbox.close()
        self.inbox.take()
        self.server.send(event)


class LayerHttp2Server(LayerDriver):
    def __init__(self, link: Link, port: Port) -> None:
        self._port = port
        self.exchanges: dict[int, Http2Exchange] = {}
        super().__init__(link, Http2Server)

    def receive(self, event: HttpEvent) -> None:
        exchange = self.exchanges.get(event.stream_id)
        match event:
            case http_events.RequestHeaders():
                self._open(event)
            case http_events.RequestData() if exchange:
                exchange.inbox.put(event.data)
            case http_events.RequestEndOfMessage() if exchange:
                exchange.inbox.close()
            case http_events.RequestProtocolError() if exchange:
                del self.exchanges[event.stream_id]
                exchange.hang_up()

    def broken(self, error: Exception) -> None:
        self._port.fail(error)
        for exchange in list(self.exchanges.values()):
            exchange.hang_up()

    def _open(self, event: http_events.RequestHeaders) -> None:
        """The rest of Retape sees the request as HTTP/1 would have spelled it."""
        request = event.request.data
        headers = text_headers(request.headers.fields)
        if sum(len(name) + len(value) for name, value in headers) + len(request.path) > HEAD_LIMIT:
            raise head_too_large()
        if crumbs := [value for name, value in headers if name == "cookie"]:
            headers = [*without(headers, "cookie"), ("cookie", "; ".join(crumbs))]
        if request.authority:
            headers = [("host", request.authority.decode("latin-1")), *without(headers, "host")]
        method, target = request.method.decode("latin-1"), request.path.decode("latin-1")
        try:
            exchange = Http2Exchange(self.link, self._port.route, method, target, headers)
        except ValueError as error:
            raise not_http(error) from None
        exchange.server, exchange.stream_id = self, event.stream_id
        self.exchanges[event.stream_id] = exchange
        if event.end_stream:
            exchange.inbox.close()
        exchange.run(self._port.handle)


class LayerHttp1Server:
    """mitmproxy's layer reads one request. Retape frames the answer, and then the connection ends."""

    def __init__(self, link: Link, port: Port) -> None:
        self._link, self._port = link, port
        self._layer = Http1Server(new_context())
        self._layer.state = self._layer.read_headers
        self._exchange: Http1Exchange | None = None

    def data_received(self, data: bytes) -> None:
        exchange = self._exchange
        if exchange is not None and exchange.is_websocket:
            exchange.inbox.put(data)
            return
        try:
            commands = list(self._layer.handle_event(events.DataReceived(self._layer.conn, data)))
            received = [command.event for command in commands if isinstance(command, ReceiveHttp)]
            if self._layer.state == self._layer.done or any(
                isinstance(event, http_events.RequestProtocolError) for event in received
            ):
                raise not_http("its head or its framing is malformed")
            if len(self._layer.buf) > HEAD_LIMIT:
                raise head_too_large()
            for event in received:
                self._receive(event)
        except NotImplementedError as error:
            self._port.refuse(self._link, not_http(error))
        except RetapeError as error:
            self._port.refuse(self._link, error)
        else:
            if exchange is None and self._exchange is not None:
                self._exchange.run(self._port.handle)

    def peer_closed(self) -> None:
        hang_up(self._exchange, self._link)

    def answered(self, exchange: Http1Exchange) -> None:
        self._link.close()

    def release(self) -> bytes:
        return bytes(self._layer.buf)

    def _receive(self, event: HttpEvent) -> None:
        exchange = self._exchange
        match event:
            case http_events.RequestHeaders(request=request):
                line = request.data
                spelled = b"%b://%b%b" % (line.scheme, line.authority, line.path) if line.scheme else line.path
                method, target = line.method.decode("latin-1"), (spelled or line.authority).decode("latin-1")
                exchange = open_exchange(self._link, self._port, method, target, text_headers(request.headers.fields))
                exchange.server, exchange.keep_alive, exchange.knows_chunks = (
                    self,
                    False,
                    not request.is_http10,
                )
                self._exchange = exchange
                if "expect" in exchange.fields and not event.end_stream:
                    self._link.write(CONTINUE)
            case http_events.RequestData() if exchange:
                exchange.inbox.put(event.data)
            case http_events.RequestEndOfMessage() if exchange and not exchange.is_websocket:
                exchange.inbox.close()
