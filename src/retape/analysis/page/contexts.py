"""What a model saw at each turn, how that differs from the turn before, and which agent was speaking."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from rapidfuzz.distance import Indel, LCSseq

from retape.analysis import figures, narrative
from retape.analysis.page.contents import PageContents
from retape.dialects.turn import ChatMessage, Part, Prompt, ToolCall, ToolResult, Turn
from retape.jsontext.values import Object, obj, parse_body
from retape.store.events import Event

_OPEN_CHATS = 32
_COMPARED = 2000
_CANDIDATES = 20
_NUMBER = re.compile(r"\d+")


@dataclass(slots=True)
class _Context:
    """One turn, as numbers of passages."""

    seq: int
    agent: int
    setup: list[int]
    said: list[int]
    reply: list[int]
    sequence: int = 0

    @property
    def seen(self) -> list[int]:
        return self.setup + self.said


class Contexts:
    """Reads the turns of one run, which must come in order."""

    def __init__(self, contents: PageContents) -> None:
        self.agents: list[str] = []
        """The opening words of each agent's system prompt. No API names the agent."""
        self._contents = contents
        self._agent_numbers: dict[object, int] = {}
        self._chats: deque[_Context] = deque(maxlen=_OPEN_CHATS)
        self._by_reply: dict[str, _Context] = {}
        self._tool_names: dict[str, str] = {}
        self._last_messages: list[tuple[ChatMessage, list[int]]] = []
        self._last_setup: tuple[object, list[int]] = (None, [])

    def add(self, turn: Turn, event: Event) -> Object:
        prompt = turn.prompt
        held = self._held(event) if prompt.continues else None
        said = [*(held.said + held.reply if held else ()), *self._messages(prompt.messages, event)]
        reply = self._parts("assistant", turn.reply.parts, event)
        context = _Context(event.seq, self._agent(prompt), self._setup(prompt), said, reply)
        base = held or self._nearest(context)
        earlier = (base.sequence, base.seen) if base else (None, [])
        context.sequence = self._contents.contexts.add(context.seen, *earlier)
        is_partial = prompt.continues and held is None and not event.messages
        changes = [each for each in self._changes(base, context) if not (is_partial and "removed" in each)]
        self._chats.append(context)
        if turn.reply.id:
            self._by_reply[turn.reply.id] = context
        closing = (("reply", turn.reply.summary), ("error", turn.reply.error))
        return {
            "context": context.sequence,
            "agent": context.agent,
            "since": base and base.seq,
            "changes": changes,
            "reply": reply + [self._contents.passage(label, text) for label, text in closing if text],
            "held": "rebuilt" if held else "missing" if is_partial else None,
        }

    def _held(self, event: Event) -> _Context | None:
        """The earlier turn whose history the provider holds: one of the same socket, or one whose id is named."""
        if self._chats and self._chats[-1].seq == event.seq:
            return self._chats[-1]
        named = (value for value in obj(parse_body(event.request.body)).values() if isinstance(value, str))
        return next(filter(None, map(self._by_reply.get, named)), None)

    def _agent(self, prompt: Prompt) -> int:
        """The same system prompt but for its numbers, or the same first line and tools, is the same agent."""
        system = _NUMBER.sub("0", prompt.system.strip())
        keys = system, (system.partition("\n")[0], *sorted(tool.name for tool in prompt.tools))
        known = [self._agent_numbers[key] for key in keys if key in self._agent_numbers]
        if not known:
            self.agents.append(figures.brief(prompt.system, 70) or "no system prompt")
        number = known[0] if known else len(self.agents) - 1
        self._agent_numbers |= dict.fromkeys(keys, number)
        return number

    def _setup(self, prompt: Prompt) -> list[int]:
        if (key := (prompt.system, prompt.tools, prompt.parameters)) != self._last_setup[0]:
            store = self._contents.passage
            numbers = [store("system", prompt.system)] if prompt.system else []
            numbers += [store("definition", narrative.definition(tool), tool.name) for tool in prompt.tools]
            numbers += [store("parameters", prompt.parameters)] if prompt.parameters else []
            self._last_setup = key, numbers
        return self._last_setup[1]

    def _messages(self, messages: list[ChatMessage], event: Event) -> Iterator[int]:
        pairs = zip(self._last_messages, messages, strict=False)
        read = [known for known, _ in takewhile(lambda pair: pair[0][0] == pair[1], pairs)]
        read += [(message, self._parts(message.role, message.parts, event)) for message in messages[len(read) :]]
        self._last_messages = read
        return (number for _, numbers in read for number in numbers)

    def _parts(self, role: str, parts: list[Part], event: Event) -> list[int]:
        self._tool_names |= {part.id: part.name for part in parts if isinstance(part, ToolCall) and part.id}
        bodies = [side.body for side in (event.request, event.response) if side]
        told = narrative.passages(role, parts, self._tool_name)
        return [self._contents.passage(label, value, name, bodies=bodies) for label, value, name in told]

    def _tool_name(self, result: ToolResult) -> str:
        return result.name or self._tool_names.get(result.id, "")

    def _nearest(self, context: _Context) -> _Context | None:
        """The turn that shares the most messages with this one, or else the same agent's last."""
        said = set(context.said)

        def likeness(other: _Context) -> tuple[int, bool]:
            return len(said.intersection(other.said + other.reply)), other.agent == context.agent

        best = max(reversed(self._chats), key=likeness, default=None)
        return best if best and any(likeness(best)) else None

    def _changes(self, base: _Context | None, context: _Context) -> Iterator[Object]:
        """What was `added`, `removed` or `rewritten`, each with its place `at` in the context."""
        seen = base.seen if base else []
        old, new = seen + (base.reply if base else []), context.seen
        # A common subsequence could match a repeated message with a later one, so the shared start goes first.
        old_at = new_at = shared = sum(
            1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
        )
        for block in LCSseq.editops(old[shared:], new[shared:]).as_matching_blocks():
            gone = list(range(old_at, shared + block.a))
            found: list[Object] = []
            for at in range(new_at, shared + block.b):
                source = next((each for each in gone[:_CANDIDATES] if self._is_rewrite(old[each], new[at])), None)
                if source is None:
                    found.append({"added": new[at], "at": at})
                else:
                    gone.remove(source)
                    change = {"from": old[source], "edits": self._contents.rewrite(old[source], new[at])}
                    found.append({"rewritten": new[at], "at": at} | change)
            # A reply that is not sent back was never in the context.
            if removed := [old[at] for at in gone if at < len(seen)]:
                yield {"removed": removed, "at": new_at}
            yield from found
            old_at, new_at = shared + block.a + block.size, shared + block.b + block.size

    def _is_rewrite(self, old: int, new: int) -> bool:
        contents = self._contents
        if (contents.label(old), contents.name(old)) != (contents.label(new), contents.name(new)):
            return False
        was, now = (contents.text(number)[:_COMPARED].split() for number in (old, new))
        return Indel.normalized_similarity(was, now) >= 0.6
