"""The adapter from mitmproxy's flows to a run.

mitmproxy reads each request and shows it to every addon. Where it would then dial the origin, the flow becomes an
`Exchange` instead, and the run's answer goes back through the addons as an origin's would.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import ipaddress
import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from h2.errors import ErrorCodes
from mitmproxy import ctx, http
from mitmproxy.addonmanager import Loader
from mitmproxy.connection import Client, ConnectionState, Server
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator, NextLayer
from mitmproxy.proxy.layers.http import HttpLayer, HTTPMode, HttpStream, SendHttp, _http1, _http2
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http._base import HttpEvent
from mitmproxy.proxy.mode_specs import ProxyMode, RegularMode, ReverseMode, Socks5Mode, TransparentMode
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from retape.errors import FAILED, RetapeError, SettingsError
from retape.proxy.authority import Authority
from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange, not_http, phrase, text_headers, wire_headers, wire_text
from retape.proxy.hosting import HostedListener, HostLayer
from retape.proxy.inbox import Inbox
from retape.proxy.protocols.http2 import as_http1, fail_stream, http2_fields, widen
from retape.proxy.protocols.table import Port
from retape.proxy.route import CAPTURED, Route
from retape.session.session import Session
from retape.session.spec import Outcome, SessionSpec
from retape.settings.loading import load_settings
from retape.store.events import Ending, Headers, ascii_host
from retape.terminal import say

_WHOLE_LIMIT = 1 << 20
"""An answer of a known length up to this is not streamed, so that other addons can edit it."""

_LAST_WORDS = 1.0
"""How long an origin gets to answer a WebSocket's close frame, which mitmproxy does not wait for."""

_WEBSOCKET_URL = re.compile(rb"GET ws(?=s?://)", re.IGNORECASE)

_MODES = "Retape's addons work in the regular, socks5 and transparent modes, and in reverse:http:// and https://."


class Addon[T: Session]:
    """One run that lasts as long as mitmdump does. `finish` tells its result, and returns the exit code."""

    def __init__(self, name: str, open: Callable[[SessionSpec, str], T], finish: Callable[[T], int]) -> None:
        self.name, self._hooks = f"retape_{name}", _Hooks(name, open, finish)

    def load(self, loader: Loader) -> None:
        loader.add_option("cassette", str, "", "The path of Retape's cassette.")
        # Scripts share one link of the chain, so one that raises skips those after it. Nothing can skip the first link.
        chain = ctx.master.addons.chain
        loaded = next((each for each in chain if isinstance(each, _Hooks)), None)
        if loaded is None:
            ctx.master.addons.chain = [self._hooks, *chain]
        elif loaded.mode != self._hooks.mode:
            _stop(SettingsError("one mitmdump cannot both record and replay. Load only one of the addons."))


class _Hooks[T: Session]:
    """The methods without an underscore are mitmproxy's hooks."""

    def __init__(self, mode: str, open: Callable[[SessionSpec, str], T], finish: Callable[[T], int]) -> None:
        self.mode, self._open, self._finish = mode, open, finish
        self._serving: tuple[HostedListener, T] | None = None

    def running(self) -> None:
        self._serve()

    def client_connected(self, client: Client) -> None:
        if client.transport_protocol != "tcp" or not _is_supported(client.proxy_mode):
            client.error = _MODES
        self._serve()

    def next_layer(self, data: NextLayer) -> None:
        listener, session = self._serve()
        try:
            data.layer = HostLayer(data.context, listener, session, _route(data.context), _FlowLayer)
        except Exception as error:
            session.fail(error)

    def server_connect(self, data: ServerConnectionHookData) -> None:
        """A flow has gone around Retape. The veto comes first, so that it stands whatever is raised."""
        data.server.error = "Retape has blocked this connection"
        if data.server.address and self._serve()[1].passthrough.allows("tcp", *data.server.address):
            data.server.error = None

    async def done(self) -> None:
        if self._serving is None:
            return
        listener, session = self._serving
        code = FAILED
        try:
            await listener.close()
            await session.finish(Outcome())
            code = self._finish(session)
        except RetapeError as error:
            code = error.exit_code
            say(str(error))
        finally:
            if code:  # An addon has no say in mitmproxy's exit code, and the other addons have yet to finish.
                atexit.register(_exit, code)

    def _serve(self) -> tuple[HostedListener, T]:
        if self._serving is None:
            try:
                if not ctx.options.cassette:
                    raise SettingsError("no cassette is named. Pass --set cassette=PATH.")
                if not all(_is_supported(ProxyMode.parse(mode)) for mode in ctx.options.mode):
                    raise SettingsError(f"{_MODES} Change --mode.")
                # By default mitmproxy dials before it has a request, and keeps no streamed body for -w.
                ctx.options.connection_strategy, ctx.options.store_streamed_bodies = "lazy", True
                authority = Authority.load()
                session = self._open(SessionSpec(load_settings()), ctx.options.cassette)
            except (RetapeError, OSError) as error:
                _stop(error)
            self._serving = HostedListener(authority, session), session
            say(f"clients must trust {authority.certificate}")
        return self._serving


def _stop(error: Exception) -> NoReturn:
    say(str(error))
    _exit(FAILED)


def _exit(code: int) -> NoReturn:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(code)


def _is_supported(mode: ProxyMode) -> bool:
    if isinstance(mode, ReverseMode):
        return mode.scheme in ("http", "https")
    return isinstance(mode, RegularMode | Socks5Mode | TransparentMode)


def _route(context: Context) -> Route | None:
    if (address := context.server.address) is None:
        return None
    host, port = address[:2]
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host)  # The client has looked the name up itself, so only its requests tell it.
        return Route("http", (host, port), not isinstance(context.client.proxy_mode, ReverseMode))
    return Route("http", (ascii_host(host), port), False)


class _FlowLayer(HttpLayer):
    """mitmproxy's HTTP layer, with the run in the place of every origin."""

    def __init__(self, host: HostLayer, port: Port, http2: bool) -> None:
        context, route, connection = host.context.fork(), port.route, host.connection
        super().__init__(context, HTTPMode.regular if route is None else HTTPMode.transparent)
        self.host, self.port = host, port
        client = context.client
        if route is not None:
            tls, mode = route.scheme == "https", client.proxy_mode
            context.server = Server(address=route.address)
            context.server.tls = mode.scheme == "https" if isinstance(mode, ReverseMode) else tls
            if tls:
                client.tls, client.sni, client.timestamp_tls_setup = True, connection.server_name, time.time()
                client.alpn = (connection.protocol or "").encode()
            if not route.captured:
                connection.server_name = None  # an addon, or the reverse mode, may send a request to another host
        self.server = _http2.Http2Server(context.fork()) if http2 else _FlowHttp1Server(context.fork())
        if isinstance(self.server, _http2.Http2Server):
            widen(self.server.h2_conn)
        self.connections[client] = self.server

    def make_stream(self, stream_id: int) -> CommandGenerator[None]:
        self.streams[stream_id] = _FlowStream(self, stream_id)
        yield from self.event_to_child(self.streams[stream_id], events.Start())

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if not isinstance(event, HttpEvent):
            yield from super()._handle_event(event)
        elif stream := self.streams.get(event.stream_id):
            yield from self.event_to_child(stream, event)


class _FlowHttp1Server(_http1.Http1Server):
    """Adds trailers, which mitmproxy sends only over HTTP/2, and the ws:// URLs that aiohttp sends to a proxy."""

    _trailers = b""

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if found := _WEBSOCKET_URL.match(unread := bytes(self.buf)):
            self.buf.maybe_extract_at_most(len(unread))
            self.buf += b"GET http" + unread[found.end() :]
        yield from super().read_headers(event)

    def send(self, event: HttpEvent) -> CommandGenerator[None]:
        if isinstance(event, http_events.ResponseTrailers):
            self._trailers = bytes(event.trailers)
            return
        ends = isinstance(event, http_events.ResponseEndOfMessage)
        trailers, self._trailers = self._trailers, b""
        for command in super().send(event):
            if ends and isinstance(command, commands.SendData) and command.data == b"0\r\n\r\n":
                command.data = b"0\r\n%b\r\n" % trailers
            yield command


class _BreakOff(http_events.ResponseProtocolError):
    """A failure that the client is to see as it was recorded, not as mitmproxy's 502 page."""

    def __init__(self, stream_id: int, show: Callable[[], None]) -> None:
        super().__init__(stream_id, "the connection to the origin failed", http_events.ErrorCode.KILL)
        self.show = show


class _FlowStream(HttpStream):
    """One flow. What mitmproxy sends towards the origin goes to an exchange."""

    def __init__(self, parent: _FlowLayer, stream_id: int) -> None:
        super().__init__(parent.context.fork(), stream_id)
        self.parent = parent
        self._exchange: _FlowExchange | None = None
        self._direct = False
        self._tunnelled = b""

    def handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, http_events.RequestHeaders):
            request = event.request
            self._direct = self.mode is HTTPMode.regular and not request.host
            # A gRPC client may wait for an answer before it ends its request.
            request.stream = request.is_http2 and request.headers.get("content-type", "").startswith("application/grpc")
        for command in super().handle_event(event):
            if isinstance(command, SendHttp) and command.connection is not self.context.client:
                self._to_origin(command.event)
                continue
            if isinstance(command, SendHttp) and isinstance(command.event, _BreakOff):
                command.event.show()
            elif isinstance(command, SendHttp) and isinstance(command.event, http_events.ResponseProtocolError):
                self._hang_up()  # an addon has killed the flow
            yield command

    def make_server_connection(self) -> CommandGenerator[bool]:
        request = self.flow.request
        server = Server(address=(request.host, request.port), tls=request.scheme == "https")
        server.timestamp_start, server.state = time.time(), ConnectionState.OPEN
        self.context.server = self.flow.server_conn = server
        yield from ()
        return True

    def start_request_stream(self) -> CommandGenerator[None]:
        if self.flow.response:  # an addon has answered, which mitmproxy cannot combine with a stream
            self.client_state = self.state_consume_request_body
        else:
            yield from super().start_request_stream()

    def handle_connect_regular(self) -> CommandGenerator[None]:
        yield from self.handle_connect_finish()  # type: ignore[no-untyped-call]
        if self.client_state != self.state_errored:
            request = self.flow.request
            route = Route("http", (ascii_host(request.host), request.port), CAPTURED in request.headers)
            self.parent.host.open_tunnel(route, self._tunnelled)

    def passthrough(self, event: events.Event) -> CommandGenerator[None]:
        if self._exchange is None and self.flow.request.method == "CONNECT":
            self._tunnelled += event.data if isinstance(event, http_events.RequestData) else b""
            return
        if self._exchange is not None and isinstance(event, http_events.RequestEndOfMessage):
            if self.flow.websocket and self.flow.websocket.timestamp_end:
                asyncio.get_running_loop().call_later(_LAST_WORDS, self._exchange.inbox.close)
            else:  # mitmproxy is about to make up a close frame for a client that sent none
                self._exchange.inbox.close()
        yield from super().passthrough(event)

    def _to_origin(self, event: HttpEvent) -> None:
        exchange, port = self._exchange, self.parent.port
        match event:
            case http_events.RequestHeaders():
                self._exchange = exchange = _FlowExchange(self, bool(port.route and port.route.captured))
                exchange.direct = self._direct
                if self.client_state != self.state_done:
                    exchange.run(port.handle)
            case http_events.RequestData() if exchange:
                exchange.inbox.put(event.data)
            case http_events.RequestEndOfMessage() if exchange:
                if not exchange.is_websocket:
                    exchange.inbox.close()
                if exchange.task is None:
                    exchange.run(port.handle)
            case http_events.RequestProtocolError():
                self._hang_up()

    def _hang_up(self) -> None:
        if self._exchange is not None and self.child_layer is None:
            self._exchange.hang_up()


class _FlowExchange(Exchange):
    """A flow's request, as the addons have left it."""

    def __init__(self, stream: _FlowStream, captured: bool) -> None:
        request, self._host, self._server = stream.flow.request, stream.parent.host, stream.parent.server
        self._id = stream.stream_id
        headers = text_headers(request.headers.fields)
        if request.is_http2:
            self.protocol, headers = "h2", as_http1(headers, request.data.authority.decode("latin-1"))
        method, target = request.data.method.decode("latin-1"), request.data.path.decode("latin-1")
        route = Route(request.scheme, (ascii_host(request.host), request.port), captured)
        super().__init__(self._host.connection, route, method, target, headers)
        self.inbox = Inbox(lambda stop: None)  # mitmproxy holds the whole body anyway
        self._knows_chunks = request.is_http11
        self._head: http.Response | None = None
        """The head, until it is sent."""
        self._held: list[bytes] | None = None
        """The body so far, of an answer that is to go whole."""
        self._silent = self._upgraded = False

    def start(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        self.started, self._silent, self._upgraded = True, self.has_no_body(status), status == 101
        if self._upgraded:
            headers = [*headers, ("connection", "Upgrade"), ("upgrade", "websocket")]
        elif length is not None:
            headers = [*headers, ("content-length", str(length))]
            self._held = [] if length <= _WHOLE_LIMIT else None
        elif self._knows_chunks and not self._silent:
            headers = [*headers, ("transfer-encoding", "chunked")]
        version = b"HTTP/2.0" if self.protocol == "h2" else b"HTTP/1.1"
        told = wire_text(reason or phrase(status))
        self._head = http.Response(version, status, told, self._fields(headers), None, None, time.time(), None)

    def write(self, data: bytes) -> None:
        # A write of nothing, part of the way through a body, means that the rest is late or will not come.
        if self._held is not None and (data or not self._held):
            self._held += [data] if data else []
        else:
            self._flush(data, stream=True)

    def end(self, data: bytes = b"", trailers: Headers | None = None) -> None:
        self._flush(data, stream=False)
        if self._upgraded:
            self.abort(reset=False)
            return
        if trailers:
            self._host.send(http_events.ResponseTrailers(self._id, self._fields(trailers)))
        self.ended = True
        self.inbox.close()
        self._host.send(http_events.ResponseEndOfMessage(self._id))

    def abort(self, *, reset: bool, code: ErrorCodes = ErrorCodes.INTERNAL_ERROR) -> None:
        self.ended = True
        show = self.connection.reset if reset else self.connection.close
        if self._upgraded:
            self._host.after_hooks(show)
        else:
            self._host.send(_BreakOff(self._id, partial(self._reset_stream, code) if self.protocol == "h2" else show))

    def fail(self, ending: Ending, detail: str) -> None:
        if self._held is not None:
            self._flush(b"", stream=True)
        if self.protocol == "h2":
            fail_stream(self, ending, detail, lambda code: self.abort(reset=True, code=code))
        else:
            super().fail(ending, detail)

    def detach(self) -> Connection:
        raise not_http("a flow cannot take over its connection")

    def _flush(self, data: bytes, *, stream: bool) -> None:
        if (head := self._head) is not None:
            data, self._head, self._held = b"".join([*(self._held or ()), data]), None, None
            head.stream = stream and not self._upgraded
            self._host.send(http_events.ResponseHeaders(self._id, head))
            if self._upgraded:
                self._host.send(http_events.ResponseEndOfMessage(self._id))
        if data and not self._silent:
            self._host.send(http_events.ResponseData(self._id, data))

    def _fields(self, headers: Headers) -> http.Headers:
        return http.Headers(http2_fields(headers) if self.protocol == "h2" else wire_headers(headers))

    def _reset_stream(self, code: ErrorCodes) -> None:
        if isinstance(self._server, _http2.Http2Server) and not self._server.is_closed(self._id):
            self._server.h2_conn.reset_stream(self._id, code)
