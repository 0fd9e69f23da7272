"""Answering from a cassette. Nothing here can dial, and an import contract holds it to that."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

from retape.matching.housekeeping import local_answer
from retape.matching.matcher import Match, Matcher
from retape.matching.misses import Misses
from retape.matching.near_verbatim import NearVerbatim
from retape.matching.rebinding import rebound, with_rpc_ids
from retape.matching.report import Divergence
from retape.matching.traces import TRACE
from retape.matching.wording import miss_message
from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.protocols.grpc import PATIENCE, read_opening
from retape.proxy.protocols.table import SMTP_GREETING
from retape.proxy.route import Address
from retape.session.boundary_calls import JSON
from retape.session.handlers import Unanswered
from retape.session.playback import Playback, split_framing
from retape.session.replay_plan import ReplayPlan
from retape.session.scheduler import Scheduler
from retape.session.waiting import decided, on_event_loop
from retape.settings.schema import Order
from retape.store.body import Body, Chunk
from retape.store.commands import COMMAND_SCHEMES, is_setup, is_unordered
from retape.store.entry import Entry
from retape.store.events import Ending, Origin, Request, Response, Source, media_type

_SILENCE = 2.0

type Substitute = Callable[[Matcher, Request], Match | None]
"""Picks an event for a redacted request that equals no recorded one."""


class AgentIsIdle(Protocol):
    def __call__(self, timers: float = 0.0, /) -> bool | None: ...


class FromCassette:
    """The handler that gives each request its recorded answer, in the recorded order."""

    def __init__(
        self,
        plan: ReplayPlan,
        idle: AgentIsIdle,
        *,
        substitute: Substitute | None = None,
        free_after_fixture: bool = False,
        matching: type[Matcher] = Matcher,
    ) -> None:
        """With `free_after_fixture`, the order ends at a fork's changed answer: the agent may skip what it led to."""
        settings = plan.settings
        self.matcher = matcher = matching(plan.cassette, plan.keyer, plan.clock.present, plan.places)
        self.misses, self._near_verbatim = Misses(matcher), NearVerbatim(matcher)
        matcher.secrets.on_bind = plan.redactor.restorer.bind
        waits_for_local_work = plan.keyer.standard.waits_for_local_work
        self.scheduler = Scheduler(
            on_event_loop(idle, (lambda seconds: idle(seconds) is False) if waits_for_local_work else None),
            [entry for entry in matcher.steps if not is_unordered(entry)],
            matcher.maybe_nested,
            matcher.asked,
            strict=settings.order is Order.STRICT,
            order_wait=settings.order_wait,
            pace=settings.pace,
        )
        self._redactor, self._pace = plan.redactor, settings.pace
        self._clock, self._began = plan.clock, plan.cassette.header.time
        self._substitute, self._free_after_fixture = substitute, free_after_fixture
        self._translator = None
        if plan.cassette.header.imported_from == TRACE:
            from retape.matching.traces.translator import Translator

            self._translator = Translator(matcher, self._redactor)

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        if exchange.is_grpc:
            exchange.body = await self._read_opening(exchange)
        request = await exchange.read_request()
        match = await self._match(request)
        if isinstance(match, Unanswered):
            if (housekeeping := exchange.default_answer or local_answer(request)) is None:
                return match
            self.matcher.report.background += 1
            await exchange.respond(Response(housekeeping[0], JSON, Body.of(housekeeping[1])))
            return None
        entry = exchange.entry = match.entry
        self.matcher.take(match)
        if entry.source is Source.FIXTURE:
            exchange.source = Source.FIXTURE
            if self._free_after_fixture and not entry.accepted:
                self.scheduler.relax()
        self.scheduler.moved()
        try:
            if entry.delay:
                await asyncio.sleep(entry.delay * max(1 - self._pace, 0))
            await self._play(exchange, request, match)
        finally:
            self.scheduler.ended(entry)
        return None

    def forget_chats(self) -> None:
        """Free what is kept of recent messages, which is many megabytes. `learn` holds on to finished replays."""
        self._near_verbatim = NearVerbatim(self.matcher)
        self.matcher.forget_chats()
        self._redactor.forget_chats()

    def has_answer(self, request: Request) -> bool:
        return self.matcher.find(self.matcher.read(self._redactor.request(request))) is not None

    async def _read_opening(self, exchange: Exchange) -> Body:
        """A gRPC call's first message, or nothing if the recorded call is one in which the server spoke first."""
        server_first = self.has_answer(exchange.request())
        opening = Body.of(await read_opening(exchange, PATIENCE if server_first else None))
        return Body() if server_first and not self.has_answer(exchange.request(opening)) else opening

    async def _match(self, request: Request) -> Match | Unanswered:
        matcher, missing_before = self.matcher, self._missing_before
        self._redactor.notice(request)
        if self._translator:
            request = self._translator.as_traced(request)
        match = matcher.find_verbatim(matcher.keyer.raw(request)) or self._near_verbatim.find(request)
        if match is not None and missing_before(match.entry) is None:
            return match
        redacted = self._redactor.request(request)
        while True:
            match = matcher.find(reading := matcher.read(redacted), missing_before)
            if match is None and self._substitute is not None:
                match = self._substitute(matcher, redacted)
            if match is None:
                return self._unanswered(partial(self.misses.miss, redacted, reading))
            if (awaited := missing_before(match.entry)) is None:
                return match
            if not await decided(self.scheduler.admit(match.entry)):
                if not matcher.keyer.standard.serves_past_skip:
                    return self._unanswered(partial(self.misses.out_of_order, match.entry, awaited))
                self.misses.skipped(match.entry, awaited)
                self.scheduler.relax()

    def _missing_before(self, entry: Entry) -> Entry | None:
        missing = self.scheduler.missing_before(entry)
        return None if missing is None or is_unordered(entry) else missing

    def _unanswered(self, diverge: Callable[[], Divergence]) -> Unanswered:
        def report() -> str:
            self.scheduler.relax()
            return miss_message(diverge())

        return Unanswered(report)

    async def _play(self, exchange: Exchange, request: Request, match: Match) -> None:
        playback, response = Playback(exchange, match.entry, self.scheduler), match.entry.response()
        bindings = self.matcher.bindings
        # When a driver sets a connection up depends on its pool, so that has no place in the order or in time.
        is_untimed = (
            request.origin.scheme in COMMAND_SCHEMES
            and (is_setup(request) or is_unordered(match.entry))
            and match.entry.ending is Ending.COMPLETE
        )
        if not is_untimed:
            self._clock.reach(match.entry.start + (response.at if response and not self._pace else 0))
        if response is None:
            await playback.play(None)
            return
        self.matcher.notice_answer(response)
        if bindings.in_answers or bindings.rpc_ids:
            response = rebound(response, bindings, match.comparison.rpc_ids if match.comparison else {})
        if self._clock.shifts_expiries:
            from retape.session.expiries import with_expiries_shifted

            response = with_expiries_shifted(response, self._began + match.entry.start, self._clock.now())
        if self._translator:
            response = self._translator.as_asked(request, match.entry, response)
        response = self._redactor.restorer.response(response, match.entry.request, request)
        if is_untimed:
            await exchange.respond(replace(response, headers=split_framing(response.headers)[0]))
        elif response.status == 101 or (
            exchange.is_grpc and media_type(response.headers).startswith("application/grpc")
        ):
            from retape.session.conversation import Conversation

            opened = bool(request.body.size)
            await Conversation(playback, self.matcher, self.misses, self._redactor, opened).play(response)
        elif request.method == "GET" and media_type(response.headers) == "text/event-stream":
            # Such a stream may carry the answers to JSON-RPC requests that have not been made yet.
            await playback.play(response, lambda data: with_rpc_ids([Chunk(data)], bindings.rpc_ids)[0].data)
        elif request.method == "MESSAGES" and request.origin.scheme in COMMAND_SCHEMES:
            # A subscriber may be sent an id that has not been bound yet.
            head = response
            await playback.play(head, lambda data: rebound(replace(head, body=Body.of(data)), bindings, {}).body.read())
        else:
            await playback.play(response)


class BlockedPassthrough:
    """Blocks traffic that cannot be an event, and reports it as a divergence."""

    def __init__(self, plan: ReplayPlan, from_cassette: FromCassette, *, may_dial: bool = False) -> None:
        self._plan, self._from_cassette = plan, from_cassette
        self.format, self.may_dial = plan.cassette.header.format, may_dial
        self._mail_servers = {entry.origin[1:] for entry in plan.cassette.entries if entry.origin.scheme == "smtp"}

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        return origin in self._plan.http2_origins

    async def carry(self, connection: Connection, address: Address, *, tls: bool) -> bool:
        if not connection.inbox:
            if address in self._mail_servers:
                connection.write(SMTP_GREETING)
            if address[1] in (80, 443) or address in self._plan.addresses:
                await connection.inbox.ready()
                return False
            if str(Origin("tcp", *address)) not in self._plan.unrecorded:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_SILENCE):
                        await connection.inbox.ready()
            if connection.inbox:
                return False
        self.allows("tcp", *address, connection.inbox.peek())
        connection.reset()
        return True

    def allows(self, protocol: str, host: str, port: int, opening: bytes = b"") -> bool:
        self._from_cassette.misses.blocked(self._plan.redactor.text(str(Origin(protocol, host, port))), opening)
        self._from_cassette.scheduler.relax()
        return False
