"""Connects a running command's sockets to the proxy, and to the servers that the command itself runs."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from retape.proxy.connection import Connection
from retape.proxy.listener import Listener
from retape.proxy.route import Address
from retape.sandbox.addresses import is_local
from retape.sandbox.channel import Answer
from retape.sandbox.datagrams import Datagrams
from retape.sandbox.local_services import LocalServices
from retape.sandbox.loopback import Loopback
from retape.sandbox.names import Names
from retape.sandbox.outside import OTHER, ConnectionAttempt, Outside, Reporting, Way
from retape.sandbox.peers import with_program
from retape.sandbox.process import Process, Sockets

if TYPE_CHECKING:
    from retape.proxy.authority import Authority
    from retape.proxy.session import ProxySession


@contextlib.asynccontextmanager
async def serving(
    process: Process,
    sockets: Sockets,
    loopback: Loopback,
    authority: Authority,
    session: ProxySession,
    outside: Outside,
    services: LocalServices,
) -> AsyncIterator[None]:
    names = Names()

    def destination(connection: socket.socket) -> tuple[str, int]:
        address, port, *_ = connection.getsockname()
        return names.host(address), port

    def reach_local(transport: str, host: str, port: int) -> socket.socket | None:
        kind = socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM
        if sock := services.connect(kind, port) if is_local(host) and port in services.ports else None:
            outside.leave_alone(ConnectionAttempt(transport, host, port))
        return sock

    servers = OwnServers(process, loopback, sockets.proxy.getsockname()[1], partial(reach_local, "tcp"))
    listener = Listener(authority, session, local=servers.claim, rename=names.host if process.network else None)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(servers.close)
        stack.push_async_callback(listener.close)
        await listener.serve(sockets.proxy)
        if channel := process.socket_calls:
            answer = partial(_answer_call, outside, loopback.recording, partial(listener.take, session))
            stack.enter_context(channel.answering(answer, session.fail))
        if network := process.network:
            datagrams = Datagrams(names, session, loopback.recording, partial(reach_local, "udp"))
            stack.enter_context(network.steering(loopback, names, datagrams))
            for listening in network.transparent:
                await listener.serve(listening, destination=destination)
        for listening in sockets.published:
            servers.publish(listening)
        yield
    outside.add_to(run := cast(Reporting, session))
    if process.socket_calls is None:
        run.report.unwatched = "Unix sockets" if process.network else "direct connections"
    for host, port in loopback.unexplained():
        session.passthrough.allows("tcp", host, port)


def _answer_call(outside: Outside, recording: bool, take: Callable[[Connection, Address], None], *call: Any) -> Answer:
    """Decide on one of the command's `connect` or `sendto` calls."""
    attempt = ConnectionAttempt(*call)
    if attempt.is_unix:
        way = outside.unix_way(with_program(attempt) if recording else attempt)
    # A resolver connects a UDP socket to each address of a host, to rank them, and sends nothing.
    elif attempt.server != OTHER or (attempt.transport == "udp" and attempt.connects and attempt.port in (80, 443)):
        way = Way.DIRECT
    else:
        way = outside.leave_alone(attempt)
    if way is not Way.TUNNEL:
        return errno.ECONNREFUSED if way is Way.NOWHERE else None, []
    near, far = socket.socketpair()
    adopt_soon(near, lambda connection: take(connection, (attempt.host, 0)))
    return None, [far]


def adopt_soon(sock: socket.socket, opened: Callable[[Connection], None]) -> None:
    """Make a connection of a connected socket, from code that cannot wait."""
    loop = asyncio.get_running_loop()
    _adopting.add(task := loop.create_task(loop.connect_accepted_socket(partial(Connection, opened), sock)))
    task.add_done_callback(_adopting.discard)


_adopting: set[asyncio.Task[Any]] = set()

# A proxy has accepted a connection before it learns that the port is closed, and clients that wait for a
# server expect a refusal, not a hang-up. Holding the connection for a while spares most of them that.
_PATIENCE, _LOOK_EVERY = 2.0, 0.05
_DIAL = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class OwnServers:
    """Joins connections to the servers that the command runs. These are not recorded."""

    def __init__(
        self, process: Process, loopback: Loopback, proxy_port: int, local: Callable[[str, int], socket.socket | None]
    ) -> None:
        """`local` connects to a port that the `local` setting lists."""
        self._local = local
        self._process = process
        self._loopback = loopback
        self._proxy_port = proxy_port
        self._tasks: set[asyncio.Task[None]] = set()

    def claim(self, host: str, port: int) -> socket.socket | None:
        """A connection to stand for `host:port`, or None if that is for the run to record or replay."""
        if port == self._proxy_port or not is_local(host):
            return None
        # On the host's network a tool's port cannot be the command's too, which saves the search.
        if self._process.network is None and self._loopback.is_tool(port):
            return None
        if server := self._connect(port) or self._local(host, port):
            return server
        if self._loopback.claims(host, port, lambda: self._host_listens(host, port)):
            return None
        near, far = socket.socketpair()
        self._start(self._join_when_up(far, port))
        return near

    def publish(self, listening: socket.socket) -> None:
        listening.setblocking(False)
        self._start(self._accept(listening))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _host_listens(self, host: str, port: int) -> bool:
        addresses = self._process.host_listening(port)
        if addresses is None and self._loopback.recording:
            from retape.sandbox.forwarding import accepts_connections

            found = accepts_connections(host, port)
        else:
            found = bool(addresses)
        # The command's own server may have come up since it was looked for.
        return found and not self._process.listening(port)

    def _connect(self, port: int) -> socket.socket | None:
        return connect_to_own(self._process, self._loopback, port)

    async def _accept(self, listening: socket.socket) -> None:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listening)
            except OSError:
                await asyncio.sleep(_LOOK_EVERY)
            else:
                _send_at_once(client)
                self._start(self._join_when_up(client, listening.getsockname()[1]))

    async def _join_when_up(self, client: socket.socket, port: int) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _PATIENCE
        with client:
            while (server := self._connect(port)) is None:
                if loop.time() > deadline:
                    return
                await asyncio.sleep(_LOOK_EVERY)
            with server:
                client.setblocking(False)
                await asyncio.gather(_copy(client, server), _copy(server, client))


def connect_to_own(process: Process, loopback: Loopback, port: int) -> socket.socket | None:
    """Dials only a socket that the command holds, so replay may call this too."""
    for address in process.listening(port):
        loopback.note_own(port)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            server = stack.enter_context(process.new_socket(family))
            # Waiting for a server whose backlog is full would stall the run, so on Linux the first write waits.
            # macOS and Windows fail a write to a socket that is still connecting.
            server.settimeout(0 if sys.platform == "linux" else _PATIENCE)
            with contextlib.suppress(BlockingIOError):
                server.connect((_DIAL.get(address, address), port))
            server.setblocking(False)
            _send_at_once(server)
            stack.pop_all()
            return server
    return None


def _send_at_once(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):  # macOS refuses any option once the peer has reset the connection.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


async def _copy(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while data := await loop.sock_recv(source, 1 << 16):
            await loop.sock_sendall(sink, data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
