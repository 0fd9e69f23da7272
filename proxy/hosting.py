"""Serving a client of a stock mitmdump, as the layer below mitmproxy's proxy mode.

Retape's listener ends TLS and tells protocols apart, as it does on its own port. HTTP is then read by a mitmproxy
layer, whose hooks go up to mitmproxy. A command to open a connection does not, so nothing below this layer can dial.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any

from mitmproxy import ctx
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator, Layer
from mitmproxy.proxy.layers.http import HttpLayer, _http1
from mitmproxy.utils.asyncio_utils import create_task

from retape.proxy.connection import Connection, Receiver
from retape.proxy.listener import Listener
from retape.proxy.protocols.table import Port
from retape.proxy.route import Route
from retape.proxy.session import ProxySession


class HostedListener(Listener):
    """A listener whose connections mitmproxy has accepted."""

    def admit(self, session: ProxySession, connection: Connection) -> Port:
        """Take charge of a connection. The port is for requests that it sends as to a proxy."""
        self._connections.add(connection)
        connection.when_lost.append(self._connections.discard)
        return self._port(session, None)

    def tunnel(self, session: ProxySession, connection: Connection, route: Route) -> None:
        self._spawn(session, connection, self._intercept(session, connection, route))


class _HostedConnection(Connection):
    """mitmproxy reads the socket, and is the one that asyncio tells of congestion."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        super().__init__()
        self._writer = writer
        self.connection_made(writer.transport)

    async def drain(self) -> None:
        with contextlib.suppress(OSError):
            await self._writer.drain()

    async def watch(self) -> None:
        try:
            await self._writer.wait_closed()
        except OSError as error:
            self.connection_lost(error)
        else:
            self.connection_lost(None)


class _Wake(events.Event):
    """There is work in the queue. A layer can yield commands only while it handles an event."""


class HostLayer(Layer):
    def __init__(
        self,
        context: Context,
        listener: HostedListener,
        session: ProxySession,
        route: Route | None,
        make_http: Callable[[HostLayer, Port, bool], HttpLayer],
    ) -> None:
        """`route` is None if the client speaks to a proxy. `make_http` is told whether it speaks HTTP/2."""
        super().__init__(context)
        self._listener, self._session, self._route, self._make_http = listener, session, route, make_http
        proxyserver: Any = ctx.master.addons.get("proxyserver")  # type: ignore[no-untyped-call]
        self._handler = proxyserver.connections[context.client.id]
        self.connection = _HostedConnection(self._handler.transports[context.client].writer)
        self.connection.http_server = self._start_http
        self._http: HttpLayer | None = None
        self._queue: deque[tuple[Layer, events.Event]] = deque()
        self._hooks: dict[commands.Command, Layer] = {}
        """The hooks that are running, and the layer that waits for each."""
        self._after_hooks: deque[Callable[[], None]] = deque()
        self._awake = False

    def send(self, event: events.Event) -> None:
        """Give the HTTP layer an event."""
        if self._http is not None:
            self._queue.append((self._http, event))
        self._wake()

    def after_hooks(self, step: Callable[[], None]) -> None:
        """Call `step` once all that was sent before has been through the addons."""
        self._after_hooks.append(step)
        self._wake()

    def open_tunnel(self, route: Route, unread: bytes) -> None:
        self._http = None
        self.connection.detach(unread)
        self._listener.tunnel(self._session, self.connection, route)

    def data_received(self, data: bytes) -> None:
        self.send(events.DataReceived(self.context.client, data))

    def peer_closed(self) -> None:
        self._wake()

    def _start_http(self, port: Port, http2: bool) -> Receiver:
        self._http = self._make_http(self, port, http2)
        self.send(events.Start())
        return self

    def _wake(self) -> None:
        if not self._awake:
            self._awake = True
            create_task(self._handler.server_event(_Wake()), name="retape", keep_ref=True)

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        self._awake = True
        try:
            self._receive(event)
            while self._queue or (self._after_hooks and not self._hooks):
                if self._queue:
                    yield from self._obey(*self._queue.popleft())
                else:
                    self._after_hooks.popleft()()
            if not self._hooks:
                self._close_if_done()
        except Exception as error:  # mitmproxy would only log it, and leave the client waiting
            self._session.fail(error)
            self._queue.clear()
            self._http = None
            self.connection.reset()
        finally:
            self._awake = False
        if self.connection.lost:
            yield commands.CloseConnection(self.context.client)

    def _receive(self, event: events.Event) -> None:
        connection = self.connection
        match event:
            case events.Start():
                closed = events.ConnectionClosed(self.context.client)
                # A request that is sent and forgotten still counts, so the layer learns of the loss after its hooks.
                connection.when_lost.append(lambda _: self.after_hooks(lambda: self.send(closed)))
                create_task(connection.watch(), name="retape", keep_ref=True)
                port = self._listener.admit(self._session, connection)
                if self._route is None:
                    connection.attach(self._start_http(port, False))
                else:
                    self._listener.tunnel(self._session, connection, self._route)
            case events.DataReceived():
                connection.data_received(event.data)
            case events.ConnectionClosed():
                connection.eof_received()
            case events.CommandCompleted():
                self._queue.append((self._hooks.pop(event.command), event))
            case events.MessageInjected():
                self.send(event)

    def _obey(self, layer: Layer, event: events.Event) -> CommandGenerator[None]:
        for command in layer.handle_event(event):
            match command:
                case commands.SendData() if command.connection is self.context.client:
                    self.connection.write(command.data)
                case commands.CloseConnection() if command.connection is self.context.client:
                    self.connection.close()
                case commands.StartHook():
                    self._hooks[command] = layer
                    yield command
                case commands.Log():
                    yield command

    def _close_if_done(self) -> None:
        if self._http is not None and self.connection.inbox.closed:
            server = self._http.connections[self.context.client]
            if isinstance(server, _http1.Http1Server) and server.state == server.wait:
                self.connection.close_if_gone()
            else:
                self.connection.close()
