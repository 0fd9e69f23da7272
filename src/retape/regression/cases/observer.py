"""The replay of a case, which keeps what the agent asked for assertions to judge."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from retape.matching.housekeeping import local_answer
from retape.proxy.exchange import Exchange
from retape.regression.cases.case import Allowance, Case, MatchMode
from retape.regression.cases.rewording import BehaviourSession
from retape.session.handlers import Handler, Unanswered
from retape.session.replay_plan import ReplayPlan
from retape.store.events import Event, Kind


class CaseSession(BehaviourSession):
    def __init__(self, plan: ReplayPlan, case: Case) -> None:
        super().__init__(
            plan,
            any_wording=case.match is MatchMode.BEHAVIOUR,
            free_after_fixture=Allowance.CONSEQUENCES in case.allow,
        )
        self.handler = self._observer = _Observer(self.handler)

    def observed(self) -> Iterator[tuple[Event, bool]]:
        """Each request as it was sent, not as it was recorded, and whether the cassette answered it."""
        keyer, reworded = self.matcher.keyer, set(self.reworded)
        for exchange in self._observer.exchanges:
            entry = exchange.entry
            if entry is not None and entry.kind is Kind.MODEL and entry.seq not in reworded:
                yield entry.event(), True
            elif exchange.body is not None:
                request = self.matcher.bindings.as_recorded(self.redactor.request(exchange.request(exchange.body)))
                if entry is not None:
                    yield replace(entry.event(), request=request, model=keyer.identify(request).model), True
                elif local_answer(request) is None:
                    yield keyer.event(0, request, None, 0, 0), False


class _Observer:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self.exchanges: list[Exchange] = []

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        self.exchanges.append(exchange)
        return await self._handler.handle(exchange)
