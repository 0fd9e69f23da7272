"""The interface of a handler, and the handlers that only pass a request on. A mode is a composition of handlers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from retape.matching.keys import Keyer
from retape.matching.report import Report
from retape.proxy.exchange import Exchange
from retape.store.events import Source


class Unanswered(NamedTuple):
    """A handler has no answer. Another may still try, so nothing has been reported yet."""

    report: Callable[[], str]
    """Adds the miss to the run's report, and returns the message for the agent."""

    async def refuse(self, exchange: Exchange) -> None:
        exchange.source = Source.FIXTURE
        await exchange.refuse(self.report())


class Handler(Protocol):
    async def handle(self, exchange: Exchange) -> Unanswered | None:
        """Answer one request in full and return None, or send nothing and return `Unanswered`.

        A handler that has read the request leaves its body in `exchange.body`, for the next one.
        """


class Switch(NamedTuple):
    """Gives a request to `chosen` if it passes `test`, and else to `otherwise`."""

    test: Callable[[Exchange], Awaitable[bool]]
    chosen: Handler
    otherwise: Handler

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        return await (self.chosen if await self.test(exchange) else self.otherwise).handle(exchange)


class Fallback(NamedTuple):
    """Gives a request to `first`, and to `second` if that has no answer."""

    first: Handler
    second: Handler

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        return await self.first.handle(exchange) and await self.second.handle(exchange)


class SkipBackground(NamedTuple):
    """Keeps telemetry and other background traffic from `handler`. It is answered here, or goes to `forward`."""

    keyer: Keyer
    report: Report
    handler: Handler
    forward: Handler | None = None

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        rules = self.keyer.background_at(exchange.method, exchange.origin, exchange.target)
        rule = rules[0] if rules else None
        if rule is not None and rule.pattern is not None:
            request = exchange.request() if exchange.is_grpc else await exchange.read_request()
            rule = next((each for each in rules if each.covers_content(request)), None)
        if rule is None:
            return await self.handler.handle(exchange)
        self.report.background += 1
        if self.forward is not None:
            return await self.forward.handle(exchange)
        while not exchange.is_websocket and await exchange.inbox.read():
            pass
        exchange.answer(rule.status, [("content-type", "application/json")], rule.body.encode())
        return None
