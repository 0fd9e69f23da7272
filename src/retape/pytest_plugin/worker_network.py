"""In the worker: carries out the router's decisions, for Python's sockets and for the calls that the kernel stops.

pytest's process asks about its own sockets on the control port: one line of JSON on a new connection, and one in
answer. So any thread or fork may ask. After `join`, that connection is the one that the test asked for.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import json
import re
import socket
import sys
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from retape.errors import RetapeError
from retape.proxy.authority import Authority
from retape.proxy.client_hello import HANDSHAKE
from retape.proxy.connection import Connection, splice
from retape.proxy.listener import Listener
from retape.proxy.protocols.table import by_opening, first_bytes
from retape.pytest_plugin.steering import ConnectionRouter
from retape.pytest_plugin.worker_runs import Dial
from retape.sandbox.addresses import is_local
from retape.sandbox.channel import Answer
from retape.sandbox.datagrams import Datagrams
from retape.sandbox.environment import client_variables
from retape.sandbox.names import Names
from retape.sandbox.outside import NOBODY, OTHER, OWN, ConnectionAttempt, Way, is_system_socket
from retape.sandbox.peers import with_server
from retape.sandbox.serving import adopt_soon
from retape.session.session import Session

if TYPE_CHECKING or sys.platform == "linux":
    from retape.pytest_plugin.watcher import Pair, Watcher, loopback_pair

_DNS_PORT = 53
_FIRST_WORD = 0.25
_LINE_LIMIT = 4 << 20
_MOST_FLOWS = 128
_RESOLVER = re.compile("nscd|resolve|avahi")
_UNROUTED = (
    "a connection to {} did not go through Retape's patch of socket.connect, and was blocked. A fixture or a library "
    "has put the original back, or uses _socket itself. Turn that off for marked tests."
)


@dataclass(slots=True)
class _Run:
    session: Session
    router: ConnectionRouter
    datagrams: Datagrams
    dial: Dial
    connections: set[Connection] = field(default_factory=set)
    flows: list[socket.socket] = field(default_factory=list)


class _TypedNames(Names):
    """With `ndots` raised, as in Kubernetes, a resolver first asks for a name with a search domain added."""

    def __init__(self) -> None:
        super().__init__(on_loopback=True)
        settings = ""
        with contextlib.suppress(OSError), open("/etc/resolv.conf", errors="replace") as file:
            settings = file.read().lower()
        self._suffix = "." + ["", *re.findall(r"(?m)^(?:search|domain)\s+(\S+)", settings)][-1].rstrip(".")
        self._dots = int(["1", *re.findall(r"(?m)^options.*ndots:(\d+)", settings)][-1])

    def for_python(self, name: str) -> str:
        return super().addresses(name.lower())[0]

    def addresses(self, name: str, public: bool = True) -> tuple[str, str]:
        typed = name.removesuffix(self._suffix)
        return super().addresses(typed if self._dots > 1 and typed.count(".") < self._dots else name)


class WorkerNetwork:
    def __init__(
        self, listener: Listener, authority: Authority, url: str, pytest: int, watcher: Watcher | None
    ) -> None:
        """`url` is the proxy's, and `pytest` a process id."""
        self._listener, self._authority, self._url = listener, authority, url
        self._pytest, self._watcher = pytest, watcher
        self._names = _TypedNames()
        self._runs: list[_Run | None] = []
        """None stands for a pause."""
        self._tasks: set[asyncio.Task[None]] = set()
        self.filtered = False
        """Whether pytest's process is under the seccomp filter."""

    def begin(
        self, session: Session, opening: Mapping[str, Any], environ: Mapping[str, str], dial: Dial
    ) -> ConnectionRouter:
        """`dial` opens a connection to a database, in a run that may."""
        passed = re.findall(r"tcp://localhost:(\d+)", " ".join(opening.get("unrecorded", ())))
        databases = [int(port) for port in passed]
        moved = sum(self._inspect(ConnectionAttempt("tcp", "localhost", port)).server == NOBODY for port in databases)
        router = ConnectionRouter(session, session.spec.settings, opening, environ, moved, databases)
        self._enter(_Run(session, router, Datagrams(self._names, session, not router.replays), dial))
        return router

    def pause(self) -> None:
        self._enter(None)

    def leave(self) -> None:
        """End the last run or pause."""
        if run := self._runs.pop():
            while run.flows:
                _close_flow(run.flows.pop())
            run.datagrams.close()
        self._switch()

    @property
    def current(self) -> _Run | None:
        return self._runs[-1] if self._runs else None

    async def hang_up(self) -> None:
        """Close the run's connections, so that no pool keeps one for use outside it."""
        for connection in list(self.current.connections if self.current else ()):
            connection.close()
        await asyncio.sleep(0)

    def note_used(self, transport: str, host: str, port: int) -> None:
        """For a connection that was open before the run began, and was used in it."""
        attempt = self._inspect(ConnectionAttempt(transport, self._names.host(host), port))
        if (run := self.current) and attempt.server == OTHER and not is_system_socket(host):
            run.router.outside.leave_alone(attempt)

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        """What leads a subprocess to the proxy, on top of `base`."""
        variables = client_variables(self._url, self._authority, base)
        local = self.current.session.spec.settings.local if self.current else ()
        exempt = [f"{host}:{port}" for port in local if isinstance(port, int) for host in ("localhost", "127.0.0.1")]
        return variables | dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(exempt))

    async def serve(self, control: socket.socket) -> None:
        def opened(connection: Connection) -> None:
            self._spawn(self._answer_python(connection))

        self._server = await asyncio.get_running_loop().create_server(partial(Connection, opened), sock=control)

    def fail(self, error: Exception) -> None:
        if self.current:
            self.current.session.fail(error)

    def answer_call(self, *fields: Any) -> Answer:
        """Decide on a call that the kernel has stopped."""
        if (run := self.current) is None or self._watcher is None:
            return None, []
        spelled = ConnectionAttempt(*fields)
        if spelled.is_unix and is_system_socket(spelled.host):
            return errno.ENOENT if _RESOLVER.search(spelled.host) else None, []
        attempt = spelled._replace(host=self._names.host(spelled.host))
        if attempt.host != spelled.host:
            attempt = attempt._replace(server=OTHER)
        elif attempt.server == OTHER:
            attempt = self._inspect(attempt)
        if attempt.transport == "udp" and attempt.server != OWN and attempt.connects:
            is_lookup = attempt.port == _DNS_PORT
            if is_lookup or attempt.host != spelled.host or (run.router.replays and not is_local(attempt.host)):
                return self._carry_datagrams(run, spelled, self._watcher.exact_pair(spelled))
        if (way := run.router.way(attempt, in_python=False)) is not Way.TUNNEL:
            return errno.ECONNREFUSED if way is Way.NOWHERE else None, []
        if not attempt.connects:  # TCP Fast Open. Clients fall back to `connect`.
            return errno.EOPNOTSUPP, []
        if attempt.is_unix:
            near, far = socket.socketpair()
        else:
            near, far = self._watcher.exact_pair(spelled) or loopback_pair("tcp", ipv6=attempt.ipv6)
        adopt_soon(near, partial(self._take, run, attempt))
        return None, [far]

    def _carry_datagrams(self, run: _Run, attempt: ConnectionAttempt, pair: Pair | None) -> Answer:
        """A connected UDP socket may never send, as when a resolver ranks addresses. So only a datagram counts."""
        if pair is None and attempt.port == _DNS_PORT:
            # Resolvers check who answers, so without a namespace the look-up has to be a real one.
            is_blocked = run.router.replays and run.router.outside.leave_alone(attempt) is Way.NOWHERE
            return errno.ECONNREFUSED if is_blocked else None, []
        near, far = pair or loopback_pair("udp", ipv6=attempt.ipv6)

        def reply(data: bytes) -> None:
            with contextlib.suppress(OSError):
                near.send(data)

        def read() -> None:
            with contextlib.suppress(OSError):
                run.datagrams.receive(near.recv(1 << 16), near.getpeername()[:2], attempt[1:3], reply)

        near.setblocking(False)
        asyncio.get_running_loop().add_reader(near, read)
        run.flows.append(near)
        if len(run.flows) > _MOST_FLOWS:
            _close_flow(run.flows.pop(0))
        return None, [far]

    async def _answer_python(self, connection: Connection) -> None:
        line = b""
        while not line.endswith(b"\n") and len(line) < _LINE_LIMIT and (more := await connection.inbox.read()):
            line += more
        run, attempt = self.current, None
        try:
            match json.loads(line):
                case ["address", str(name)]:
                    answer: object = self._names.for_python(name)
                case ["variables", dict(base)]:
                    answer = self.variables(base)
                case ["server", int(port)]:
                    answer = self._inspect(ConnectionAttempt("tcp", "localhost", port)).server
                case ["way", str(transport), str(host), int(port)]:
                    answer = self._python_way(run, ConnectionAttempt(transport, self._names.host(host), port))
                case ["join", str(transport), str(host), int(port)]:
                    attempt, answer = ConnectionAttempt(transport, host, port), run is not None
                case ["unrouted", str(address)]:
                    self.fail(RetapeError(_UNROUTED.format(address)))
                    answer = None
                case _:
                    answer = None
        except ValueError:
            answer = None
        connection.write(json.dumps(answer).encode() + b"\n")
        if run and attempt:
            self._take(run, attempt, connection)
        else:
            connection.close()

    def _python_way(self, run: _Run | None, attempt: ConnectionAttempt) -> tuple[str, str]:
        """The way, and the host to use for it."""
        if run is None or (attempt.is_unix and is_system_socket(attempt.host)):
            return "direct", attempt.host
        attempt = self._inspect(attempt)
        if self.filtered and attempt.server != NOBODY and run.router.outside.is_local(attempt):
            return "direct", attempt.host  # It is counted when the kernel stops it.
        way = run.router.way(attempt, in_python=True)
        if way is Way.DIRECT and not attempt.is_unix and not is_local(attempt.host):
            with contextlib.suppress(OSError, UnicodeError):  # A recorded datagram needs the real address.
                return "direct", socket.gethostbyname(attempt.host)
        return way.name.lower(), attempt.host

    def _inspect(self, attempt: ConnectionAttempt) -> ConnectionAttempt:
        if not attempt.is_unix and (attempt.transport not in ("tcp", "udp") or not is_local(attempt.host)):
            return attempt
        return self._watcher.inspect(attempt) if self._watcher else with_server(attempt, self._pytest)

    def _take(self, run: _Run, attempt: ConnectionAttempt, connection: Connection) -> None:
        router = run.router
        if router.is_a_proxy(attempt):
            run.session.own(connection)
            self._listener.accept(connection)
        elif not router.replays and not router.records_databases and is_local(attempt.host):
            self._spawn(self._sort(run, attempt, connection))
            return
        else:
            self._listener.take(run.session, connection, attempt[1:3])
        _keep_while_open(run.connections, connection)

    async def _sort(self, run: _Run, attempt: ConnectionAttempt, client: Connection) -> None:
        """Record a connection to loopback if it speaks HTTP. Any other is a database's, and may outlive the run."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_WORD):
                await client.inbox.ready()
        server = None
        if not client.inbox and not client.inbox.closed and (server := await run.dial(attempt[1:3])):
            waits = [asyncio.create_task(each.inbox.ready()) for each in (client, server)]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for wait in waits:
                wait.cancel()
        is_other = not _is_http(await first_bytes(client)) if client.inbox else server is not None and server.inbox
        if is_other and (server := server or await run.dial(attempt[1:3])):
            run.router.databases.add(attempt.port)
            run.router.outside.leave_alone(attempt)
            await splice(client, server)
            return
        if server:
            server.close()
        self._listener.take(run.session, client, attempt[1:3])
        _keep_while_open(run.connections, client)

    def _enter(self, run: _Run | None) -> None:
        self._runs.append(run)
        self._switch()

    def _switch(self) -> None:
        if self._watcher:
            run = self.current
            self._watcher.switch(run is not None and run.session.spec.settings.isolate != "off")

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self.fail(error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)


def _is_http(opening: bytes) -> bool:
    protocol = by_opening(opening)
    return opening.startswith(HANDSHAKE) or (protocol is not None and protocol.name.startswith("http"))


def _keep_while_open(connections: set[Connection], connection: Connection) -> None:
    connections.add(connection)
    connection.when_lost.append(connections.discard)


def _close_flow(flow: socket.socket) -> None:
    with flow:
        asyncio.get_running_loop().remove_reader(flow)
