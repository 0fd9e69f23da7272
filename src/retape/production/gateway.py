"""The published port: a reverse proxy that gives each request a trace context, and leads nowhere but to the server."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Awaitable, Callable
from functools import partial

from retape.boundaries.tracing import RECORDING
from retape.production.attribution import Attribution
from retape.production.capture import CapturedRun
from retape.production.session import ServerSession
from retape.production.trace_context import UNRECORDED, traced
from retape.proxy.authority import Authority
from retape.proxy.connection import Connection
from retape.proxy.dialling import Dialler, Failure
from retape.proxy.exchange import Exchange, Tap
from retape.proxy.listener import Listener
from retape.proxy.protocols.http1 import Http1Exchange
from retape.proxy.route import Address
from retape.proxy.session import ProxySession
from retape.proxy.upstream import Upstream
from retape.session.live import Live
from retape.store.events import Ending, Headers, Origin, header, without

type Connect = Callable[[], Awaitable[Connection]]
"""Opens a connection to the server, or raises Failure."""

DRAIN = 20.0
"""How long the requests that are under way get, once Retape has been told to stop."""

_KEEP = "retape-keep"
_PATIENCE, _LOOK_EVERY = 5.0, 0.05
"""A request waits for a server that is starting, or starting again."""
_BACKLOG = 4096


class Gateway:
    def __init__(
        self, authority: Authority, session: ServerSession, attribution: Attribution, connect: Connect, port: int
    ) -> None:
        """`port` is the server's."""
        self._session, self._attribution, self._origin = session, attribution, Origin("http", "localhost", port)
        # gunicorn closes an idle connection after 2 s, and a request that is sent at that moment is lost.
        self._upstream = Upstream(_ServerDialler(self._open_connection), reuse_within=1.0)
        self._live = Live(self._upstream, session)
        self._listener = Listener(authority, router=self._serve, unrouted=session.fail)
        self._connect, self._connected, self._has_user = connect, False, False
        self._server: asyncio.Server | None = None
        self._under_way: set[Exchange] = set()

    async def open(self, sock: socket.socket) -> None:
        opened = partial(Connection, self._listener.accept)
        self._server = await asyncio.get_running_loop().create_server(opened, sock=sock, backlog=_BACKLOG)

    async def drain(self, seconds: float = DRAIN) -> None:
        """Take no more connections, and wait for the responses that are under way."""
        if self._server is not None:
            self._server.close()
            self._server = None
        for exchange in self._under_way:
            _make_last(exchange)
        deadline = time.monotonic() + seconds
        await self._session.catch_up()
        while time.monotonic() < deadline and any(not each.is_websocket for each in self._under_way):
            await asyncio.sleep(_LOOK_EVERY)

    async def close(self) -> None:
        await self._listener.close()
        self._upstream.close()
        await self._session.catch_up()

    async def _open_connection(self) -> Connection:
        connection = await self._connect()
        self._connected = True
        self._check_startup()
        return connection

    def _check_startup(self) -> None:
        """Start-up lasts until a user's request can have reached the server. A health check is no user's."""
        if self._connected and self._has_user:
            self._attribution.end_startup()

    async def _serve(self, exchange: Exchange, _: ProxySession | None) -> None:
        if exchange.method == "CONNECT":
            exchange.answer(405, [], b"")
            return
        # Whatever host a client names, in its Host header or in an absolute URL, it gets the server.
        exchange.origin, exchange.address = self._origin, self._origin[1:]
        if self._server is None:
            _make_last(exchange)
        background = self._session.keyer.background_at(exchange.method, self._origin, exchange.target)
        key = UNRECORDED if background or exchange.is_websocket else os.urandom(8).hex()
        exchange.headers, trace_id = traced(without(_with_client(exchange), RECORDING), key)
        self._has_user |= not background
        self._check_startup()
        self._under_way.add(exchange)
        try:
            with contextlib.ExitStack() as stack:
                if key != UNRECORDED:
                    run = stack.enter_context(self._attribution.request(exchange, key, trace_id))
                    assert exchange.tap is not None
                    exchange.tap = _MarkTap(exchange.tap, run)
                exchange.headers = [*exchange.headers, (RECORDING, "1")]
                await self._live.handle(exchange)
        finally:
            self._under_way.discard(exchange)


def _make_last(exchange: Exchange) -> None:
    """Tell the client not to send another request on this connection."""
    if isinstance(exchange, Http1Exchange) and not exchange.started:
        exchange.keep_alive = False


def _with_client(exchange: Exchange) -> Headers:
    """The server sees every connection come from Retape. A load balancer's own word on the client stands."""
    peer = exchange.connection.transport.get_extra_info("peername")
    if not peer or "x-forwarded-for" in exchange.fields:
        return exchange.headers
    return [*exchange.headers, ("x-forwarded-for", str(peer[0]).removeprefix("::ffff:"))]


class _MarkTap:
    """Takes the server's mark out of its response, which the client then gets without it."""

    def __init__(self, tap: Tap, run: CapturedRun) -> None:
        self._tap, self._run = tap, run

    def head(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        if (mark := header(headers, _KEEP)) is not None:
            self._run.mark, headers[:] = mark, without(headers, _KEEP)
        self._tap.head(status, reason, headers, length)

    async def body(self, pieces: list[bytes]) -> None:
        await self._tap.body(pieces)

    async def end(self, pieces: list[bytes], trailers: Headers, ending: Ending, detail: str) -> Ending:
        return await self._tap.end(pieces, trailers, ending, detail)


class _ServerDialler(Dialler):
    def __init__(self, connect: Connect) -> None:
        super().__init__(None, {})
        self._connect = connect

    async def open_raw(self, address: Address) -> Connection:
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                return await self._connect()
            except Failure:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_LOOK_EVERY)
