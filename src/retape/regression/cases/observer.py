"""A replayer that keeps what the agent asked, for assertions to judge."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from retape.matching.housekeeping import local_answer
from retape.matching.matcher import Match
from retape.proxy.exchange import Exchange
from retape.regression.cases.case import Allowance, Case, MatchMode
from retape.regression.cases.rewording import answer_to_reworded
from retape.session.rehearsal import ReplayPlan
from retape.session.replayer import Replayer
from retape.store.entry import Entry
from retape.store.events import Event, Kind, Request, Source


@dataclass(slots=True)
class _Asked:
    request: Request
    entry: Entry | None = None


class Observer(Replayer):
    def __init__(self, rehearsal: ReplayPlan, case: Case) -> None:
        super().__init__(rehearsal)
        self.reworded: list[int] = []
        """The model steps that answered another prompt than the recorded one."""
        self._case = case
        self._asked: list[_Asked] = []
        if Allowance.UNCONSUMED in case.allow:
            self.matcher.order.enforced = False

    def observed(self) -> Iterator[tuple[Event, bool]]:
        """Each request as it was sent, not as it was recorded, and whether the cassette answered it."""
        for asked in self._asked:
            entry = asked.entry
            if entry is not None and entry.kind is Kind.MODEL and entry.seq not in self.reworded:
                yield entry.event(), True
                continue
            request = self.matcher.bindings.as_recorded(self.redactor.request(asked.request))
            if entry is not None:
                yield replace(entry.event(), request=request, model=self.matcher.keyer.identify(request).model), True
            elif local_answer(request) is None:
                yield self.matcher.keyer.event(0, request, None, 0, 0), False

    async def _match(self, exchange: Exchange, request: Request) -> Match | None:
        self._asked.append(asked := _Asked(request))
        match = await self._match_behaviour(request) if self._case.match is MatchMode.BEHAVIOUR else None
        if match is not None and (awaited := self.matcher.order.must_be_asked_before(match.entry)):
            self._refuse(exchange, self.redactor.request(request), self.misses.out_of_order(match.entry, awaited))
            return None
        if match is not None:
            self.reworded.append(match.entry.seq)
        elif (match := await super()._match(exchange, request)) is None:
            return None
        asked.entry = match.entry
        if match.entry.source is Source.FIXTURE and Allowance.CONSEQUENCES in self._case.allow:
            self.matcher.order.enforced = False  # the agent is free to skip what the old answer led to
        return match

    async def _match_behaviour(self, request: Request) -> Match | None:
        """None for a request that is to be matched as any other. A match may be out of order still."""
        if self.matcher.keyer.identify(request).kind is not Kind.MODEL:
            return None
        self.redactor.notice(request)
        redacted = self.redactor.request(request)
        while True:
            match = answer_to_reworded(self.matcher, redacted)
            early = match is not None and self.matcher.order.must_be_asked_before(match.entry)
            if not early:
                return match
            if not await self._gate.progress(self._gate.wait):
                return answer_to_reworded(self.matcher, redacted)
