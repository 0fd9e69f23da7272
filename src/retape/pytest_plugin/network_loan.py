"""Under `--retape missing`, one worker both replays and records. It gives up the network, as any that replays does.

A process that it forks first keeps the network, and passes pytest's orders on to it. That process decides which runs
are recordings, and only during those does it lend the worker sockets and look names up for it. Linux only.
"""

from __future__ import annotations

import json
import os
import socket
import threading
from typing import Any

from retape.sandbox.channel import Answer, Channel, fork

_FAMILIES = (socket.AF_INET, socket.AF_INET6, getattr(socket, "AF_UNIX", None))
_MOST_ADDRESSES = 32
"""So many fit in one answer."""


class NetworkLoan:
    """The worker's end. Make it before the worker reads stdin or leaves the network."""

    def __init__(self) -> None:
        # A slow look-up must not hold up a socket, for which the event loop waits.
        (self._sockets, lending), (self._names, resolving) = Channel.pair(), Channel.pair()
        reading, writing = os.pipe()
        with lending.end, resolving.end:
            keep = [0, writing, lending.end.fileno(), resolving.end.fileno()]
            fork(lambda: _Lender().serve(writing, lending, resolving), keep)
        os.dup2(reading, 0)
        os.close(reading)
        os.close(writing)
        self._in_use = False

    def use(self) -> None:
        """From now on, ask the lender for each socket and look-up. If it refuses, they are the empty namespace's.

        The `socket` module is patched because asyncio and the SOCKS library make sockets of their own.
        """
        if self._in_use:
            return
        self._in_use = True
        make, look_up = socket.socket.__init__, socket.getaddrinfo

        def init(new: socket.socket, family: int = -1, type: int = -1, proto: int = -1, fileno: Any = None) -> None:
            if fileno is None:
                family, type = socket.AF_INET if family == -1 else family, socket.SOCK_STREAM if type == -1 else type
                lent = self._sockets.ask(int(family), int(type), max(proto, 0))[1] if family in _FAMILIES else ()
                fileno = lent[0].detach() if lent else None
            make(new, family, type, proto, fileno)

        def getaddrinfo(host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0) -> Any:
            name = host.encode("idna") if isinstance(host, str) else host
            found = self._names.ask(name, port, int(family), int(type), int(proto), int(flags))[0]
            if isinstance(found, tuple):
                raise socket.gaierror(*found)
            return look_up(host, port, family, type, proto, flags) if found is None else found

        def gethostbyname(host: str) -> str:
            return str(getaddrinfo(host, None, socket.AF_INET)[0][4][0])

        socket.socket.__init__ = init  # type: ignore[method-assign,assignment]
        socket.getaddrinfo, socket.gethostbyname = getaddrinfo, gethostbyname


class _Lender:
    def __init__(self) -> None:
        self._runs: list[bool] = []
        """For each run that is open, whether it is a recording. A shared fixture's may lie inside a test's."""

    def serve(self, worker: int, lending: Channel, resolving: Channel) -> None:
        for channel, answer in ((lending, self._lend), (resolving, self._look_up)):
            threading.Thread(target=channel.serve, args=[answer], daemon=True).start()
        with open(0, "rb") as orders, open(worker, "wb") as passed_on:
            for line in orders:
                passed_on.write(json.dumps(self._note(json.loads(line))).encode() + b"\n")
                passed_on.flush()

    def _note(self, order: dict[str, Any]) -> dict[str, Any]:
        if order["verb"] == "finish":
            del self._runs[-1:]
        elif order["verb"] == "begin":
            self._runs.append(not os.path.lexists(order["cassette"]))
            return order | {"records": self._runs[-1]}
        return order

    def _lend(self, family: int, kind: int, protocol: int) -> Answer:
        try:
            return None, [socket.socket(family, kind, protocol)] if self._runs[-1:] == [True] else []
        except OSError:
            return None, []  # The worker's own attempt fails in the same way.

    def _look_up(self, *question: Any) -> Answer:
        if self._runs[-1:] != [True]:
            return None, []
        try:
            found = socket.getaddrinfo(*question)[:_MOST_ADDRESSES]
        except OSError as error:
            return (error.errno, error.strerror), []
        return [(int(family), int(kind), *rest) for family, kind, *rest in found], []
