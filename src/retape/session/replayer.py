"""The replaying addon: each request is answered from the cassette, or not at all.

It imports nothing that can dial, and an import contract holds it to that.
"""

from __future__ import annotations

import asyncio
import contextlib

from retape.matching.housekeeping import local_answer
from retape.matching.matcher import Match, Matcher
from retape.matching.misses import Misses
from retape.matching.rebinding import rebound, with_rpc_ids
from retape.matching.report import Divergence, Report
from retape.matching.traces import TRACE
from retape.matching.wording import miss_message
from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.refusals import refuse
from retape.proxy.route import Address
from retape.session import calls
from retape.session.gate import Gate
from retape.session.playback import Playback
from retape.session.rehearsal import ReplayPlan
from retape.session.run import Run, answer_background, read_request
from retape.settings.schema import Order
from retape.store.body import Body, Chunk
from retape.store.entry import Entry
from retape.store.events import Origin, Request, media_type

_SILENCE = 2.0


class Replayer(Run):
    def __init__(self, rehearsal: ReplayPlan) -> None:
        super().__init__(rehearsal.settings, rehearsal.redactor)
        self.rehearsal = rehearsal
        self.matcher = Matcher(rehearsal.cassette, rehearsal.keyer)
        self.matcher.order.enforced = self.settings.order is Order.STRICT
        self.misses = Misses(self.matcher)
        self.report = self.matcher.report
        self.report.warnings = self.warnings
        self.attempts: list[Entry | Request] = []
        """What the agent asked for, in order: the event that answered, or the redacted request that missed."""
        self._gate = Gate(self.matcher.order, self.spacer, self.settings)
        self._translator = None
        if rehearsal.cassette.header.imported_from == TRACE:
            from retape.matching.traces.translator import Translator

            self._translator = Translator(self.matcher, self.redactor)

    async def exchange(self, exchange: Exchange) -> None:
        if self.turns_away(exchange):
            return
        if exchange.target.startswith(calls.PREFIX):
            route, name, _ = calls.read_route(exchange)
            if route != "calls":
                raise calls.no_such_call(name)
            request = calls.call_request(name, await read_request(exchange))
        elif rule := self.matcher.keyer.background_at(exchange.method, exchange.origin, exchange.target):
            self.report.background += 1
            await answer_background(exchange, rule)
            return
        else:
            request = await (self._read_grpc(exchange) if exchange.is_grpc else read_request(exchange))
        await self.answer(exchange, request)

    async def answer(self, exchange: Exchange, request: Request) -> None:
        """For a request that has been read, and not yet redacted."""
        match = await self._match(exchange, request)
        if match is None:
            return
        self.matcher.take(match)
        self.attempts.append(match.entry)
        self._gate.moved()
        try:
            if match.entry.delay:
                await asyncio.sleep(match.entry.delay * max(1 - self.settings.pace, 0))
            await self._play(exchange, request, match)
        finally:
            self._gate.end(match.entry)

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        return origin in self.rehearsal.http2_origins

    async def silent(self, link: Connection, address: Address, *, tls: bool) -> bool:
        if address[1] in (80, 443) or address in self.rehearsal.addresses:
            await link.inbox.ready()
            return False
        if str(Origin("tcp", *address)) not in self.rehearsal.unrecorded:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SILENCE):
                    await link.inbox.ready()
        if link.inbox:
            return False
        await self.not_http(link, address, tls=tls)
        return True

    async def not_http(self, link: Connection, address: Address, *, tls: bool) -> None:
        self.foreign("tcp", *address)
        link.reset()

    def foreign(self, protocol: str, host: str, port: int) -> bool:
        self.misses.blocked(self.redactor.text(str(Origin(protocol, host, port))))
        self._gate.moved()
        return False

    def finish(self) -> Report:
        """Raises if Retape itself failed, since then there is no verdict."""
        if not self.over:
            self.over = True
            self.misses.add_unconsumed()
        self.check()
        return self.report

    async def _read_grpc(self, exchange: Exchange) -> Request:
        from retape.session.openings import PATIENCE, read_opening

        bare = exchange.request()
        server_first = self.matcher.find(self.matcher.read(self.redactor.request(bare))) is not None
        opened = exchange.request(Body.of(await read_opening(exchange, PATIENCE if server_first else None)))
        if server_first and self.matcher.find(self.matcher.read(self.redactor.request(opened))) is None:
            return bare
        return opened

    async def _match(self, exchange: Exchange, request: Request) -> Match | None:
        """None if the request has been answered some other way: as a miss, or as housekeeping."""
        matcher = self.matcher
        self.redactor.notice(request)
        if self._translator:
            request = self._translator.as_traced(request)
        match = matcher.find_verbatim(matcher.keyer.raw(request))
        if match is not None and matcher.order.must_be_asked_before(match.entry) is None:
            return match
        redacted = self.redactor.request(request)
        while match := matcher.find(reading := matcher.read(redacted)):
            awaited = matcher.order.must_be_asked_before(match.entry)
            if awaited is None:
                return match
            if not await self._gate.progress(self._gate.wait):
                self._refuse(exchange, redacted, self.misses.out_of_order(match.entry, awaited))
                return None
        if housekeeping := local_answer(request):
            self.report.background += 1
            exchange.answer(housekeeping[0], calls.JSON, housekeeping[1])
        else:
            self._refuse(exchange, redacted, self.misses.miss(redacted, reading))
        return None

    def _refuse(self, exchange: Exchange, redacted: Request, divergence: Divergence) -> None:
        self.attempts.append(redacted)
        self._gate.moved()
        refuse(exchange, miss_message(divergence))

    async def _play(self, exchange: Exchange, request: Request, match: Match) -> None:
        playback, response = Playback(exchange, match.entry, self._gate), match.entry.response()
        bindings = self.matcher.bindings
        if response is not None and (bindings.renamed or bindings.rpc_ids):
            response = rebound(response, bindings, match.comparison.rpc_ids if match.comparison else {})
        if response is not None and self._translator:
            response = self._translator.as_asked(request, match.entry, response)
        if response is not None and (restorer := self.redactor.restorer()):
            response = restorer.response(response)
        if response is not None and (
            response.status == 101 or (exchange.is_grpc and media_type(response.headers).startswith("application/grpc"))
        ):
            from retape.session.conversation import Conversation

            await Conversation(playback, self.matcher, self.misses, self.redactor, bool(request.body.size)).play(
                response
            )
        elif response is not None and request.method == "GET" and media_type(response.headers) == "text/event-stream":
            # Such a stream may carry the answers to JSON-RPC requests that have not been made yet.
            await playback.play(response, lambda data: with_rpc_ids([Chunk(data)], bindings.rpc_ids)[0].data)
        else:
            await playback.play(response)
