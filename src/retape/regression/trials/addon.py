"""The trial's addon. A request goes live only if its host and path are listed and it is a call of a model.

All else is handed to a replayer.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from retape.dialects.reading import remote_tools
from retape.proxy.codings import decoded_request
from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.refusals import refuse
from retape.proxy.route import Address
from retape.proxy.upstream import Upstream
from retape.regression.endpoints import ModelEndpoint
from retape.regression.trials.tools import RecordedTools
from retape.session.journal import Journal, PendingEvent
from retape.session.rehearsal import ReplayPlan
from retape.session.run import Run
from retape.session.tee import Tee
from retape.store.body import Body
from retape.store.events import Kind, Origin, Request, Source

_FEEDS_RETRIEVAL = re.compile("embed|rerank")
"""A live embedding differs in its last digits, and the recorded search that follows it would miss."""


@dataclass(slots=True)
class Budget:
    """The live calls of a whole trial."""

    cap: int
    spent: int = 0
    exceeded: bool = False


class _LiveTake(PendingEvent):
    def ask(self, request: Request) -> None:
        super().ask(request)
        assert self.event is not None
        self.event.source = Source.LIVE


class Trial(Run):
    def __init__(
        self,
        rehearsal: ReplayPlan,
        journal: Journal,
        upstream: Upstream,
        live: Sequence[ModelEndpoint],
        budget: Budget,
        *,
        allow_remote_tools: bool,
    ) -> None:
        super().__init__(rehearsal.settings, journal.redactor)
        self.tools = RecordedTools(rehearsal, journal, self.spacer)
        self.tools.tell = self.warn
        self.live_calls = 0
        self.refusals: list[str] = []
        """Why calls of a model did not go live."""
        self._journal, self._upstream, self._live, self._budget = journal, upstream, live, budget
        self._allow_remote_tools = allow_remote_tools

    async def exchange(self, exchange: Exchange) -> None:
        if self.turns_away(exchange):
            return
        request = await _peek(exchange) if self._is_listed(exchange) else None
        if request is None or not self._wants_live(request):
            await self.tools.exchange(exchange)
        elif problem := self._objection(request):
            message = f"Retape did not send this request to the model: {problem}"
            self.refusals.append(problem)
            self.tools.save_refusal(exchange, request, message)
            refuse(exchange, message)
        else:
            self._budget.spent += 1
            self.live_calls += 1
            self._journal.count += 1
            # What is dialled is the host that was listed, whatever address the agent connected to.
            exchange.address = (exchange.origin.host, exchange.origin.port)
            take = _LiveTake(self._journal, self._journal.count, exchange.protocol)
            await Tee(self, self._upstream, exchange, take).record()

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        return await self.tools.prefers_http2(origin, address)

    async def silent(self, link: Connection, address: Address, *, tls: bool) -> bool:
        return await self.tools.silent(link, address, tls=tls)

    async def not_http(self, link: Connection, address: Address, *, tls: bool) -> None:
        await self.tools.not_http(link, address, tls=tls)

    def foreign(self, protocol: str, host: str, port: int) -> bool:
        return self.tools.foreign(protocol, host, port)

    def _is_listed(self, exchange: Exchange) -> bool:
        """A Host header can pick another site behind the same address, so it must agree."""
        origin, head = exchange.origin, exchange.request()
        host = exchange.fields.get("host", origin.authority).lower()
        agrees = host in (origin.authority, f"{origin.authority}:{origin.port}")
        return agrees and not exchange.direct and any(endpoint.covers(head) for endpoint in self._live)

    def _wants_live(self, request: Request) -> bool:
        kind, operation, _ = self._journal.keyer.identify(request)
        return kind is Kind.MODEL and not (_FEEDS_RETRIEVAL.search(operation) and self.tools.has_answer(request))

    def _objection(self, request: Request) -> str | None:
        if not self._allow_remote_tools and (names := remote_tools(request)):
            listed = self.redactor.text(", ".join(names))[:200]
            return (
                f"it lets the provider run tools, which would be live ({listed}). To accept that: --allow-remote-tools"
            )
        if self._budget.spent >= self._budget.cap:
            self._budget.exceeded = True
            return f"the trial has reached its cap on live calls ({self._budget.cap}). To raise it: --max-live-calls"
        return None


async def _peek(exchange: Exchange) -> Request:
    """The whole request, whose bytes stay in the inbox for whoever answers it."""
    if exchange.is_websocket or exchange.is_grpc:
        return exchange.request()
    pieces = []
    while not exchange.inbox.exhausted:
        pieces.append(await exchange.inbox.read())
    exchange.inbox.put_back(data := b"".join(pieces))
    return exchange.request(decoded_request(Body.of(data), exchange.fields.get("content-encoding")))
