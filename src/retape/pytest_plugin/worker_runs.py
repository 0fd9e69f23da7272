"""In the worker: the replay of one test, or of one shared fixture. Nothing here can dial."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from retape.errors import CassetteError
from retape.matching.downloads import download_advice, find_download
from retape.matching.report import Cause, Divergence, Reason
from retape.matching.rules import OptionalRule
from retape.matching.wording import summary
from retape.proxy.connection import Connection
from retape.proxy.route import Address
from retape.pytest_plugin.borrowing import BorrowedCalls
from retape.regression.cases.comparing import ANY_ORDER, ComparingSession
from retape.regression.cases.rewording import BehaviourSession
from retape.regression.forks.consequences import consequences
from retape.regression.updates.accepting import accept
from retape.session.replay_plan import ReplayPlan
from retape.session.session import Session
from retape.session.spec import Outcome, SessionSpec, keep_quiet
from retape.settings.loading import load_settings
from retape.settings.schema import Order
from retape.store.cassette import Cassette
from retape.store.events import Kind
from retape.store.metadata import Header, Seal
from retape.store.reader import open_for_replay

type Answer = dict[str, Any]
type Dial = Callable[[Address], Awaitable[Connection | None]]
type OpenRun = Callable[[dict[str, Any]], WorkerRun]

TEARDOWN = "teardown"
"""The mark that says from which event on the calls were made by fixtures, after the test itself had ended."""


_NOT_SETTINGS = ("match", "allow", "calls", "max_live_calls", "allow_remote_tools", "requests", "compare")
_ALL_REPEAT = OptionalRule.read({"host": "*", "reason": "the test allows repeats"}, "the marker")
_ID_IN_PATH = re.compile(r"(?<=/)(?!v\d+\w*(?:/|$))[^/]*[\d@%][^/]*")
_LATER_INDEX = re.compile(r"\[[1-9]\d*\]")


class WorkerRun(ABC):
    """The run of one test, or of one shared fixture."""

    session: Session

    @abstractmethod
    def opening(self) -> Answer: ...

    @abstractmethod
    async def check(self, blocked: list[Any], *, passed: bool) -> Answer: ...

    @abstractmethod
    async def finish(self, blocked: list[Any], refused: list[int], *, passed: bool) -> Answer: ...

    async def dial(self, address: Address) -> Connection | None:
        """Connect to a database on loopback. Only a recording does."""
        return None

    def asked(self) -> list[int]:
        """The numbers of the events that have been replayed."""
        return []

    def note_unrecorded(self, addresses: set[str]) -> None:  # noqa: B027 (a replay writes nothing)
        """Take note of the connections that were left alone."""


def spec_of(order: dict[str, Any]) -> SessionSpec:
    flags = {name: value for name, value in order["flags"].items() if name not in _NOT_SETTINGS}
    settings = load_settings(flags, Path(order["cassette"]).parent, order["environ"])
    # A test needs its cassette for as long as the test exists, so it has no expiry.
    settings = replace(settings, keep=None)
    if order["fixture"]:
        settings = replace(settings, input_files=(), input_variables=())
    return SessionSpec(settings, order["environ"], tell=keep_quiet)


def known_from(plan: ReplayPlan) -> Answer:
    """What a cassette says of the network."""
    web = {each.origin.port for each in plan.cassette.entries if each.origin.scheme in ("http", "https")}
    known = {"addresses": list(plan.addresses), "refused": plan.refused}
    return known | {"unrecorded": plan.unrecorded, "http_ports": sorted(web)}


class ReplayedRun(WorkerRun):
    session: BehaviourSession

    def __init__(self, order: dict[str, Any]) -> None:
        """Without its cassette a run still takes place, on an empty one, so that nothing gets out."""
        location, spec = order["cassette"], spec_of(order)
        cassette = Cassette(location, Header(), [], Seal(), [], "")
        self._missing, self._problem = not os.path.lexists(location), None
        try:
            if not self._missing:
                cassette = open_for_replay(location, spec.settings.access)
        except CassetteError as error:
            self._problem = str(error)
        self._allowed = order["flags"].get("allow", ())
        if cassette.header.labels.get(ANY_ORDER):
            spec = replace(spec, settings=replace(spec.settings, order=Order.ANY))
        if "repeats" in self._allowed:
            spec = replace(spec, settings=replace(spec.settings, optional=(*spec.settings.optional, _ALL_REPEAT)))
        plan, self._comparison = ReplayPlan(cassette, spec), order["flags"].get("compare")
        if self._comparison:
            self.session = ComparingSession(plan)
        else:
            self.session = BehaviourSession(
                plan,
                any_wording=order["flags"].get("match") == "behaviour",
                free_after_fixture="consequences" in self._allowed,
            )
            self.session.handler = BorrowedCalls(self.session)

    def asked(self) -> list[int]:
        return sorted(self.session.matcher.asked)

    def opening(self) -> Answer:
        plan = self.session.plan
        return known_from(plan) | {
            "placeholders": plan.placeholders,
            "problem": self._problem,
            "missing": self._missing,
        }

    async def check(self, blocked: list[Any], *, passed: bool) -> Answer:
        """Judge the test's own code, which has ended. Its fixtures have yet to be torn down."""
        session = self.session
        await session.catch_up()
        self._note(blocked)
        session.check()
        later = next((mark.data.get("from") for mark in session.cassette.marks if mark.name == TEARDOWN), None)
        due = (entry for entry in session.matcher.steps if not isinstance(later, int) or entry.seq < later)
        if passed and any(entry.seq not in session.matcher.asked for entry in due):
            session.misses.add_unconsumed()
        return self._verdict(passed=passed)

    async def finish(self, blocked: list[Any], refused: list[int], *, passed: bool) -> Answer:
        self._note(blocked)
        report = await self.session.finish(Outcome())
        if isinstance(self.session, ComparingSession):
            self.session.save(self._comparison)
        unseen = bool(self.session.reworded) or any(entry.accepted for entry in self.session.cassette.entries)
        return self._verdict(passed=passed) | {"warnings": report.warnings, "unseen": unseen}

    def _note(self, blocked: list[Any]) -> None:
        for protocol, host, port in blocked:
            self.session.passthrough.allows(protocol, host, port)

    def _verdict(self, *, passed: bool) -> Answer:
        """A test that failed or skipped for reasons of its own leaves events over, which is no news."""
        report = self.session.report
        required = passed and "unconsumed" not in self._allowed
        if not any(required or each.reason is not Reason.UNCONSUMED for each in report.divergences):
            return {}
        if "consequences" in self._allowed and consequences(self.session.matcher):
            return {}
        first = report.divergences[0]
        reworded = first.reason is Reason.CHANGED and first.kind is Kind.MODEL
        text = "\n  ".join([summary(report), *_not_restored(first)])
        return {"divergence": text, "reason": first.reason, "cause": _cause(first), "reworded": reworded}


class AcceptedRun(ReplayedRun):
    """A replay by behaviour, whose prompts are kept if the test passes."""

    def __init__(self, order: dict[str, Any]) -> None:
        super().__init__(order | {"flags": order["flags"] | {"match": "behaviour"}})

    async def finish(self, blocked: list[Any], refused: list[int], *, passed: bool) -> Answer:
        answer = await super().finish(blocked, refused, passed=passed)
        if passed and not self.session.report.divergences:
            answer["accepted"] = len(accept(self.session))
        return answer


def _not_restored(divergence: Divergence) -> Iterator[str]:
    """Advice for what a replay restores only for a command that Retape starts."""
    if download := find_download(divergence.operation):
        yield download_advice(download, "pytest --retape record")
    elif divergence.cause is Cause.REORDERED:
        yield "If the values come from a set: sort them, or give pytest the same PYTHONHASHSEED in every run."
    elif divergence.reason is Reason.UNCONSUMED or divergence.cause is Cause.SKIPPED:
        yield (
            "If a library answered from a cache that the recording filled, as DSPy does: turn that cache off in "
            "tests. Under pytest no cache is hidden."
        )


def _cause(divergence: Divergence) -> str:
    """What tests that one change broke have in common: no value, id or step number."""
    text = f"{divergence.reason}: {divergence.kind} {_ID_IN_PATH.sub('*', divergence.operation)}"
    if divergence.reason is not Reason.CHANGED or not divergence.differences:
        return text
    # The first message is usually the system prompt, which breaks for other reasons than the rest.
    return f"{text}, at {min(_LATER_INDEX.sub('[*]', each.path) for each in divergence.differences)}"
