"""The front door: accepts connections, opens tunnels, ends TLS, and gives each request to its run.

Nothing here, or in what it imports, can open a connection. Only a handler that is given a dialler can.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, cast

from retape.errors import InputError, LimitError
from retape.proxy import descriptors
from retape.proxy.authority import Authority
from retape.proxy.client_hello import HANDSHAKE, Hello, read_hello
from retape.proxy.connection import Connection, adopt, splice
from retape.proxy.exchange import Exchange
from retape.proxy.protocols.http1 import Http1Server, relay_request
from retape.proxy.protocols.table import Port, Vouch, WireProtocol, by_opening, first_bytes, known_alpn
from retape.proxy.route import CAPTURED, Address, Route
from retape.proxy.session import ProxySession, Router
from retape.store.events import Origin

_FIRST_WORD = 0.25
"""A client that is silent for this long may be waiting for the server to speak first."""

_LAST_WORDS = 0.1
"""At the end of a run, how long its connections get to show how they ended."""

_LAST_DELIVERY = 2.0
"""And how long bytes that the command sent just before it ended get to reach their host."""

_BACKLOG = 4096
_TURNS_TO_ACCEPT = 10


class Listener:
    def __init__(
        self,
        authority: Authority,
        session: ProxySession | None = None,
        *,
        router: Router | None = None,
        unrouted: Callable[[Exception], None] | None = None,
        local: Callable[[str, int], socket.socket | None] = lambda host, port: None,
        rename: Callable[[str], str] | None = None,
    ) -> None:
        """Serve one `session`, or for each request the one that `router` picks.

        `unrouted` is told of an error that belongs to no run. `local` returns a connected socket if an address is a
        server that the agent itself runs. `rename` returns the name behind an address that the run's DNS made up.
        """
        self._authority, self._session, self._router = authority, session, router
        self._unrouted, self._local, self._rename = unrouted, local, rename
        self._servers: list[asyncio.Server] = []
        self._connections: set[Connection] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def serve(self, sock: socket.socket, destination: Callable[[socket.socket], Address] | None = None) -> None:
        """Accept on `sock`: as a proxy, or with `destination` as the place where the kernel sends connections."""
        opened = partial(self.accept, destination=destination)
        loop = asyncio.get_running_loop()
        sock = cast(socket.socket, descriptors.Accepting(sock, partial(self._fail, self._session)))
        self._servers.append(await loop.create_server(partial(Connection, opened), sock=sock, backlog=_BACKLOG))

    def accept(self, connection: Connection, destination: Callable[[socket.socket], Address] | None = None) -> None:
        self._connections.add(connection)
        connection.when_lost.append(self._connections.discard)
        if destination is None or self._session is None:
            connection.attach(Http1Server(connection, self._port(self._session, None)))
        else:
            self._spawn(self._session, connection, self._captured(self._session, connection, destination))

    def take(self, session: ProxySession, connection: Connection, address: Address) -> None:
        """Serve a connection that was accepted elsewhere, and whose client meant it to go to `address`."""
        self._connections.add(connection)
        connection.when_lost.append(self._connections.discard)
        session.own(connection)
        self._spawn(session, connection, self._intercept(session, connection, Route("http", address, True)))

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
                while self._tasks and any(connection.inbox for connection in self._connections):
                    await asyncio.wait(self._tasks, timeout=_LAST_WORDS)
        for connection in list(self._connections):
            connection.transport.abort()
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _port(self, session: ProxySession | None, route: Route | None) -> Port:
        return Port(route, partial(self._request, session, route is None), partial(self._fail, session))

    def _fail(self, session: ProxySession | None, error: Exception) -> None:
        if session is not None:
            session.fail(error)
        elif self._unrouted is not None:
            self._unrouted(error)

    def _spawn(self, session: ProxySession, connection: Connection, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                session.fail(error)
                connection.reset()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)

    async def _request(self, session: ProxySession | None, to_proxy: bool, exchange: Exchange) -> None:
        """Whatever is raised here fails the run. The client gets an error, never a hang."""
        task = asyncio.current_task()
        assert task is not None
        try:
            if to_proxy or exchange.method == "CONNECT":
                self._restore_name(exchange)
            if self._router is not None:
                session = await self._router(exchange, session)
            if session is None:
                return
            if exchange.method == "CONNECT":
                self._open_tunnel(session, exchange)
            elif to_proxy and not exchange.direct and (sock := self._local(*exchange.address)):
                await relay_request(exchange, await adopt(sock))
            else:
                self._tasks.add(task)
                await session.handle(exchange)
        except Exception as error:
            self._fail(session, error)
            await give_up(exchange, error)
        finally:
            self._tasks.discard(task)

    def _restore_name(self, exchange: Exchange) -> None:
        if self._rename is not None and (host := self._rename(exchange.origin.host)) != exchange.origin.host:
            exchange.origin, exchange.address = exchange.origin._replace(host=host), (host, exchange.origin.port)

    def _open_tunnel(self, session: ProxySession, exchange: Exchange) -> None:
        connection = exchange.detach()
        connection.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        session.own(connection)
        route = Route("http", exchange.address, CAPTURED in exchange.fields, exchange.via)
        self._spawn(session, connection, self._tunnel(session, connection, route))

    async def _captured(
        self, session: ProxySession, connection: Connection, destination: Callable[[socket.socket], Address]
    ) -> None:
        try:
            address = destination(connection.socket)
        except OSError:  # the client has already left
            connection.reset()
        else:
            await self._tunnel(session, connection, Route("http", address, True))

    async def _tunnel(self, session: ProxySession, connection: Connection, route: Route) -> None:
        if sock := self._local(*route.address):
            await splice(connection, await adopt(sock))
        else:
            await self._intercept(session, connection, route)

    async def _intercept(self, session: ProxySession, connection: Connection, route: Route) -> None:
        tls = route.scheme == "https"
        carry = partial(session.passthrough.carry, connection, route.address, tls=tls)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_WORD):
                await connection.inbox.ready()
        if not connection.inbox and not connection.inbox.closed and await carry():
            return
        if not connection.inbox:
            connection.close()
        elif await self._speak(session, connection, route, by_opening(opening := await first_bytes(connection))):
            return
        elif opening.startswith(HANDSHAKE) and not tls and _may_be_known(hello := await read_hello(connection)):
            if await self._end_tls(session, connection, route, hello):
                await self._intercept(session, connection, route._replace(scheme="https"))
        else:
            await carry()

    async def _speak(
        self, session: ProxySession, connection: Connection, route: Route, protocol: WireProtocol | None
    ) -> bool:
        """Serve the connection, if this run can make events of its protocol."""
        if protocol is None or (protocol.since_format > 1 and protocol.since_format > session.passthrough.format):
            return False

        async def start_tls(vouch: Vouch | None) -> bool:
            return await self._end_tls(session, connection, route, await read_hello(connection), vouch)

        await protocol.serve(
            connection, self._port(session, route)._replace(start_tls=start_tls, may_dial=session.passthrough.may_dial)
        )
        return True

    async def _end_tls(
        self, session: ProxySession, connection: Connection, route: Route, hello: Hello, vouch: Vouch | None = None
    ) -> bool:
        host = hello.server_name or route.address[0]
        protocol = next(iter(known_alpn(hello.protocols)), None)
        origin = Origin("https", host if route.captured else route.address[0], route.address[1])
        # Asking the origin would go around a proxy that the client has chosen.
        may_ask = protocol != "h2" and "h2" in hello.protocols and route.via is None
        if may_ask and await session.passthrough.prefers_http2(origin, route.address):
            protocol = "h2"
        # A client that verifies must not trust a server through Retape that it would not trust directly.
        trusted = vouch is None or await vouch(host)
        context = (self._authority.server_context if trusted else self._authority.untrusted_context)(host, protocol)
        connection.server_name = hello.server_name
        try:
            await connection.start_tls(context)
        except OSError as error:
            session.warn(
                _distrust_hint(host, error, self._authority) if trusted else _private_ca_hint(host, self._authority)
            )
            connection.close()
            return False
        return True


def _may_be_known(hello: Hello) -> bool:
    return not hello.protocols or bool(known_alpn(hello.protocols))


async def give_up(exchange: Exchange, error: Exception) -> None:
    """End an exchange whose handler raised."""
    exchange.tap = None
    if not exchange.started:
        reason = error if isinstance(error, LimitError | InputError) else "the reason is on Retape's stderr."
        await exchange.refuse(f"Retape could not handle this request: {reason}")
    elif not exchange.ended:
        exchange.abort(reset=True)


def _private_ca_hint(host: str, authority: Authority) -> str:
    return (
        f"a client verifies {host}, whose certificate Retape cannot trust. Pass the server's CA with --upstream-ca, "
        f"and if the client has its own list of CAs, add {authority.certificate} to it. Or make the call in a "
        "@retape.boundary function, whose TLS Retape leaves alone."
    )


def _distrust_hint(host: str, error: OSError, authority: Authority) -> str:
    what = "rejected" if isinstance(error, ssl.SSLError) else "hung up on"
    return (
        f"a client {what} Retape's certificate for {host}. If it has its own list of CAs, and so ignores "
        f"SSL_CERT_FILE, REQUESTS_CA_BUNDLE and NODE_EXTRA_CA_CERTS, add {authority.certificate} to that list "
        "(its verify=, ca or trust store setting), or turn its certificate pinning off."
    )
