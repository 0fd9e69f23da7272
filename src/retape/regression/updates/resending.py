"""Sending a request that the cassette has answered, because a live call turns out to depend on it."""

from __future__ import annotations

from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange, not_http
from retape.proxy.route import Route
from retape.store.body import Body
from retape.store.events import Headers, Response, without


class Resent(Exchange):
    """An exchange that the agent has had its answer to. This one's answer stays here."""

    def __init__(self, asked: Exchange) -> None:
        route = Route(asked.origin.scheme, (asked.origin.host, asked.origin.port), False)
        super().__init__(asked.connection, route, asked.method, asked.target, without(asked.headers, "accept-encoding"))
        self.body, self.via = asked.body, asked.via
        self.inbox.close()
        self.response = Response(0)

    def start(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        self.started, self.response = True, Response(status, headers, Body())

    def write(self, data: bytes) -> None:
        self.response.body.append(data)

    def end(self, data: bytes = b"", trailers: Headers | None = None) -> None:
        self.write(data)

    def abort(self, *, reset: bool) -> None:
        self.response = Response(0)

    def detach(self) -> Connection:
        raise not_http("a request that is sent late cannot take over its connection")

    async def drain(self) -> None:
        pass
