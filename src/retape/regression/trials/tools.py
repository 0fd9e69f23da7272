"""The recorded side of a trial: a replayer, which cannot dial, that copies what it serves into the candidate's fork."""

from __future__ import annotations

from dataclasses import replace

from retape.matching.matcher import Match
from retape.matching.rebinding import rebound, rebound_messages
from retape.matching.report import Divergence
from retape.matching.wording import miss_message
from retape.proxy.exchange import Exchange
from retape.proxy.refusals import refusal
from retape.session.journal import Journal, PendingEvent
from retape.session.rehearsal import ReplayPlan
from retape.session.replayer import Replayer
from retape.session.spacing import Spacer
from retape.store.events import Ending, Request, Response, Role, Source


class RecordedTools(Replayer):
    def __init__(self, rehearsal: ReplayPlan, journal: Journal, landings: Spacer) -> None:
        """`landings` keeps answers apart, recorded or live, so that the fork has them in the order the agent saw."""
        super().__init__(rehearsal)
        self.matcher.order.enforced = False
        self.missed: set[int] = set()
        """The steps of the fork at which the agent got a refusal."""
        self._journal, self._landings = journal, landings
        self._serving: dict[Exchange, tuple[PendingEvent, Match]] = {}
        self._refusal: str | None = None

    def has_answer(self, request: Request) -> bool:
        return self.matcher.find(self.matcher.read(self.redactor.request(request))) is not None

    def save_refusal(self, exchange: Exchange, request: Request, message: str) -> None:
        """The fork holds the error that the agent got, so that it replays."""
        take = self._open(exchange, request, Source.FIXTURE)
        response = refusal(message)
        _fill(take, replace(response, headers=[*response.headers, ("content-length", str(response.body.size))]))
        take.close()
        self.missed.add(take.seq)

    async def answer(self, exchange: Exchange, request: Request) -> None:
        try:
            await super().answer(exchange, request)
        finally:
            if served := self._serving.pop(exchange, None):
                self._save(exchange, *served)

    async def _match(self, exchange: Exchange, request: Request) -> Match | None:
        self._refusal = None
        match = await super()._match(exchange, request)
        if match is not None:
            source = Source.FIXTURE if match.entry.source is Source.FIXTURE else Source.CASSETTE
            self._serving[exchange] = self._open(exchange, request, source), match
        elif self._refusal is not None:
            self.save_refusal(exchange, request, self._refusal)
        return match

    async def _play(self, exchange: Exchange, request: Request, match: Match) -> None:
        await self._landings.settle()
        await self._landings.wait(self._serving[exchange][0].start)
        await super()._play(exchange, request, match)

    def _refuse(self, exchange: Exchange, redacted: Request, divergence: Divergence) -> None:
        super()._refuse(exchange, redacted, divergence)
        self._refusal = miss_message(divergence)

    def _open(self, exchange: Exchange, request: Request, source: Source) -> PendingEvent:
        take = self._journal.open(exchange.protocol)
        take.ask(request)
        assert take.event is not None
        take.event.source = source
        return take

    def _save(self, exchange: Exchange, take: PendingEvent, match: Match) -> None:
        entry, bindings = match.entry, self.matcher.bindings
        assert take.event is not None
        take.event.delay = entry.delay
        take.role = Role.OPTIONAL if entry.role is Role.OPTIONAL and entry.within is None else None
        response, ending = entry.response() if exchange.started else None, entry.ending
        if response is not None:
            _fill(take, rebound(response, bindings, match.comparison.rpc_ids if match.comparison else {}))
            if messages := entry.messages():
                take.save()
                take.add_messages(each._replace(at=take.elapsed()) for each in rebound_messages(messages, bindings))
        elif ending is Ending.COMPLETE:
            ending = Ending.ABANDONED
        self._landings.landed(take.close(ending, entry.detail, response.trailers if response else None))


def _fill(take: PendingEvent, response: Response) -> None:
    take.answer(response)
    for chunk in response.body.chunks():
        take.add(chunk.data)
