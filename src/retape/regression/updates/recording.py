"""A cassette as a source of answers for a run that may depart from it."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from retape.dialects.reading import read_turns
from retape.matching.differences import differences
from retape.matching.keys import Reading
from retape.matching.matcher import Match, Matcher
from retape.matching.misses import Misses
from retape.matching.report import Difference
from retape.proxy.exchange import Exchange
from retape.regression.cases.rewording import answer_to_reworded
from retape.regression.lineage import is_saved_miss
from retape.regression.updates.likeness import Circumstances, Likeness, likeness
from retape.regression.updates.tokens import model_tokens, placeholders_of
from retape.session.from_cassette import AgentIsIdle, FromCassette
from retape.session.handlers import Unanswered
from retape.session.replay_plan import ReplayPlan
from retape.session.spec import SessionSpec
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Kind, Request, Role, Source

EFFECT_FREE = (Kind.CLOCK, Kind.RANDOM, Kind.ID)
"""Functions of these kinds make a value up, and change nothing."""


class Told(NamedTuple):
    """What the answers in a cassette told the agent."""

    call_ids: Collection[str]
    text: str

    @classmethod
    def by(cls, entries: Iterable[Entry]) -> Told:
        call_ids, texts = set(), []
        for event in (entry.event() for entry in entries if entry.kind not in EFFECT_FREE):
            for turn in (turns := read_turns(event)):
                call_ids |= {call.id for call in turn.reply.calls}
                texts += [turn.reply.text, *(call.arguments_text for call in turn.reply.calls)]
            if not turns and event.response is not None and not event.response.body.is_large:
                texts.append(event.response.body.read().decode(errors="replace"))
        return cls(call_ids, "\n".join(texts))


class Lookalike(NamedTuple):
    """A recorded tool call, compared with one that is asked for now."""

    recording: Recording
    match: Match
    likeness: Likeness
    differences: list[Difference]

    @property
    def is_used(self) -> bool:
        return self.match.entry.seq in self.recording.matcher.asked


class _OrderIsFree(Misses):
    """A step that is skipped, or comes late, is a departure from the cassette and no divergence."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording.answers.matcher)
        self._recording = recording

    def skipped(self, early: Entry, awaited: Entry) -> None:
        self._recording.departed = True


class _AnyModelToken(Matcher):
    """A token that an answer issued counts, but not the model's: the agent may have been given a new one, live."""

    def varied_headers(self, entry: Entry, reading: Reading) -> list[Difference]:
        found = super().varied_headers(entry, reading)
        return [each for each in found if not placeholders_of(str(each.expected)) & self._renewable]

    @cached_property
    def _renewable(self) -> set[bytes]:
        return {each for token in model_tokens(self.cassette) for each in token.placeholders}


class Recording:
    """The handler that answers as a replay does until the run departs from the cassette, and then in any order."""

    def __init__(
        self,
        cassette: Cassette,
        spec: SessionSpec,
        idle: AgentIsIdle,
        withheld: Callable[[Entry], bool],
        *,
        branch: int | None = None,
        source: Source = Source.CASSETTE,
    ) -> None:
        """`withheld` events match no request. Before the step `branch`, a model's answer serves for any wording."""
        entries = [copy.copy(entry) for entry in cassette.entries]
        for entry in entries:
            if withheld(entry) or is_saved_miss(entry):
                entry.role = Role.KEPT
        self.plan = ReplayPlan(
            replace(cassette, entries=entries), replace(spec, settings=replace(spec.settings, pace=0))
        )
        self.answers = FromCassette(
            self.plan, idle, substitute=self._reworded if branch else None, matching=_AnyModelToken
        )
        self.answers.misses = _OrderIsFree(self)
        self.matcher = self.answers.matcher
        self.departed = False
        """Whether the run has asked for anything that a replay would have refused."""
        self._idle, self.source, self._branch = idle, source, branch or 0
        self._readings: dict[int, Reading] = {}

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        exchange.source = self.source
        unanswered = await self.answers.handle(exchange)
        if unanswered and not self.departed:
            self.departed = True
            self.answers.scheduler.relax()
            unanswered = await self.answers.handle(exchange)
        return unanswered

    @property
    def unasked(self) -> list[Entry]:
        return [entry for entry in self.matcher.steps if entry.seq not in self.matcher.asked]

    def awaited_before_branch(self) -> Entry | None:
        """A model's step that ended before the branch began, and has not been asked for."""
        start = next((entry.start for entry in self.plan.cassette.entries if entry.seq == self._branch), 0.0)
        before = (entry for entry in self.unasked if entry.seq < self._branch and entry.end <= start)
        return next((entry for entry in before if entry.kind is Kind.MODEL), None)

    def lookalikes(self, request: Request, told: Callable[[], Told]) -> Iterator[Lookalike]:
        """Compare `request` with every recorded tool call to its origin, used or not, even inside a boundary."""
        matcher, began = self.matcher, self.plan.cassette.header.time
        if not (calls := [entry for entry in self._calls if entry.origin == request.origin]):
            return
        reading, today = matcher.read(self.plan.redactor.request(request)), told()
        call_ids = {*self._told.call_ids, *today.call_ids}
        for entry in calls:
            if entry.seq not in self._readings:
                self._readings[entry.seq] = matcher.recorded(entry)
            old = self._readings[entry.seq]
            comparison = matcher.compare(old.slots, entry.start, reading.slots)
            found = differences(old.form, reading.form, comparison.excuses)
            known = Circumstances(began + entry.start, time.time(), call_ids, today.text)
            yield Lookalike(self, Match(entry, comparison), likeness(found, known), found)

    async def serve(self, exchange: Exchange, match: Match) -> None:
        """Give this event's answer, whether or not it has been given before."""
        if match.entry.role is not Role.KEPT and match.entry.seq not in self.matcher.asked:
            self.matcher.take(match)
        entry, plan = copy.copy(match.entry), copy.copy(self.plan)
        entry.role, entry.within = Role.STEP, None
        plan.cassette = replace(plan.cassette, entries=[entry])
        exchange.source = self.source
        await FromCassette(plan, self._idle, substitute=lambda *_: Match(entry, match.comparison)).handle(exchange)

    @cached_property
    def _calls(self) -> list[Entry]:
        return [
            entry
            for entry in self.plan.cassette.entries
            if entry.kind not in (Kind.MODEL, Kind.INPUT, *EFFECT_FREE) and not is_saved_miss(entry)
        ]

    @cached_property
    def _told(self) -> Told:
        return Told.by(entry for entry in self.plan.cassette.entries if entry.kind is Kind.MODEL)

    def _reworded(self, matcher: Matcher, request: Request) -> Match | None:
        match = answer_to_reworded(matcher, request)
        if match is None or match.entry.seq > self._branch:
            return None
        if match.entry.seq == self._branch and match.entry.source is not Source.FIXTURE:
            return None
        # The entry is this run's own copy, and the new cassette takes its labels from it.
        entry, self.departed = match.entry, True
        self.answers.scheduler.relax()
        if entry.source is not Source.FIXTURE:
            entry.source, entry.added = Source.FIXTURE, {**entry.added, "accepted": True}
        return match
