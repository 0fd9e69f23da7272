"""Host names in a marked test. A name gets a made-up address, so that its connection can be known by it."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
from collections.abc import Callable
from typing import Any

from retape.pytest_plugin.connections import WEB_PORTS
from retape.pytest_plugin.worker_client import WorkerClient


class Lookups:
    def __init__(self, worker: WorkerClient, replays: Callable[[], bool]) -> None:
        self._worker, self._replays = worker, replays
        self._addresses: dict[str, str] = {}

    def getaddrinfo(
        self,
        original: Callable[..., Any],
        host: Any,
        port: Any,
        family: int = 0,
        type: int = 0,
        proto: int = 0,
        flags: int = 0,
    ) -> Any:
        if flags & socket.AI_NUMERICHOST or (address := self._made_up(host)) is None:
            return original(host, port, family, type, proto, flags)
        # A database's driver may resolve here and connect in C. Where that goes unseen, it needs the real address.
        if not self._replays() and str(port) not in map(str, WEB_PORTS):
            with contextlib.suppress(socket.gaierror):
                return original(host, port, family, type, proto, flags)
        return original(address, port, socket.AF_INET, type, proto, socket.AI_NUMERICHOST)

    def gethostbyname(self, original: Callable[[str], str], host: str) -> str:
        return (self._replays() and self._made_up(host)) or original(host)

    def _made_up(self, host: str | bytes | None) -> str | None:
        """None for an address, and for a name of this machine."""
        name = host.decode() if isinstance(host, bytes) else host or "localhost"
        with contextlib.suppress(ValueError):
            ipaddress.ip_address(name)
            return None
        if name not in self._addresses:
            self._addresses[name] = self._worker.query("address", name)
        return None if self._addresses[name] == "127.0.0.1" else self._addresses[name]
