"""The front door: accepts connections, opens tunnels, ends TLS, and gives each request to an addon.

Nothing here, or in what it imports, can open a connection. Only an addon that imports
`proxy.dialling` can.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from retape.errors import InputError, LimitError
from retape.proxy.addon import Addon, Router
from retape.proxy.authority import Authority
from retape.proxy.connection import Connection, adopt, splice
from retape.proxy.exchange import Exchange
from retape.proxy.own_server import relay_request
from retape.proxy.port import Port
from retape.proxy.protocols.http1 import Http1Server
from retape.proxy.refusals import refuse
from retape.proxy.route import Address, Route
from retape.proxy.sniffing import Hello, Spoken, read_hello, sniff
from retape.store.events import Origin

_FIRST_WORD = 0.25
"""A client that is silent for this long may be waiting for the server to speak first."""

_LAST_WORDS = 0.1
"""At the end of a run, how long its connections get to show how they ended."""

_LAST_DELIVERY = 2.0
"""And how long bytes that the command sent just before it ended get to reach their host."""

_HTTP1 = ("http/1.1", "http/1.0")
_BACKLOG = 4096
_TURNS_TO_ACCEPT = 10


class Listener:
    def __init__(self, authority: Authority, addon: Addon, router: Router | None = None) -> None:
        self.local: Callable[[str, int], socket.socket | None] | None = None
        """Gives a connected socket if the address is a server that the agent itself runs."""
        self.rename: Callable[[str], str] | None = None
        """Gives the name behind an address that the run's own DNS made up."""
        self._authority, self._addon, self._router = authority, addon, router
        self._servers: list[asyncio.Server] = []
        self._links: set[Connection] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def serve(self, sock: socket.socket, destination: Callable[[socket.socket], Address] | None = None) -> None:
        """Accept on `sock`: as a proxy, or with `destination` as the place where the kernel sends connections."""
        opened = partial(self.accept, destination=destination)
        loop = asyncio.get_running_loop()
        self._servers.append(await loop.create_server(partial(Connection, opened), sock=sock, backlog=_BACKLOG))

    def accept(self, link: Connection, destination: Callable[[socket.socket], Address] | None = None) -> None:
        self._links.add(link)
        link.when_lost.append(self._links.discard)
        if destination is None:
            link.attach(Http1Server(link, Port(None, self._proxy_request, self._addon.fail)))
        else:
            self._spawn(self._addon, link, self._captured(link, destination))

    async def close(self) -> None:
        # A command may send a request and exit at once. Accepting and reading it takes a few turns of the loop.
        for _ in range(_TURNS_TO_ACCEPT):
            await asyncio.sleep(0)
        for server in self._servers:
            server.close()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_LAST_WORDS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_DELIVERY):
                while self._tasks and any(link.inbox for link in self._links):
                    await asyncio.wait(self._tasks, timeout=_LAST_WORDS)
        for link in list(self._links):
            link.transport.abort()
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _spawn(self, addon: Addon, link: Connection, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                addon.fail(error)
                link.reset()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)

    async def _answer(self, addon: Addon, exchange: Exchange) -> None:
        """An addon that raises fails the run. The client gets an error, never a hang."""
        task = asyncio.current_task()
        assert task is not None
        self._tasks.add(task)
        try:
            if exchange.method == "CONNECT":
                self._open_tunnel(addon, exchange)
            else:
                await addon.exchange(exchange)
        except Exception as error:
            _give_up(addon, exchange, error)
        finally:
            self._tasks.discard(task)

    async def _proxy_request(self, exchange: Exchange) -> None:
        addon: Addon | None = self._addon
        self._restore_name(exchange)
        try:
            if self._router is not None:
                addon = await self._router(exchange)
            if addon is None:
                return
            if exchange.method != "CONNECT" and not exchange.direct and (sock := self._own_server(exchange.address)):
                await relay_request(exchange, await adopt(sock))
            else:
                await self._answer(addon, exchange)
        except Exception as error:
            _give_up(addon or self._addon, exchange, error)

    def _restore_name(self, exchange: Exchange) -> None:
        if self.rename is not None and (host := self.rename(exchange.origin.host)) != exchange.origin.host:
            exchange.origin, exchange.address = exchange.origin._replace(host=host), (host, exchange.origin.port)

    def _open_tunnel(self, addon: Addon, exchange: Exchange) -> None:
        self._restore_name(exchange)
        link = exchange.detach()
        link.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self._spawn(addon, link, self._tunnel(addon, link, Route("http", exchange.address, False, exchange.via)))

    def _own_server(self, address: Address) -> socket.socket | None:
        return self.local(*address) if self.local else None

    async def _captured(self, link: Connection, destination: Callable[[socket.socket], Address]) -> None:
        try:
            address = destination(link.socket)
        except OSError:  # the client has already left
            link.reset()
        else:
            await self._tunnel(self._addon, link, Route("http", address, True))

    async def _tunnel(self, addon: Addon, link: Connection, route: Route) -> None:
        if sock := self._own_server(route.address):
            await splice(link, await adopt(sock))
        else:
            await self._intercept(addon, link, route)

    async def _intercept(self, addon: Addon, link: Connection, route: Route) -> None:
        tls = route.scheme == "https"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_WORD):
                await link.inbox.ready()
        if not link.inbox and not link.inbox.closed and await addon.silent(link, route.address, tls=tls):
            return
        if not link.inbox:
            link.close()
            return
        port = Port(route, partial(self._answer, addon), addon.fail)
        match await sniff(link):
            case Spoken.HTTP1:
                link.attach(Http1Server(link, port))
            case Spoken.HTTP2:
                from retape.proxy.protocols.http2 import Http2Server

                link.attach(Http2Server(link, port))
            case Spoken.TLS if not tls and _may_be_http(hello := await read_hello(link)):
                if await self._end_tls(addon, link, route, hello):
                    await self._intercept(addon, link, route._replace(scheme="https"))
            case _:
                await addon.not_http(link, route.address, tls=tls)

    async def _end_tls(self, addon: Addon, link: Connection, route: Route, hello: Hello) -> bool:
        host = hello.server_name or route.address[0]
        protocol = next((name for name in _HTTP1 if name in hello.protocols), None)
        origin = Origin("https", host if route.captured else route.address[0], route.address[1])
        # Asking the origin would go around a proxy that the client has chosen.
        if "h2" in hello.protocols and (
            protocol is None or (route.via is None and await addon.prefers_http2(origin, route.address))
        ):
            protocol = "h2"
        context, link.server_name = self._authority.server_context(host, protocol), hello.server_name
        try:
            await link.start_tls(context)
        except OSError as error:
            addon.warn(_distrust_hint(host, error, self._authority))
            link.close()
            return False
        return True


def _may_be_http(hello: Hello) -> bool:
    return not hello.protocols or any(name in hello.protocols for name in (*_HTTP1, "h2"))


def _give_up(addon: Addon, exchange: Exchange, error: Exception) -> None:
    addon.fail(error)
    if not exchange.started:
        reason = error if isinstance(error, LimitError | InputError) else "the reason is on Retape's stderr."
        refuse(exchange, f"Retape could not handle this request: {reason}")
    elif not exchange.ended:
        exchange.abort(reset=True)


def _distrust_hint(host: str, error: OSError, authority: Authority) -> str:
    what = "rejected" if isinstance(error, ssl.SSLError) else "hung up on"
    return (
        f"a client {what} Retape's certificate for {host}. If it has its own list of CAs, and so ignores "
        f"SSL_CERT_FILE, REQUESTS_CA_BUNDLE and NODE_EXTRA_CA_CERTS, add {authority.certificate} to that list "
        "(its verify=, ca or trust store setting), or turn its certificate pinning off."
    )
