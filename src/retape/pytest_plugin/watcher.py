"""The worker's two side processes on Linux. Both are forked before it leaves the network.

The watcher serves the seccomp listener of pytest's process and looks into that process, which a worker in a user
namespace may not. It stays for as long as any process is under the filter, whose calls would fail without it.
The other makes connected pairs of sockets in a network of its own, where a pair can have any address.
"""

from __future__ import annotations

import contextlib
import mmap
import socket
import struct
import threading
from collections.abc import Collection

from retape.sandbox.channel import Answer, Channel, fork
from retape.sandbox.linux import namespace, seccomp
from retape.sandbox.linux.socket_calls import HANDOVER, SocketCalls
from retape.sandbox.outside import ConnectionAttempt
from retape.sandbox.peers import with_program, with_server

_IPV6_FREEBIND = 78

type Pair = tuple[socket.socket, socket.socket]
"""The server's end and the client's."""


class Watcher:
    def __init__(self, pytest: int, handover: int, own_ports: Collection[int]) -> None:
        """`pytest` is a process id. That process sends the listener on the socket `handover`."""
        self._pytest, self._handover = pytest, socket.socket(fileno=handover)
        self._switch = mmap.mmap(-1, 1)
        (self.calls, asking), (self._questions, answering) = Channel.pair(), Channel.pair()
        calls = SocketCalls(
            asking,
            pytest,
            lambda: bool(self._switch[0]),
            internet=True,
            own_ports=own_ports,
            hides_resolvers=True,
            read=self._read,
        )
        with self._handover, asking.end, answering.end:
            pid = fork(lambda: self._watch(calls, answering), [handover, asking.end.fileno(), answering.end.fileno()])
        recipe = seccomp.installation(calls.traps())
        self.filter = recipe and {**recipe, "watcher": pid, "handover": int(HANDOVER)}
        """What pytest's process needs to put itself under the filter."""
        self._pairs, making = Channel.pair()
        with making.end:
            fork(lambda: _make_pairs(making), [making.end.fileno()])

    def switch(self, on: bool) -> None:
        """While it is off, every call proceeds at once."""
        self._switch[0] = on

    def inspect(self, attempt: ConnectionAttempt) -> ConnectionAttempt:
        return ConnectionAttempt(*self._questions.ask(*attempt)[0])

    def exact_pair(self, attempt: ConnectionAttempt) -> Pair | None:
        """A pair whose server has the attempt's address. None if the system allows no namespace."""
        with contextlib.suppress(ConnectionError):
            if sockets := self._pairs.ask(attempt.transport, attempt.host, attempt.port, attempt.ipv6)[1]:
                return sockets[0], sockets[1]
        return None

    def _watch(self, calls: SocketCalls, questions: Channel) -> None:
        def inspect(*fields: object) -> Answer:
            return tuple(with_program(with_server(ConnectionAttempt(*fields), self._pytest))), []  # type: ignore[arg-type]

        threading.Thread(target=questions.serve, args=[inspect], daemon=True).start()
        for descriptor in socket.recv_fds(self._handover, 1, 1)[1]:
            seccomp.CallListener(descriptor, calls.traps()).serve()

    def _read(self, call: seccomp.SystemCall, address: int, size: int) -> bytes:
        """Under Yama, as on Ubuntu, only an ancestor may read a subprocess's memory. pytest's process is one."""
        try:
            return call.read(address, size)
        except PermissionError:
            with contextlib.suppress(OSError):
                self._handover.send(struct.pack("=3Q", call.thread, address, size), socket.MSG_NOSIGNAL)
                if (reply := self._handover.recv(size + 1)).startswith(b"+"):
                    return reply[1:]
            raise


def loopback_pair(transport: str, host: str = "127.0.0.1", port: int = 0, ipv6: bool = False) -> Pair:
    kind = socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM
    with (
        socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind) as server,
        socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET, kind) as client,
    ):
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if ":" in host:
            server.setsockopt(socket.IPPROTO_IPV6, _IPV6_FREEBIND, 1)
        server.bind((host, port))
        if transport == "tcp":
            server.listen()
        client.connect((f"::ffff:{host}" if ipv6 and ":" not in host else host, server.getsockname()[1]))
        if transport != "tcp":
            source, source_port = client.getsockname()[:2]
            server.connect((source if ":" in host else source.removeprefix("::ffff:"), source_port))
            return server.dup(), client.dup()
        while True:
            accepted, peer = server.accept()
            if peer[1] == client.getsockname()[1]:
                return accepted, client.dup()
            accepted.close()


def _make_pairs(channel: Channel) -> None:
    def make(transport: str, host: str, port: int, ipv6: bool) -> Answer:
        try:
            return None, loopback_pair(transport, host, port, ipv6)
        except OSError:
            return None, []

    if channel.end.recv(1, socket.MSG_PEEK):  # Most suites never ask, and a namespace takes time to make.
        namespace.enter_bare()
        channel.serve(make)
