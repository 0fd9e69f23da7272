"""What the listener asks of an addon. The recorder and the replayer are the two main ones."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Protocol

from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.route import Address
from retape.store.events import Origin


class Addon(Protocol):
    async def exchange(self, exchange: Exchange) -> None:
        """Answer one request."""

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        """Asked when a client offers both versions."""

    async def silent(self, link: Connection, address: Address, *, tls: bool) -> bool:
        """A client has connected and says nothing, as where the server speaks first.

        True once the connection has been dealt with; False once the client has spoken or left.
        """

    async def not_http(self, link: Connection, address: Address, *, tls: bool) -> None:
        """Pass on, or block, a connection that is not HTTP."""

    def foreign(self, protocol: str, host: str, port: int) -> bool:
        """Take note of traffic that cannot be recorded, and say whether it may pass."""

    def warn(self, message: str) -> None: ...

    def fail(self, error: Exception) -> None:
        """Something went wrong in Retape. The run must not count as good."""


type Router = Callable[[Exchange], Awaitable[Addon | None]]
"""Picks the addon for a request to the proxy's own port. None: the router has answered it."""
