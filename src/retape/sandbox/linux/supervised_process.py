"""A command on Linux, as Retape sees it: through its supervisor."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import socket
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from retape.errors import RetapeError
from retape.sandbox.addresses import CATCHER_V4, CATCHER_V6
from retape.sandbox.channel import Channel
from retape.sandbox.linux import namespace, netlink, supervisor, tree
from retape.sandbox.linux.netlink import Listening, listeners
from retape.sandbox.linux.supervisor import Launch
from retape.sandbox.linux.surroundings import RemoteSurroundings
from retape.sandbox.portable import Descendants
from retape.sandbox.process import Command, NoIsolation, SocketWatch

if TYPE_CHECKING:
    from retape.sandbox.datagrams import Datagrams
    from retape.sandbox.loopback import Loopback
    from retape.sandbox.names import Names

_FORKING = threading.Lock()
"""The warning filters are the process's, and one supervisor must not inherit another's end of its sockets."""


class Fork:
    """A supervisor's process. `task` runs in it, and says what to launch."""

    def __init__(self, task: Callable[[], Launch]) -> None:
        with _FORKING, warnings.catch_warnings(), contextlib.ExitStack() as supervisors_ends:
            self.control, control = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self.supply, supply = socket.socketpair(type=socket.SOCK_SEQPACKET)
            supervisors_ends.enter_context(control)
            supervisors_ends.enter_context(supply)
            # The supervisor imports nothing and logs nothing, so it needs no lock that another thread may hold.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pid = os.fork()
            if self.pid == 0:
                self.control.close()
                supervisor.main(task, control, supply)


class Spare:
    """A supervisor that is forked before a cassette is read, so that it holds no copy of it."""

    def __init__(self) -> None:
        self._orders, self._theirs = socket.socketpair()
        with self._theirs:
            self._fork = Fork(self._await_command)

    def take(self, launch: Launch) -> Fork | None:
        """None if it is spent, or if the command has streams of its own, which only a new fork inherits."""
        command = launch.command
        with self._orders as orders:
            if orders.fileno() < 0 or {command.stdin, command.stdout, command.stderr} != {None}:
                return None
            orders.sendall(pickle.dumps(launch))
            orders.shutdown(socket.SHUT_WR)
            return self._fork

    def _await_command(self) -> Launch:
        self._orders.close()
        with self._theirs, self._theirs.makefile("rb") as orders:
            launch: Launch = pickle.load(orders)
        return launch


class SupervisedProcess:
    def __init__(
        self, command: Command, certificate: Path, watch: SocketWatch, *, isolated: bool, spare: Spare | None = None
    ) -> None:
        self._sockets: dict[str, socket.socket] = {}
        self._host: socket.socket | None = None
        launch = Launch(command, certificate if isolated else None, watch)
        fork = (spare and spare.take(launch)) or Fork(lambda: launch)
        self._supervisor, self._control, self._supply = fork.pid, fork.control, fork.supply
        self._activity = tree.Activity(fork.pid)
        try:
            # Opened now, because replay is about to leave the host's network.
            with contextlib.suppress(OSError):
                self._host = netlink.connect(netlink.SOCK_DIAG)
            self._pid = self._await_start()
        except BaseException:
            self.close()
            raise
        self.socket_calls = Channel(self._sockets["calls"]) if "calls" in self._sockets else None
        self.surroundings = RemoteSurroundings(self._sockets["surroundings"])
        self.network = _Network(self._sockets, self) if isolated else None

    async def wait(self) -> int:
        import asyncio

        self._control.setblocking(False)
        while True:
            # A supervisor that ends with a signal request unread causes one reset, ahead of its last message.
            with contextlib.suppress(ConnectionResetError):
                message = await asyncio.get_running_loop().sock_recv(self._control, 64)
                break
        if message:
            return int(message.split()[1])
        for pid in (*tree.descendants(self._pid), self._pid):  # Someone killed the supervisor.
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        return -signal.SIGKILL

    def signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self._control.send(b"%d" % number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)

    def idle(self, timers: float) -> bool:
        return self._activity.is_idle(timers)

    def listening(self, port: int) -> list[str]:
        if self.network:
            inside = listeners(self._sockets["diagnostics"], port)
            return [each.address for each in inside if each.address not in (CATCHER_V4, CATCHER_V6)]
        on_host = self._on_host(port)
        if on_host is None:
            return Descendants(self._supervisor).listening(port)
        held = set(tree.open_files(self._supervisor)) if on_host else set()
        return [each.address for each in on_host if f"socket:[{each.inode}]" in held]

    def host_listening(self, port: int) -> list[str] | None:
        on_host = self._on_host(port)
        return None if on_host is None else [each.address for each in on_host]

    def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        if not self.network:
            return socket.socket(family)
        self._supply.send(b"%d" % family)
        _, made = _receive(self._supply)
        if not made:
            raise ConnectionResetError("the command has ended")
        return made[0]

    def close(self) -> None:
        # Closing would not tell the supervisor, if some fork of this process holds a copy.
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        for each in (self._control, self._supply, self._host, *self._sockets.values()):
            if each:
                each.close()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._supervisor, 0)

    def _on_host(self, port: int) -> list[Listening] | None:
        try:
            return listeners(self._host, port) if self._host else None
        except OSError:  # Sandboxes such as gVisor have no socket diagnostics.
            return None

    def _await_start(self) -> int:
        while True:
            message, sockets = _receive(self._control)
            match message.split(" "):
                case ["map"]:
                    self._control.send(b"%d" % self._map_ids())
                case ["started", pid, *roles]:
                    self._sockets = dict(zip(roles, sockets, strict=True))
                    return int(pid)
                case ["refused", *reason]:
                    raise NoIsolation(" ".join(reason))
                case ["error", *words]:
                    raise RetapeError(" ".join(words))
                case ["failed", code]:
                    raise OSError(int(code), os.strerror(int(code)))
                case _:
                    raise RetapeError("the process that starts the command was killed. Try again.")

    def _map_ids(self) -> int:
        try:
            namespace.map_ids(self._supervisor, os.geteuid(), os.getegid())
        except OSError as error:
            return error.errno or 1
        return 0


class _Network:
    def __init__(self, sockets: dict[str, socket.socket], process: SupervisedProcess) -> None:
        self.proxy = sockets["proxy"]
        self.transparent = [sockets[role] for role in ("tcp4", "tcp6") if role in sockets]
        self._sockets = sockets
        self._process = process

    def steering(self, loopback: Loopback, names: Names, datagrams: Datagrams) -> AbstractContextManager[None]:
        from retape.sandbox.linux.steering import Steering

        return Steering(self._sockets, self._process, loopback, names, datagrams).running()


def _receive(link: socket.socket) -> tuple[str, list[socket.socket]]:
    # Unlike socket.recv_fds, this leaves no moment in which another thread's command could inherit them.
    message, attached, _, _ = link.recvmsg(4096, socket.CMSG_SPACE(32 * 4), socket.MSG_CMSG_CLOEXEC)
    descriptors = [descriptor for *_, data in attached for descriptor in memoryview(data).cast("i")]
    return message.decode(), [socket.socket(fileno=descriptor) for descriptor in descriptors]
