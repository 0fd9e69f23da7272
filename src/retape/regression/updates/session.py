"""The run of `retape update`: whatever still matches is served, and only what is allowed goes live."""

from __future__ import annotations

import asyncio
import os
import shlex
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from retape.analysis.figures import brief
from retape.errors import InputError
from retape.matching.report import ABSENT
from retape.proxy.exchange import Exchange
from retape.redaction.markers import marker_pattern
from retape.regression.cases.stripping import STRIPPED
from retape.regression.forks.fork import check_is_not
from retape.regression.lineage import fork_header
from retape.regression.updates.allowing import AllowRule, rule_for
from retape.regression.updates.drafts import Drafts
from retape.regression.updates.likeness import Likeness, is_same_operation
from retape.regression.updates.live_model import (
    LiveModelSession,
    LivePolicy,
    check_branch,
    model_endpoints,
    names_its_host,
    new_run_header,
    read,
)
from retape.regression.updates.mcp_sessions import SESSION_HEADER, McpSessions
from retape.regression.updates.recording import EFFECT_FREE, Lookalike, Recording
from retape.regression.updates.replacing import check_destination, check_replaceable
from retape.regression.updates.tokens import is_token_exchange, placeholders_in
from retape.session.boundary_calls import BoundaryCall
from retape.session.handlers import Unanswered
from retape.session.inputs import Inputs
from retape.session.recorder import Recorder
from retape.session.server_response import failure_in
from retape.session.spec import Outcome, SessionSpec
from retape.settings.schema import Order
from retape.store.access import access_for_copy
from retape.store.cassette import Cassette
from retape.store.commands import is_setup
from retape.store.events import Kind, Request, Source, without
from retape.store.writer import CassetteWriter

_MOST_REPEATS = 100
_LAST_ANSWERS = 60.0
"""How long the live calls that are under way get to finish, when the run is stopped."""
_SHOWN_DIFFERENCES = 3
_AGAIN = "Record the run again."


@dataclass(frozen=True, slots=True)
class UpdateOptions:
    policy: LivePolicy
    allow: tuple[AllowRule, ...] = ()
    out: str | None = None
    reason: str = ""
    force: bool = False
    plaintext: bool = False
    fresh: bool = False
    """Whether to leave the model answers of earlier tries unused."""
    confirm: Callable[[str], Awaitable[bool]] | None = None
    """Asks the user whether to send a call."""


class UpdateSession(LiveModelSession):
    """Writes its run as a draft. `outcome.conclude` decides whether that takes the old cassette's place."""

    def __init__(self, spec: SessionSpec, parent: Cassette, options: UpdateOptions) -> None:
        settings, self.options = spec.settings, options
        access = access_for_copy(parent, settings.access, options.plaintext)
        check_branch(parent, options.policy.branch)
        if access.recipients and not access.identity:
            raise InputError("an update reads its cassette back, and this one will be encrypted. Pass --identity too.")
        lineage = parent.header.parent
        if options.out is None:
            check_replaceable(parent, access, "To keep it, and write another: retape update --out NEW --reason TEXT")
        else:
            check_is_not(parent, options.out)
            check_destination(options.out, force=options.force)
            lineage = fork_header(parent, settings.redactor(spec.environ).text(options.reason)).parent
        expires = parent.header.expires if settings.keep is None else time.time() + settings.keep
        header = replace(new_run_header(parent, spec), parent=lineage, expires=expires)
        labels = {name: value for name, value in parent.header.labels.items() if name != STRIPPED}
        spec = replace(spec, settings=replace(settings, labels=labels | settings.labels))

        self.drafts = Drafts(parent, access)
        aside = replace(spec, settings=replace(settings, order=Order.ANY), shares_stdin=False)

        def reuse(draft: Cassette) -> Recording:
            return Recording(draft, aside, self.agent_is_idle, lambda _: False, source=Source.LIVE)

        self.earlier_tries = list(map(reuse, self.drafts.answers(of_models=not options.fresh)))
        unanswered = list(map(reuse, self.drafts.unanswered()))
        models = model_endpoints(parent, in_functions=True)
        super().__init__(spec, parent, options.policy, models, str(self.drafts.run), header, access, defers_tokens=True)
        self.files_from = parent.seal
        self.compose(recordings := [self.recording, *self.earlier_tries], _ToolCalls(self, recordings, unanswered))
        self.mcp = McpSessions(partial(LiveModelSession.dial, self, what="handshake"))
        self._journal: Recorder | None = None
        self._stopped = False
        self._under_way: set[asyncio.Future[None]] = set()
        self._keep_inputs()

    @property
    def addresses(self) -> frozenset[tuple[str, int]]:
        return super().addresses | {(rule.host, rule.port) for rule in self.options.allow if rule.port}

    @property
    def sends_commands(self) -> bool:
        return bool(self.options.allow or self.options.confirm)

    @property
    def is_stopped(self) -> bool:
        return self._stopped or bool(self.recording.matcher.report.divergences)

    async def handle(self, exchange: Exchange) -> None:
        try:
            await super().handle(exchange)
        finally:
            self.mcp.notice(exchange)

    async def send(self, exchange: Exchange, what: str) -> Unanswered | None:
        if self.refusals or self.is_stopped:
            await self._stop()
            return Unanswered(lambda: "Retape did not send this request: the update has stopped.")
        if self.mcp.can_open(exchange) and self.policy.budget.spent < self.policy.budget.cap:
            if problem := await self.mcp.move(exchange):
                return await self.refuse(exchange, problem)
            self.warn(f"a new call to {exchange.origin} goes in a new MCP session, without the recorded calls.")
        return await super().send(exchange, what)

    async def dial(self, exchange: Exchange, what: str) -> None:
        noted = None
        if what == "tool" and exchange.method not in ("GET", "HEAD"):
            noted = self._sent_calls().open()
            noted.ask(await read(exchange))
            noted.save()
        done = asyncio.get_running_loop().create_future()
        if not isinstance(exchange, BoundaryCall):  # a function may be waiting for the very call that is refused
            self._under_way.add(done)
        try:
            await super().dial(exchange, what)
        finally:
            done.set_result(None)
            self._under_way.discard(done)
        if noted is not None:
            noted.close()

    async def refuse(self, exchange: Exchange, problem: str) -> Unanswered:
        if self._stopped:
            return Unanswered(lambda: "Retape did not send this request: the update has stopped.")
        kind, operation, _ = self.keyer.identify(await read(exchange))
        unanswered = await super().refuse(exchange, f"{kind} {operation} was not sent: {problem}")
        await self._stop()
        return unanswered

    def note_response(self, response: Request) -> None:
        old = self.closest(response, [self.recording])
        self.recording.departed |= old is None or bool(old.differences)
        # A server's exit code says nothing, so this is what keeps a crash from replacing a good run.
        if (how := failure_in(response)) and not (old and failure_in(old.match.entry.request())):
            self.refusals.append(f"the server's response {how}, and the recorded one did not. Mend that first.")

    def discard(self) -> None:
        super().discard()
        self.drafts.remove(earlier=False)

    async def _stop(self) -> None:
        """End the run, once the answers that are being paid for have come."""
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=_LAST_ANSWERS)
        self._stopped = True
        self.stop_agent()

    async def _conclude(self, outcome: Outcome) -> None:
        if self._journal is not None:
            self._journal.writer.close()
        await super()._conclude(outcome)

    def _sent_calls(self) -> Recorder:
        if self._journal is None:
            writer = CassetteWriter(str(self.drafts.sent), self.recorder.writer.header, self.access)
            self._journal = Recorder(writer, self.redactor, self.keyer)
        return self._journal

    def _keep_inputs(self) -> None:
        """Keep today's values of the old cassette's inputs. It could name any file, so only those below this folder."""
        values = {
            name: value
            for name, value in self.recording.plan.inputs.values.items()
            if name not in self.inputs.values and value is not None
            if not os.path.isabs(path := name.partition("/")[2]) and ".." not in path.split("/")
        }
        for request, response in Inputs(values).events():
            self.recorder.keep(request, response)
        self.inputs.values |= values


class _ToolCalls:
    """The handler for a call that matches nothing. If it is a recorded one all the same, it is not sent."""

    def __init__(self, session: UpdateSession, recordings: list[Recording], unanswered: list[Recording]) -> None:
        self._session, self._recordings, self._unanswered = session, recordings, unanswered
        self._repeats: Counter[tuple[int, int]] = Counter()
        self._asking = asyncio.Lock()
        self._mcp_origins: set[object] = set()
        """The MCP servers with which this run has a live session."""

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        session, request = self._session, await read(exchange)
        kind, operation, _ = session.keyer.identify(request)
        if kind in EFFECT_FREE and isinstance(exchange, BoundaryCall):
            await session.live.handle(exchange)
            return None
        like = None if kind is Kind.MODEL else session.closest(request, self._recordings)
        if like and like.likeness is Likeness.SAME:
            return await self._serve_again(exchange, like)
        if obstacle := self._obstacle(exchange, request, kind, operation):
            return await session.refuse(exchange, obstacle)
        replaced = self._replaced(request, kind, operation)
        if problem := self._doubt(request, kind, like) or self._lack_of_leave(request, operation, like, replaced):
            shown = session.redactor.request(request)
            body = "" if shown.body.is_large else brief(shown.body.read().decode(errors="replace"), 300)
            if not await self._confirmed(f"{shown.method} {shown.url} {body}", session.redactor.text(problem)):
                return await session.refuse(exchange, problem)
        elif replaced:
            session.warn(f"{operation} is allowed, so its effect may happen a second time: it {_compared(replaced)}")
        if operation == "mcp/initialize":
            self._mcp_origins.add(request.origin)
        return await (session.ask_model(exchange) if kind is Kind.MODEL else session.send(exchange, "tool"))

    async def _serve_again(self, exchange: Exchange, like: Lookalike) -> Unanswered | None:
        session, entry = self._session, like.match.entry
        self._repeats[id(like.recording), entry.seq] += 1
        if self._repeats[id(like.recording), entry.seq] > _MOST_REPEATS:
            problem = f"its recorded answer has been given {_MOST_REPEATS} times, and the agent waits for another."
            return await session.refuse(exchange, f"{problem} {_AGAIN}")
        if like.differences:
            paths = ", ".join(each.path for each in like.differences[:_SHOWN_DIFFERENCES])
            session.warn(f"{entry.operation} differs only in {paths}, so it got its recorded answer and was not sent.")
        elif like.is_used:
            session.warn(f"{entry.operation} was asked for again. It got its recorded answer, and was not sent.")
        await like.recording.serve(exchange, like.match)
        return None

    def _obstacle(self, exchange: Exchange, request: Request, kind: Kind, operation: str) -> str | None:
        """Why this call cannot go live, whatever the user allows."""
        scheme = request.origin.scheme
        if scheme == "retape" and operation.startswith("mcp/"):
            return f"it is new, and its MCP server on stdio is being replayed, so it is not running. {_AGAIN}"
        if self._session.mcp.can_open(exchange):
            request = replace(request, headers=without(request.headers, SESSION_HEADER))
        elif SESSION_HEADER in exchange.fields and request.origin not in self._mcp_origins:
            return f"it is new, and belongs to a recorded MCP session, which the server does not have. {_AGAIN}"
        if not names_its_host(exchange):
            return "its Host header names another site than the one that it is sent to."
        if kind is Kind.MODEL:
            return None
        deferred = self._session.deferred
        if placeholders_in(deferred.without_owed(request) if deferred else request, body=True):
            return (
                "it is new, and holds a placeholder where a credential belongs. "
                "Set that variable; if the credential came from a recorded answer, record the run again."
            )
        if self._session.redactor.own_markers is not None:
            body = b"" if request.body.is_large else request.body.read()
            if marker := marker_pattern().search(f"{request.target} {body.decode('latin-1')}"):
                return f"it is new, and holds {marker[0]}, which stands for a redacted value. {_AGAIN}"
        return None

    def _doubt(self, request: Request, kind: Kind, like: Lookalike | None) -> str | None:
        """Why this call may have been made before. Only the user can overrule that, call by call."""
        if not _may_have_effect(request, kind):
            return None
        sent = self._session.closest(request, self._unanswered)
        if sent and sent.likeness is not Likeness.OTHER:
            folder = self._session.drafts.folder
            return (
                "an earlier update sent it, and was stopped before the answer came. "
                f"If it had no effect, delete {folder} and update again."
            )
        if like and like.likeness is Likeness.UNSURE:
            return (
                f"it may be a call that was made before, under a new id or time. It {_compared(like)}\n"
                "If that value is new in every run, `retape learn` writes the rule. If not, confirm it at a terminal."
            )
        return None

    def _replaced(self, request: Request, kind: Kind, operation: str) -> Lookalike | None:
        """The call that was made before, and of which this one may be a rewording: the run has not asked for it."""
        if not _may_have_effect(request, kind):
            return None
        found = (
            each
            for each in self._session.lookalikes(request, [*self._recordings, *self._unanswered])
            if not each.is_used and is_same_operation(each.match.entry.operation, operation)
        )
        return min(found, key=lambda each: len(each.differences), default=None)

    def _lack_of_leave(
        self, request: Request, operation: str, like: Lookalike | None, replaced: Lookalike | None
    ) -> str | None:
        session = self._session
        # What a function does is part of the call that was allowed.
        if any(each.alone and _is_a_tool(session, each) for each in session.boundary_calls.running.values()):
            return None
        rule = rule_for(redacted := session.redactor.request(request), session.keyer.identify(redacted).operation)
        for placeholder in placeholders_in(redacted, body=False):
            rule = rule.replace(placeholder.decode(), "*")
        covering = [each for each in session.options.allow if each.covers(request, operation)]
        # The narrowest rule has a * where a path holds a secret.
        if any(not (replaced and each.is_broad) or each == AllowRule.read(rule) for each in covering):
            return None
        flag = f"{session.policy.flag_prefix}allow {shlex.quote(rule)}"
        if replaced:
            return (
                f"it may repeat a call that was made before, so no rule with * allows it. It {_compared(replaced)}\n"
                "If that may differ, an [[ignore]] rule for it in retape.toml gets the call its recorded answer.\n"
                f"To send it for real: {flag}"
            )
        changed = f", and {_compared(like)}" if like and like.match.entry.operation == operation else "."
        return f"it is new{changed}\nTo send it for real: {flag}"

    async def _confirmed(self, call: str, problem: str) -> bool:
        session = self._session
        if session.options.confirm is None:
            return False
        async with self._asking:
            question = f"{call}\n  {problem.rpartition('\n')[0] or problem}\n  Send it for real?"
            return not session.refusals and await session.options.confirm(question)


def _may_have_effect(request: Request, kind: Kind) -> bool:
    reads = kind in (Kind.MODEL, Kind.RETRIEVAL) or request.method in ("GET", "HEAD")
    return not (reads or is_setup(request) or is_token_exchange(request))


def _is_a_tool(session: UpdateSession, call: BoundaryCall) -> bool:
    return session.keyer.identify(call.request(call.body)).kind not in (Kind.MODEL, *EFFECT_FREE)


def _compared(like: Lookalike) -> str:
    def shown(value: object) -> str:
        return "nothing" if value is ABSENT else brief(value, 60)

    found = (f"{each.path}: {shown(each.expected)} → {shown(each.received)}" for each in like.differences)
    where = "an earlier try's" if like.recording.source is Source.LIVE else "recorded"
    return f"differs from {where} step {like.match.entry.seq} in {'; '.join(list(found)[:_SHOWN_DIFFERENCES])}"
