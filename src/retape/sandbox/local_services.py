"""Connects a run to the ports that its `local` setting lists, even after Retape's process has left the network."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Collection

from retape.sandbox.channel import Answer, Channel, fork

_PATIENCE = 2.0


class LocalServices:
    """It can reach those ports on loopback, and nothing else."""

    def __init__(self, ports: Collection[int]) -> None:
        self.ports = frozenset(ports)
        self._broker: tuple[Channel, int] | None = None

    def keep_reachable(self) -> None:
        """Leave a process on the host's network to connect from. Call this before leaving it."""
        if self.ports:
            ours, theirs = Channel.pair()
            with theirs.end:
                self._broker = ours, fork(lambda: theirs.serve(self._open), [theirs.end.fileno()])

    def connect(self, kind: int, port: int) -> socket.socket | None:
        """None if the port is not listed, or is closed."""
        _, sockets = self._broker[0].ask(int(kind), port) if self._broker else self._open(kind, port)
        return sockets[0] if sockets else None

    def close(self) -> None:
        if self._broker:
            channel, pid = self._broker
            with channel.end:
                channel.end.shutdown(socket.SHUT_RDWR)
            os.waitpid(pid, 0)
            self._broker = None

    def _open(self, kind: int, port: int) -> Answer:
        for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")) if port in self.ports else ():
            with contextlib.suppress(OSError), socket.socket(family, kind) as made:
                made.settimeout(_PATIENCE)
                made.connect((host, port))
                return None, [made.dup()]
        return None, []
