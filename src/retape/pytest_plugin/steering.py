"""In the worker: where a connection that a marked test opens is to go."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

from retape.proxy.session import ProxySession
from retape.pytest_plugin.connections import WEB_PORTS
from retape.sandbox.addresses import is_local
from retape.sandbox.loopback import Loopback
from retape.sandbox.outside import NOBODY, OTHER, OWN, ConnectionAttempt, Outside, Way
from retape.settings.schema import Isolate, Settings


class ConnectionRouter:
    """For one run. The rules for localhost are those of `retape record` and `retape replay`, but for databases."""

    def __init__(
        self,
        session: ProxySession,
        settings: Settings,
        opening: Mapping[str, Any],
        environ: Mapping[str, str],
        moved: int = 0,
        databases: Collection[int] = (),
    ) -> None:
        """The recording left alone the loopback ports in `databases`, and `moved` of them are closed by now."""
        self.session, self.replays = session, "addresses" in opening
        addresses = frozenset((host, port) for host, port in opening.get("addresses", ()))
        replaying = addresses if self.replays else None
        self.records_databases = settings.record_databases
        self.outside = Outside(
            session,
            replaying,
            settings.local,
            strict=settings.isolate == Isolate.STRICT,
            record_databases=settings.record_databases,
        )
        self.databases, self._moved = set(databases), moved
        self._loopback = Loopback(replaying, opening.get("refused", ()))
        self._other_proxies = _proxies(environ)
        self._known_ports = {port for _, port in addresses | self._other_proxies}
        self.http_ports = {port for _, port in self._other_proxies} | set(opening.get("http_ports", ()))
        self._told: set[tuple[str, int]] = set()

    def is_a_proxy(self, attempt: ConnectionAttempt) -> bool:
        """Whether the client means to talk to another proxy. It can as well talk to Retape."""
        host = "localhost" if is_local(attempt.host) else attempt.host.lower()
        return attempt.transport == "tcp" and (host, attempt.port) in self._other_proxies

    def way(self, attempt: ConnectionAttempt, *, in_python: bool) -> Way:
        """`in_python` is for a socket of Python's own in pytest's process."""
        if attempt.is_unix:
            return self.outside.unix_way(attempt)
        if self.is_a_proxy(attempt):
            return Way.TUNNEL
        if attempt.transport in ("unknown", "vsock", "bluetooth"):
            return self.outside.leave_alone(attempt)
        if not is_local(attempt.host):
            return self._remote_way(attempt)
        if attempt.transport != "tcp":
            return self.outside.leave_alone(attempt) if attempt.server == OTHER else Way.DIRECT
        if attempt.server == OWN:
            self._loopback.note_own(attempt.port)
            return Way.DIRECT
        if self.outside.is_local(attempt):
            return self.outside.leave_alone(attempt) if attempt.server == OTHER else Way.DIRECT
        if not self._loopback.is_tool(attempt.port) or attempt.port in self.databases:
            if attempt.server == OTHER and self._is_left_alone(attempt, in_python):
                self.databases.add(attempt.port)
                return self.outside.leave_alone(attempt)
            if attempt.server == NOBODY and (not in_python or attempt.port in self.databases):
                return Way.DIRECT
        listens = not self.replays and attempt.server == OTHER
        return Way.TUNNEL if self._loopback.claims(attempt.host, attempt.port, lambda: listens) else Way.NOWHERE

    @property
    def refused(self) -> list[int]:
        return sorted(self._loopback.refused)

    def newly_blocked(self) -> list[tuple[str, str, int]]:
        """The refusals on loopback that nothing accounts for, each once."""
        new = [each for each in self._loopback.unexplained() if each not in self._told]
        self._told.update(new)
        return [("tcp", *each) for each in new]

    def _remote_way(self, attempt: ConnectionAttempt) -> Way:
        if attempt.transport == "tcp" and (not self.replays or attempt.port in (*WEB_PORTS, *self._known_ports)):
            return Way.TUNNEL
        if not self.replays:
            return Way.DIRECT
        self.session.passthrough.allows(attempt.transport, attempt.host, attempt.port)
        return Way.NOWHERE

    def _is_left_alone(self, attempt: ConnectionAttempt, in_python: bool) -> bool:
        """For a server on loopback that the cassette has no events for, before its protocol can be known."""
        if self.records_databases:
            return False
        if attempt.is_database or attempt.port in self.databases:
            return True
        if not self.replays:
            return False  # Its first bytes will tell.
        if self._moved:  # A database in a container has another port in each run.
            self._moved -= 1
            return True
        return not in_python


def _proxies(environ: Mapping[str, str]) -> set[tuple[str, int]]:
    found = set()
    for name in ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        if value := environ.get(name):
            with contextlib.suppress(ValueError):
                url = urlsplit(value if "://" in value else f"http://{value}")
                if url.scheme == "http" and url.hostname:
                    found.add(("localhost" if is_local(url.hostname) else url.hostname, url.port or 80))
    return found
