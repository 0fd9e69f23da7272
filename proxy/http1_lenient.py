"""Reading, with mitmproxy's more lenient layer, the HTTP/1 requests that httptools rejects."""

from __future__ import annotations

from mitmproxy.proxy import events
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp
from mitmproxy.proxy.layers.http._http1 import Http1Server

from retape.errors import RetapeError
from retape.proxy.connection import Connection
from retape.proxy.exchange import text_headers
from retape.proxy.http1_exchange import CONTINUE, Http1Exchange, hang_up, open_exchange
from retape.proxy.layers import new_context
from retape.proxy.limits import HEAD_LIMIT, head_too_large, not_http
from retape.proxy.port import Port


class LenientHttp1Server:
    """mitmproxy's layer reads one request. Retape frames the answer, and then the connection ends."""

    def __init__(self, link: Connection, port: Port) -> None:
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
        except Exception as error:
            self._port.break_off(self._link, error)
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
                exchange.server, exchange.keep_alive, exchange.knows_chunks = self, False, not request.is_http10
                self._exchange = exchange
                if "expect" in exchange.fields and not event.end_stream:
                    self._link.write(CONTINUE)
            case http_events.RequestData() if exchange:
                exchange.inbox.put(event.data)
            case http_events.RequestEndOfMessage() if exchange and not exchange.is_websocket:
                exchange.inbox.close()
