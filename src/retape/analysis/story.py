"""Reading a cassette into steps: what each asked, what the model decided, and what it cost."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from retape.analysis.chat_history import ChatHistory
from retape.analysis.costs import cost_of
from retape.dialects.plain import arguments_of, result_of
from retape.dialects.reading import TurnReader
from retape.dialects.retrieval import retrieved
from retape.dialects.turn import ChatMessage, Part, Prompt, Reply, ToolCall, ToolResult, Turn, Usage
from retape.jsontext.values import Object
from retape.store.body import WHOLE_LIMIT
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Ending, Event, Kind, Role
from retape.terminal import progress

# A story holds all of its steps at once, so it keeps only the size of a longer body.
ARGUMENTS_LIMIT = 1 << 20
_RESULT_LIMIT = 64 << 10


@dataclass(slots=True)
class ToolUse:
    """A tool call that a model made, and the result that a model was later shown."""

    seq: int
    """The step whose reply made the call."""
    call: ToolCall
    result: ToolResult | None = None


@dataclass(slots=True)
class Step:
    entry: Entry
    status: int | None
    turns: list[Turn] = field(default_factory=list)
    """Each prompt holds only the messages that are new."""
    earlier: int = 0
    """How many messages were left out of the prompt, because earlier steps show them."""
    removed: list[ChatMessage] = field(default_factory=list)
    """The messages that the turn before was sent, and this one was not."""
    uses: list[ToolUse] = field(default_factory=list)
    costs: list[float | None] = field(default_factory=list)
    """Of each turn, in US dollars."""
    arguments: Object = field(default_factory=dict)
    """For a step without turns: see `dialects.plain.arguments_of`."""
    result: Any = None
    retrieved: list[str] | None = None
    has_size_only: bool = False
    """Whether the answer is too long to be `result`."""

    @property
    def seq(self) -> int:
        return self.entry.seq

    @property
    def cost(self) -> float | None:
        return _total_cost(self.costs)

    @property
    def kind(self) -> Kind:
        """The recorded kind, unless the messages of a WebSocket show it to be a model's."""
        return Kind.MODEL if self.turns else self.entry.kind

    @property
    def failed(self) -> bool:
        if self.status is None or self.status >= 400 or any(turn.reply.error for turn in self.turns):
            return True
        return self.entry.ending not in (Ending.COMPLETE, Ending.ABANDONED)

    @property
    def usage(self) -> Usage | None:
        return total_usage(turn.reply.usage for turn in self.turns)

    def by_turn(self) -> list[Step]:
        """A WebSocket's conversation as a step for each turn. Only the last can have ended badly."""
        steps = []
        for turn, cost in zip(self.turns, self.costs, strict=True):
            entry = copy.copy(self.entry)
            if turn.span:
                entry.start, entry.end = (self.entry.start + seconds for seconds in turn.span)
            if turn is not self.turns[-1]:
                entry.ending = Ending.COMPLETE
            uses = [ToolUse(self.seq, call) for call in turn.reply.calls]
            steps.append(Step(entry, self.status, [turn], uses=uses, costs=[cost]))
        return steps


@dataclass(slots=True)
class Story:
    cassette: Cassette
    steps: list[Step]
    reader: TurnReader = field(default_factory=TurnReader, repr=False)
    """It remembers the messages that it has parsed, so reading a whole prompt again is cheap."""

    @property
    def turns(self) -> list[Turn]:
        return [turn for step in self.steps for turn in step.turns]

    @property
    def uses(self) -> list[ToolUse]:
        """Every tool call that a model made, in order."""
        return [use for step in self.steps for use in step.uses]

    @property
    def usage(self) -> Usage | None:
        return total_usage(step.usage for step in self.steps)

    @property
    def cost(self) -> float | None:
        """US dollars, of the steps whose price is known."""
        return _total_cost(step.cost for step in self.steps)

    @property
    def unpriced(self) -> int:
        """How many steps used tokens at an unknown price."""
        return sum(step.cost is None and step.usage is not None for step in self.steps)

    @property
    def duration(self) -> float:
        seal = self.cassette.seal
        return max([seal.duration if seal else 0.0, *(step.entry.end for step in self.steps)])

    @property
    def models(self) -> dict[str, list[str]]:
        """Each model that was asked for, with the revisions that answered."""
        models: dict[str, list[str]] = {}
        for turn in self.turns:
            if name := turn.model or turn.reply.revision:
                revisions = models.setdefault(name, [])
                if turn.reply.revision and turn.reply.revision not in revisions:
                    revisions.append(turn.reply.revision)
        return models

    @property
    def answer(self) -> tuple[int, Any] | None:
        """The step and the words with which a model ended the run. None if it ended on a tool call."""
        for step in reversed(self.steps):
            if step.kind is not Kind.MODEL or step.entry.role is Role.KEPT or step.failed:
                continue
            if not step.turns:
                return step.seq, step.result
            for reply in (turn.reply for turn in reversed(step.turns)):
                if any(not call.remote for call in reply.calls):
                    return None
                if reply.text:
                    return step.seq, reply.text
        return None


def read_story(cassette: Cassette, turns: TurnReader | None = None, *, systems: bool = True) -> Story:
    """Runs that are read with the same `turns` share the messages that they have in common.

    Without `systems`, no system prompt is kept after the first reply. One that holds the time is new in every turn.
    """
    turns = turns or TurnReader()
    reader = _StoryReader(cassette.header.time, turns, systems)
    entries = progress(cassette.entries, f"reading {cassette.name}", len(cassette.entries))
    return Story(cassette, [reader.step(entry) for entry in entries], turns)


def total_usage(usages: Iterable[Usage | None]) -> Usage | None:
    known = [usage for usage in usages if usage]
    if len(known) < 2:
        return known[0] if known else None
    counts = ("input", "output", "cache_read", "cache_write", "reasoning", "input_audio", "output_audio")
    return Usage(**{name: sum(getattr(usage, name) for usage in known) for name in counts})


def _total_cost(costs: Iterable[float | None]) -> float | None:
    known = [cost for cost in costs if cost is not None]
    return sum(known) if known else None


class _StoryReader:
    """Builds the steps of a story from a run's entries, which must come in order."""

    def __init__(self, began: float, turns: TurnReader, systems: bool) -> None:
        self._began, self._turns, self._systems = began, turns, systems
        self._has_reply = False
        self._history = ChatHistory()
        self._waiting: list[ToolUse] = []
        self._last = Prompt()
        self._answered: set[str] = set()

    def step(self, entry: Entry) -> Step:
        event = entry.event()
        turns = self._turns.read(event, self._turns.split(event))
        step = Step(entry, event.response.status if event.response else None, turns)
        for turn in step.turns:
            self._add_turn(turn, step)
        step.costs = [cost_of(turn, self._began + entry.start) for turn in step.turns]
        if not step.turns:
            _read_plain(event, step)
        return step

    def _add_turn(self, turn: Turn, step: Step) -> None:
        prompt, reply = turn.prompt, turn.reply
        rewritten, new, step.removed = self._history.add(turn)
        step.earlier = len(prompt.messages) - len(rewritten) - len(new)
        prompt.messages = rewritten + new
        if self._has_reply and not self._systems:
            prompt.system = ""
        self._has_reply |= bool(reply.parts)
        self._share(prompt)
        if turn.operation.endswith(".retrieve") and reply.id in self._answered:
            turn.reply = Reply(revision=reply.revision, id=reply.id, summary="an answer that was read before")
        elif reply.usage:
            self._answered.add(reply.id)
        for message in new:
            self._pair_results(message.parts)
        step.uses += (uses := [ToolUse(step.seq, call) for call in turn.reply.calls])
        self._waiting += uses
        self._pair_results(turn.reply.parts)

    def _share(self, prompt: Prompt) -> None:
        """Keep one copy of what every turn repeats."""
        if prompt.system == self._last.system:
            prompt.system = self._last.system
        if prompt.tools == self._last.tools:
            prompt.tools = self._last.tools
        if prompt.system or prompt.tools:
            self._last = prompt

    def _pair_results(self, parts: list[Part]) -> None:
        for result in parts:
            if isinstance(result, ToolResult) and (use := self._caller(result)):
                use.result = result
                self._waiting = [other for other in self._waiting if other is not use]

    def _caller(self, result: ToolResult) -> ToolUse | None:
        """By id. Where the API has none, the first call of that name in the latest reply that has one."""
        by_id = [use for use in self._waiting if result.id and use.call.id == result.id]
        fitting = by_id or [
            use for use in self._waiting if not (use.call.id and result.id) and result.name in ("", use.call.name)
        ]
        return next((use for use in fitting if use.seq == fitting[-1].seq), None)


def _read_plain(event: Event, step: Step) -> None:
    step.arguments = arguments_of(event, ARGUMENTS_LIMIT)
    step.result = result_of(event, _RESULT_LIMIT)
    step.has_size_only = event.response is not None and event.response.body.size > _RESULT_LIMIT
    if event.kind is Kind.RETRIEVAL and not step.failed:
        step.retrieved = retrieved(result_of(event, WHOLE_LIMIT))
