"""A live MCP session over HTTP, for a new call in a session whose handshake was replayed."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from retape.proxy.exchange import Exchange
from retape.regression.updates.resending import Resent
from retape.store.events import Origin, header, without

SESSION_HEADER = "mcp-session-id"


class _Handshake:
    def __init__(self, initialize: Exchange) -> None:
        self.initialize = initialize
        self.initialized: Exchange | None = None
        self.opening: asyncio.Task[str | None] | None = None


class McpSessions:
    def __init__(self, dial: Callable[[Exchange], Awaitable[None]]) -> None:
        self._dial = dial
        self._handshakes: dict[tuple[Origin, str | None], _Handshake] = {}

    def notice(self, exchange: Exchange) -> None:
        """Keep an exchange that a cassette has answered, if it is part of a handshake."""
        if (entry := exchange.entry) is None:
            return
        if entry.operation == "mcp/initialize" and (response := entry.response()):
            self._handshakes[exchange.origin, header(response.headers, SESSION_HEADER)] = _Handshake(exchange)
        elif entry.operation == "mcp/notifications/initialized" and (handshake := self._handshake_of(exchange)):
            handshake.initialized = exchange

    def can_open(self, exchange: Exchange) -> bool:
        return self._handshake_of(exchange) is not None

    async def move(self, exchange: Exchange) -> str | None:
        """Put a request that has been read in the live session. Returns the problem, if that cannot be opened."""
        handshake = self._handshake_of(exchange)
        assert handshake is not None
        handshake.opening = handshake.opening or asyncio.create_task(self._open(handshake))
        if (live := await asyncio.shield(handshake.opening)) is None:
            return "its MCP server did not open a session. Check that server and its key, and update again."
        await asyncio.sleep(0)  # so that the event is made from the request as the agent sent it
        _put_in(live, exchange)
        return None

    def _handshake_of(self, exchange: Exchange) -> _Handshake | None:
        recorded = exchange.fields.get(SESSION_HEADER)
        return self._handshakes.get((exchange.origin, recorded)) if recorded else None

    async def _open(self, handshake: _Handshake) -> str | None:
        await self._dial(resent := Resent(handshake.initialize))
        live = header(resent.response.headers, SESSION_HEADER) if resent.response.status == 200 else None
        if live and handshake.initialized:
            _put_in(live, resent := Resent(handshake.initialized))
            await self._dial(resent)
        return live


def _put_in(session: str, exchange: Exchange) -> None:
    exchange.headers = [*without(exchange.headers, SESSION_HEADER), (SESSION_HEADER, session)]
