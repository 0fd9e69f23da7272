"""Where a connection that a marked test opens is to go."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from retape.pytest_plugin.connections import WEB_PORTS, a_child_listens, anyone_listens, listens
from retape.sandbox.addresses import is_local
from retape.sandbox.loopback import Loopback


class Way(enum.Enum):
    DIRECT = enum.auto()
    """To the proxy's own port, or to a server of the tests' own."""
    PROXY = enum.auto()
    """The client means to talk to another proxy, and can as well talk to Retape."""
    TUNNEL = enum.auto()
    NOWHERE = enum.auto()


class ConnectionRouter:
    """For one run. The rules for localhost are those of `retape record` and `retape replay`."""

    def __init__(self, opening: Mapping[str, Any], environ: Mapping[str, str], proxy_port: int) -> None:
        self.replays = "addresses" in opening
        addresses = frozenset((host, port) for host, port in opening.get("addresses", ()))
        self._loopback = Loopback(addresses if self.replays else None, opening.get("refused", ()))
        self._proxy_port = proxy_port
        self._other_proxies = _proxies(environ)
        self._blocked: list[tuple[str, str, int]] = []
        self.ports = {port for _, port in addresses | self._other_proxies}
        """Those on which HTTP is known to be spoken."""

    def way(self, host: str, port: int) -> Way:
        local = is_local(host)
        if ("localhost" if local else host.lower(), port) in self._other_proxies:
            return Way.PROXY
        if not local:
            if not self.replays or port in WEB_PORTS or port in self.ports:
                return Way.TUNNEL
            self._blocked.append(("tcp", host, port))
            return Way.NOWHERE
        if port == self._proxy_port or listens(port) or (not self._loopback.is_tool(port) and a_child_listens(port)):
            self._loopback.note_own(port)
            return Way.DIRECT
        claimed = self._loopback.claims(host, port, lambda: not self.replays and anyone_listens(port))
        return Way.TUNNEL if claimed else Way.NOWHERE

    def lets_datagram(self, host: str, port: int) -> bool:
        if self.replays and not is_local(host):
            self._blocked.append(("udp", host, port))
            return False
        return True

    @property
    def refused(self) -> list[int]:
        return sorted(self._loopback.refused)

    def blocked(self) -> list[tuple[str, str, int]]:
        return [*self._blocked, *(("tcp", *address) for address in self._loopback.unexplained())]


def _proxies(environ: Mapping[str, str]) -> set[tuple[str, int]]:
    found = set()
    for name in ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        if value := environ.get(name):
            with contextlib.suppress(ValueError):
                url = urlsplit(value if "://" in value else f"http://{value}")
                if url.scheme == "http" and url.hostname:
                    found.add(("localhost" if is_local(url.hostname) else url.hostname, url.port or 80))
    return found
