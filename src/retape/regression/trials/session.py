"""A trial's run. A request goes live only if its host and path are listed and it is a call of a model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from retape.dialects.effects import remote_tools
from retape.proxy.exchange import Exchange
from retape.regression.endpoints import ModelEndpoint
from retape.regression.lineage import fork_header, inherited_settings
from retape.regression.trials.plan import Subject, TrialPlan
from retape.session.from_cassette import BlockedPassthrough, FromCassette
from retape.session.handlers import Handler, SkipBackground, Switch, Unanswered
from retape.session.inbound import Visit
from retape.session.live import Live
from retape.session.record import WritingSession
from retape.session.replay_plan import ReplayPlan
from retape.session.spec import SessionSpec
from retape.session.tee import Tee
from retape.settings.schema import Order
from retape.store.cassette import Header
from retape.store.events import Kind, Request, Source
from retape.store.reader import warn_if_unsealed

_FEEDS_RETRIEVAL = re.compile("embed|rerank")
"""A live embedding differs in its last digits, and the recorded search that follows it would miss."""


@dataclass(slots=True)
class Budget:
    """The live calls of a whole trial."""

    cap: int
    spent: int = 0
    exceeded: bool = False


class TrialSession(WritingSession):
    """Asks the live model, answers tools from the subject's cassette, and writes what happened as a fork."""

    def __init__(self, spec: SessionSpec, plan: TrialPlan, subject: Subject, location: str, budget: Budget) -> None:
        parent, now = subject.cassette, Header()
        settings = inherited_settings(parent, spec.settings)
        # Unlike other forks, this one is a new run, with a time and keys of its own.
        header = replace(
            fork_header(parent, settings.redactor(spec.environ).text(plan.reason), settings.keep),
            time=now.time,
            utc_offset=now.utc_offset,
            retape=now.retape,
            imported_from=None,
        )
        self.replay_plan = ReplayPlan(parent, replace(spec, settings=replace(spec.settings, pace=0.0, order=Order.ANY)))
        self.visit = Visit.read(parent)
        super().__init__(
            replace(spec, settings=settings), location, force=plan.force, header=header, access=subject.access
        )
        warn_if_unsealed(parent, self.warn)
        self.tools = FromCassette(self.replay_plan, self.agent_is_idle)
        self.model = _GuardedModel(Live(self.upstream, self, Source.LIVE), self, budget, plan.allow_remote_tools)
        self._live: Sequence[ModelEndpoint] = subject.live
        answering = Tee(Switch(self._is_for_the_model, self.model, self.tools), self.recorder, self)
        self.handler = SkipBackground(self.keyer, self.report, answering)
        self.passthrough = BlockedPassthrough(self.replay_plan, self.tools)

    async def _is_for_the_model(self, exchange: Exchange) -> bool:
        # A Host header can pick another site behind the same address, so it must agree.
        origin, head = exchange.origin, exchange.request()
        host = exchange.fields.get("host", origin.authority).lower()
        if exchange.direct or host not in (origin.authority, f"{origin.authority}:{origin.port}"):
            return False
        if not any(endpoint.covers(head) for endpoint in self._live):
            return False
        kind, operation, _ = self.keyer.identify(request := await _read(exchange))
        return kind is Kind.MODEL and not (_FEEDS_RETRIEVAL.search(operation) and self.tools.has_answer(request))


class _GuardedModel:
    """Passes a model's request to `live`, unless the provider could run tools or the budget is spent."""

    def __init__(self, live: Handler, session: TrialSession, budget: Budget, allow_remote_tools: bool) -> None:
        self._live, self._session, self._budget, self._allow_remote_tools = live, session, budget, allow_remote_tools
        self.refusals: list[str] = []
        """Why calls of a model did not go live."""

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        if problem := self._objection(await _read(exchange)):
            self.refusals.append(problem)
            return Unanswered(lambda: f"Retape did not send this request to the model: {problem}")
        self._budget.spent += 1
        # What is dialled is the host that was listed, whatever address the agent connected to.
        exchange.address = (exchange.origin.host, exchange.origin.port)
        return await self._live.handle(exchange)

    def _objection(self, request: Request) -> str | None:
        if not self._allow_remote_tools and (names := remote_tools(request)):
            listed = self._session.redactor.text(", ".join(names))[:200]
            return (
                f"it lets the provider run tools, which would be live ({listed}). To accept that: --allow-remote-tools"
            )
        if self._budget.spent >= self._budget.cap:
            self._budget.exceeded = True
            return f"the trial has reached its cap on live calls ({self._budget.cap}). To raise it: --max-live-calls"
        return None


async def _read(exchange: Exchange) -> Request:
    return exchange.request() if exchange.is_grpc else await exchange.read_request()
