"""Host names in a marked test. A name gets a made-up address, so that its connection can be known by it."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
import threading
from collections.abc import Callable
from typing import Any

from retape.pytest_plugin.connections import WEB_PORTS
from retape.pytest_plugin.steering import ConnectionRouter
from retape.sandbox.addresses import is_local

# On loopback, so that one which gets into code that is not captured leads nowhere.
_FIRST = ipaddress.IPv4Address("127.77.0.1")


class Lookups:
    def __init__(self, steering: Callable[[], ConnectionRouter | None]) -> None:
        self._steering = steering
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._lock = threading.Lock()

    def name(self, address: str | bytes) -> str:
        text = address.decode() if isinstance(address, bytes) else address
        return self._names.get(text, text or "0.0.0.0")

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
        if not _is_name(host) or flags & socket.AI_NUMERICHOST:
            return original(host, port, family, type, proto, flags)
        # A database's driver may resolve here and connect in C, so a recording gives it the real address.
        if self._records and str(port) not in map(str, WEB_PORTS):
            with contextlib.suppress(socket.gaierror):
                return original(host, port, family, type, proto, flags)
        return original(self._made_up(host), port, socket.AF_INET, type, proto, socket.AI_NUMERICHOST)

    def gethostbyname(self, original: Callable[[str], str], host: str) -> str:
        return original(host) if self._records or not _is_name(host) else self._made_up(host)

    @property
    def _records(self) -> bool:
        steering = self._steering()
        return steering is None or not steering.replays

    def _made_up(self, host: str | bytes) -> str:
        name = host.decode() if isinstance(host, bytes) else host
        with self._lock:
            address = self._addresses.setdefault(name, str(_FIRST + len(self._addresses)))
            self._names[address] = name
        return address


def _is_name(host: str | bytes | None) -> bool:
    text = host.decode() if isinstance(host, bytes) else host
    if not text or is_local(text):
        return False
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return True
    return False
