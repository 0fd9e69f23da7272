"""What `update` and `trial` share: a run whose model may go live, and whose recorded tool calls never do."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from retape.dialects.effects import remote_tools, stored_conversation
from retape.errors import InputError
from retape.proxy.exchange import Exchange
from retape.regression.endpoints import ModelEndpoint
from retape.regression.lineage import inherited_settings, is_saved_miss
from retape.regression.updates.deferred_tokens import DeferredTokens, can_defer
from retape.regression.updates.likeness import Likeness
from retape.regression.updates.recording import Lookalike, Recording, Told
from retape.regression.updates.tokens import is_token_exchange, placeholders_in, token_endpoints
from retape.session.clock import zone_name
from retape.session.from_cassette import BlockedPassthrough
from retape.session.handlers import Fallback, Handler, SkipBackground, Switch, Unanswered
from retape.session.inbound import Visit
from retape.session.live import Live
from retape.session.output_variables import output_variables
from retape.session.record import WritingSession
from retape.session.spec import SessionSpec
from retape.session.tee import Tee
from retape.store.access import Access
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Kind, Request, Role, Source
from retape.store.inbound import SERVER
from retape.store.metadata import Header
from retape.store.reader import open_cassette, warn_if_unsealed

_FEEDS_RETRIEVAL = re.compile("embed|rerank")
"""A live embedding differs in its last digits, and the recorded search that follows it would miss."""


@dataclass(slots=True)
class Budget:
    """The live calls of a whole command."""

    cap: int
    spent: int = 0
    exceeded: bool = False


@dataclass(frozen=True, slots=True)
class LivePolicy:
    """What may go live."""

    budget: Budget
    allow_remote_tools: bool = False
    branch: int | None = None
    """The step from which the model is asked again, even if its request is the recorded one."""
    flag_prefix: str = "--"
    """How the front end's flags begin, for advice."""


def model_endpoints(cassette: Cassette, *, in_functions: bool) -> list[ModelEndpoint]:
    """`in_functions` adds the boundaries of the kind `model`, and the models that boundaries called."""
    entries = (entry for entry in cassette.entries if entry.kind is Kind.MODEL and not is_saved_miss(entry))
    wanted = (
        each for each in entries if in_functions or (each.role is not Role.KEPT and each.origin.scheme != "retape")
    )
    return list(dict.fromkeys(ModelEndpoint.of(entry.request()) for entry in wanted))


def new_run_header(parent: Cassette, spec: SessionSpec) -> Header:
    """A run that reuses answers is still a new one: it has its own time, and the format of a new recording."""
    old, given = parent.header, spec.environ.get("PYTHONHASHSEED")
    seed = old.hash_seed if given is None else int(given) if given.isdecimal() and len(given) <= 10 else None
    return Header(
        secret_variables=old.secret_variables,
        zone=zone_name(spec.environ),
        hash_seed=seed,
        output_variables=output_variables(spec.environ),
    )


def check_branch(cassette: Cassette, seq: int | None) -> None:
    if seq is not None and all(entry.seq != seq for entry in cassette.entries):
        raise InputError(f"{cassette.name} has no step {seq}. To see its steps: retape show {cassette.name}")


class LiveModelSession(WritingSession):
    """Answers from `parent` where it can, asks a listed model where it cannot, and writes a new cassette.

    A subclass says which recorded answers are stale, and what becomes of any other call.
    """

    def __init__(
        self,
        spec: SessionSpec,
        parent: Cassette,
        policy: LivePolicy,
        models: Sequence[ModelEndpoint],
        location: str,
        header: Header,
        access: Access,
        *,
        force: bool = False,
        defers_tokens: bool = False,
    ) -> None:
        """With `defers_tokens`, a token exchange waits until a live call needs it, if it can."""
        self.parent, self.policy, self.access = parent, policy, access
        self.models, self.tokens = models, token_endpoints(parent)
        self._defers_tokens = defers_tokens and can_defer(parent)
        self.recording = Recording(parent, spec, self.agent_is_idle, self._is_withheld, branch=policy.branch)
        # The recording has read stdin, if that is an input.
        writing = replace(spec, settings=inherited_settings(parent, spec.settings), shares_stdin=False)
        super().__init__(writing, location, force=force, header=header, access=access, reuses_answers=True)
        warn_if_unsealed(parent, self.warn)
        self.visit = Visit.read(parent)
        placeholders = self.recording.plan.placeholders
        # The model needs its real key. A tool's key that is not set gets a placeholder, as in replay.
        self.placeholders = {name: value for name, value in placeholders.items() if name not in spec.environ}
        if header.hash_seed is not None and "PYTHONHASHSEED" not in spec.environ:
            # Sets must keep their order, or an unchanged prompt would not match.
            self.placeholders = {**self.placeholders, "PYTHONHASHSEED": str(header.hash_seed)}
        self.passthrough = BlockedPassthrough(self.recording.plan, self.recording.answers, may_dial=self.sends_commands)
        self.live = Live(self.upstream, self, Source.LIVE)
        self.deferred = DeferredTokens(partial(self.dial, what="token"), self.redactor) if self._defers_tokens else None
        self.sent: Counter[str] = Counter()
        """The calls that went live: `model`, `tool`, `token` and MCP's `handshake`."""
        self.refusals: list[str] = []
        """Why calls did not go live."""

    @property
    def sends_commands(self) -> bool:
        """Whether a statement or a mail may go live, for which its client must be asked for the password."""
        return False

    def compose(self, recordings: Sequence[Recording], other_calls: Handler) -> None:
        """Set the handler. `other_calls` gets what no recording matches, and is not for a listed model."""
        answering: Handler = Switch(self._is_for_a_model, _Model(self), other_calls)
        for recording in reversed(recordings):
            answering = Fallback(recording, answering)
        teed = Tee(Switch(self._is_for_a_token, _Token(self), answering), self.recorder, self)
        self.handler = SkipBackground(self.keyer, self.report, teed)

    @property
    def addresses(self) -> frozenset[tuple[str, int]]:
        """The hosts and ports that the agent is expected to call."""
        return self.recording.plan.addresses | {(each.origin.host, each.origin.port) for each in self.models}

    def is_stale(self, entry: Entry) -> bool:
        """Whether a model is to be asked again for this step."""
        if self.policy.branch is None:
            return entry.accepted
        if entry.seq < self.policy.branch:
            return False
        changed_by_fork = entry.source is Source.FIXTURE and self.parent.header.parent is not None
        return entry.accepted or not (changed_by_fork or feeds_retrieval(entry))

    def lookalikes(self, request: Request, recordings: Sequence[Recording]) -> list[Lookalike]:
        told = cache(lambda: Told.by(open_cassette(self.recorder.writer.path, replace(self.access, trust=())).entries))
        return [each for recording in recordings for each in recording.lookalikes(request, told)]

    def closest(self, request: Request, recordings: Sequence[Recording]) -> Lookalike | None:
        """The recorded call most like `request`: of equal ones, the first that is unused, or else the last."""
        found = self.lookalikes(request, recordings)
        same = [each for each in found if each.likeness is Likeness.SAME]
        if same:
            return next((each for each in same if not each.is_used), same[-1])
        return min(found, key=lambda each: (each.likeness, len(each.differences)), default=None)

    async def ask_model(self, exchange: Exchange) -> Unanswered | None:
        request, flag = await read(exchange), self.policy.flag_prefix
        if awaited := self.recording.awaited_before_branch():
            problem = f"it is before step {self.policy.branch}, and the answer of step {awaited.seq} cannot serve it."
            return await self.refuse(exchange, f"{problem} To ask from there: {flag}from {awaited.seq}")
        if conversation := stored_conversation(request):
            problem = f"it would add to what the provider holds ({conversation[:200]})."
            return await self.refuse(exchange, f"{problem} Send the history in the request, or record again.")
        if not self.policy.allow_remote_tools and (names := remote_tools(request)):
            problem = f"it lets the provider run tools, which would be live ({', '.join(names)[:200]})."
            return await self.refuse(exchange, f"{problem} To accept that: {flag}allow-remote-tools")
        return await self.send(exchange, "model")

    async def send(self, exchange: Exchange, what: str) -> Unanswered | None:
        """Go live, within the budget."""
        budget = self.policy.budget
        if budget.spent >= budget.cap:
            budget.exceeded = True
            advice = f"To raise it: {self.policy.flag_prefix}max-live-calls"
            return await self.refuse(exchange, f"the cap on live calls ({budget.cap}) has been reached. {advice}")
        budget.spent += 1
        if self.deferred and (problem := await self.deferred.redeem(exchange)):
            return await self.refuse(exchange, problem)
        await self.dial(exchange, what)
        return None

    async def dial(self, exchange: Exchange, what: str) -> None:
        self.sent[what] += 1
        # What is dialled is the host that was allowed, whatever address the agent connected to.
        exchange.address = (exchange.origin.host, exchange.origin.port)
        await self.live.handle(exchange)

    async def refuse(self, exchange: Exchange, problem: str) -> Unanswered:
        self.refusals.append(problem := self.redactor.text(problem))
        return Unanswered(lambda: f"Retape did not send this request: {problem}")

    def _is_withheld(self, entry: Entry) -> bool:
        if entry.kind is Kind.MODEL:
            return self.is_stale(entry)
        if entry.origin == SERVER:
            return True  # a server's response is written down, not compared
        listed = () if self._defers_tokens else self.tokens
        return any(each.origin == entry.origin and _is_token(each, entry.request()) for each in listed)

    async def _is_for_a_model(self, exchange: Exchange) -> bool:
        if not names_its_host(exchange) or not any(each.covers(exchange.request()) for each in self.models):
            return False
        return self.keyer.identify(await read(exchange)).kind is Kind.MODEL

    async def _is_for_a_token(self, exchange: Exchange) -> bool:
        listed = next((each for each in self.tokens if each.covers(exchange.request())), None)
        if listed is None or not names_its_host(exchange):
            return False
        # Without a real credential the exchange could only fail, and the cassette has an answer to it.
        return is_token_exchange(request := await read(exchange)) and not placeholders_in(request, body=True)


@dataclass(frozen=True, slots=True)
class _Model:
    session: LiveModelSession

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        return await self.session.ask_model(exchange)


@dataclass(frozen=True, slots=True)
class _Token:
    session: LiveModelSession

    async def handle(self, exchange: Exchange) -> None:
        session, recording = self.session, self.session.recording
        if session.deferred and not await recording.handle(exchange):
            if exchange.entry is not None:
                session.deferred.add(exchange, exchange.entry)
            return
        like = session.closest(await read(exchange), [recording])
        recording.departed |= like is None or like.likeness is Likeness.OTHER
        await session.dial(exchange, "token")


def feeds_retrieval(entry: Entry) -> bool:
    return _FEEDS_RETRIEVAL.search(entry.operation) is not None


def names_its_host(exchange: Exchange) -> bool:
    """A Host header can pick another site behind the same address, so it must agree."""
    origin = exchange.origin
    host = exchange.fields.get("host", origin.authority).lower()
    return not exchange.direct and host in (origin.authority, f"{origin.authority}:{origin.port}")


async def read(exchange: Exchange) -> Request:
    return exchange.request(exchange.body) if exchange.is_grpc else await exchange.read_request()


def _is_token(endpoint: ModelEndpoint, request: Request) -> bool:
    return endpoint.covers(request) and is_token_exchange(request)
