"""What a platform must provide to run a command, and to isolate it."""

from __future__ import annotations

import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from retape.proxy.descriptors import limit_restorer
from retape.sandbox.covers import FilesSpec
from retape.sandbox.spec import Stream
from retape.store.snapshot import FileChange

if TYPE_CHECKING:
    from retape.sandbox.channel import Channel
    from retape.sandbox.datagrams import Datagrams
    from retape.sandbox.loopback import Loopback
    from retape.sandbox.names import Names


GRACE = 2.0
"""Seconds between SIGTERM and SIGKILL for the processes that a command leaves behind."""


class NoIsolation(Exception):
    """The system will not give a network namespace. The message is the reason, as a clause."""


class SocketWatch(NamedTuple):
    """Which of a command's socket calls to stop."""

    replays: bool
    """A recording needs only the connections to Unix sockets."""
    strict: bool
    proxy_port: int
    drop_setuid: bool
    """Whether the command may lose `sudo` for it, as it must outside a namespace."""


class Command(NamedTuple):
    argv: Sequence[str]
    environment: Mapping[str, str]
    cwd: str | Path | None
    stdin: Stream
    stdout: Stream
    stderr: Stream
    own_group: bool
    """Without it the command shares Retape's process group, and with that the terminal and its signals."""
    files: FilesSpec | None = None
    clock: float | None = None

    def spawn(self, argv: Sequence[str] | None = None) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            argv or self.argv,
            env=self.environment,
            cwd=self.cwd,
            stdin=self.stdin,
            stdout=self.stdout,
            stderr=self.stderr,
            # What the shell opened for it, such as `3>log` or `<(...)`. Retape's own files close on exec.
            close_fds=False,
            preexec_fn=limit_restorer(),
            process_group=0 if self.own_group and os.name == "posix" else None,
        )


@dataclass(slots=True)
class Arranged:
    """What the command was really given."""

    clock_offset: float | None = None
    """Seconds that its clock is ahead of the real one. None if it was not moved."""
    clock_refused: str = "only Linux can move it"
    """Why not, as a clause."""
    cover: str | None = None
    """`overlay` or `copy`, if any folder is covered."""
    moved: dict[str, str] = field(default_factory=dict)
    """For each folder that it sees as a copy, that copy's path."""
    has_alias: bool = False
    """Whether it runs under the project's second path."""
    warnings: list[str] = field(default_factory=list)


class Settled(NamedTuple):
    changes: list[FileChange]
    warnings: list[str]


class Surrounded(Protocol):
    """What Retape asks of the surroundings, in whichever process they are."""

    arranged: Arranged

    def move_clock(self, offset: float) -> None: ...

    def finish(self) -> Settled:
        """Call it once, when the command and its descendants have ended."""


class Sockets(NamedTuple):
    """Where Retape listens for a command, besides its namespace's own sockets."""

    proxy: socket.socket
    published: Sequence[socket.socket]


class Network(Protocol):
    """A namespace in which every connection arrives at Retape."""

    proxy: socket.socket
    transparent: list[socket.socket]
    """Listening sockets. A connection's local address is where its client meant it to go."""

    def steering(self, loopback: Loopback, names: Names, datagrams: Datagrams) -> AbstractContextManager[None]:
        """Answer DNS, judge UDP and decide on connections to localhost, in the running event loop."""


class Process(Protocol):
    @property
    def network(self) -> Network | None: ...

    @property
    def surroundings(self) -> Surrounded: ...

    @property
    def socket_calls(self) -> Channel | None:
        """Where the command's `connect` and `sendto` calls are put to Retape. None if the system cannot stop them."""

    async def wait(self) -> int:
        """The status as `subprocess` gives it, once no descendant is left."""

    def signal(self, number: int) -> None:
        """Pass on a signal that Retape got, unless the terminal has sent it to the command too."""

    def kill(self) -> None: ...

    def idle(self, timers: float) -> bool | None: ...

    def listening(self, port: int) -> list[str]:
        """The addresses at which the command or a descendant listens on `port`."""

    def host_listening(self, port: int) -> list[str] | None:
        """The same for the whole host, found without connecting. None if the system cannot tell."""

    def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        """A TCP socket on the command's network."""

    def close(self) -> None: ...
