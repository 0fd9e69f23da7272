"""What the listener asks of a run. `retape.session` implements it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Protocol

from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.route import Address
from retape.store.events import Origin


class Passthrough(Protocol):
    """Decides on traffic that cannot be an event: recording passes it to its host, and replay blocks it."""

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        """Whether to choose HTTP/2 for a client that offers both versions."""

    async def carry(self, connection: Connection, address: Address, *, tls: bool) -> bool:
        """Pass on or block a connection whose client is silent, or speaks no protocol that Retape knows.

        Returns False if a silent client then spoke or left, and the connection is the listener's again.
        """

    @property
    def format(self) -> int:
        """The format of the run's cassette, which decides the protocols that can be events."""

    @property
    def may_dial(self) -> bool:
        """Whether a request may go live after earlier ones on its connection were answered from a cassette."""

    def allows(self, protocol: str, host: str, port: int) -> bool:
        """Take note of such traffic, and say whether it may pass."""


class ProxySession(Protocol):
    @property
    def passthrough(self) -> Passthrough: ...

    async def handle(self, exchange: Exchange) -> None:
        """Answer one request."""

    def own(self, connection: Connection) -> None:
        """Close this connection when the run ends."""

    def warn(self, message: str) -> None: ...

    def fail(self, error: Exception) -> None:
        """Note that Retape itself went wrong, so that the run gets no verdict. It never raises."""


type Router = Callable[[Exchange, ProxySession | None], Awaitable[ProxySession | None]]
"""Picks the run of one request, given the run that its tunnel was opened in. None: the router has answered it."""
