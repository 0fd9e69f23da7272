"""What a model saw at each turn, how that differs from the turn before, and which agent was speaking."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from rapidfuzz.distance import Indel, LCSseq, Prefix

from retape.analysis import figures, narrative
from retape.analysis.page.contents import PageContents
from retape.dialects.turn import ChatMessage, Part, Prompt, Tool, ToolCall, ToolResult, Turn
from retape.jsontext.values import Object, obj, parse_body
from retape.store.body import Body
from retape.store.events import Event

_OPEN_CHATS = 32
_COMPARED = 2000
_CANDIDATES = 20
_NUMBER = re.compile(r"\d+")


type Bodies = Callable[[], Iterable[Body]]
"""Gives the bodies in which a turn's images may be, the likeliest first."""


@dataclass(slots=True)
class _Context:
    """One turn, as numbers of passages."""

    key: str
    seq: int
    agent: int
    setup: list[int]
    said: list[int]
    reply: list[int]
    sequence: int = 0
    distinct: int = 0
    """How many different passages were said, with the reply."""

    @property
    def seen(self) -> list[int]:
        return self.setup + self.said


class Contexts:
    """Reads the turns of one run, which must come in order."""

    def __init__(self, contents: PageContents, *, has_held_history: bool) -> None:
        """`has_held_history` says whether any turn continues one that the provider holds."""
        self.agents: list[str] = []
        """The opening words of each agent's system prompt. No API names the agent."""
        self._contents, self._has_held_history = contents, has_held_history
        self._agent_numbers: dict[object, int] = {}
        self._chats: deque[_Context] = deque(maxlen=_OPEN_CHATS)
        self._by_reply: dict[str, _Context] = {}
        self._tool_names: dict[str, str] = {}
        self._by_digest: dict[int, list[int]] = {}
        self._last_tools: tuple[list[Tool], list[int]] = ([], [])

    def add(self, key: str, turn: Turn, event: Event, bodies: Bodies) -> Object:
        """`key` is the turn's name in a link."""
        prompt = turn.prompt
        held = self._held(event) if prompt.continues else None
        said = [*(held.said + held.reply if held else ()), *self._messages(prompt.messages, bodies)]
        reply = self._parts("assistant", turn.reply.parts, bodies)
        if held and held.seq == event.seq and not (prompt.system or prompt.tools):
            # What a socket's first messages set up stays in force.
            kept = [number for number in held.setup if self._contents.label(number) != "parameters"]
            agent, setup = held.agent, kept + self._setup(prompt)
        elif event.messages and not (prompt.system or prompt.tools or prompt.messages):
            # A turn that only warms a socket up, as Codex sends, is no agent of its own.
            agent, setup = max(len(self.agents) - 1, 0), self._setup(prompt)
        else:
            agent, setup = self._agent(prompt), self._setup(prompt)
        context = _Context(key, event.seq, agent, setup, said, reply, distinct=len({*said, *reply}))
        base = held or self._nearest(context)
        earlier = (base.sequence, base.seen) if base else (None, [])
        context.sequence = self._contents.contexts.add(context.seen, *earlier)
        is_partial = prompt.continues and held is None and not event.messages
        changes = [
            *self._changes(base.setup if base else [], [], setup, 0),
            *self._changes(base.said if base else [], base.reply if base else [], said, len(setup)),
        ]
        self._chats.append(context)
        if turn.reply.id and self._has_held_history:
            self._by_reply[turn.reply.id] = context
        closing = (("reply", turn.reply.summary), ("error", turn.reply.error))
        return {
            "context": context.sequence,
            "agent": context.agent,
            "since": base and base.key,
            "changes": [each for each in changes if not (is_partial and "removed" in each)],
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
        store = self._contents.passage
        system = [store("system", prompt.system)] if prompt.system else []
        if prompt.tools != self._last_tools[0]:
            numbers = [store("definition", narrative.definition(tool), tool.name) for tool in prompt.tools]
            self._last_tools = prompt.tools, numbers
        return system + self._last_tools[1] + ([store("parameters", prompt.parameters)] if prompt.parameters else [])

    def _messages(self, messages: list[ChatMessage], bodies: Bodies) -> Iterator[int]:
        known = self._by_digest
        for message in [message for message in messages if message.digest not in known]:
            known[message.digest] = self._parts(message.role, message.parts, bodies)
        return chain.from_iterable([known[message.digest] for message in messages])

    def _parts(self, role: str, parts: list[Part], bodies: Bodies) -> list[int]:
        self._tool_names |= {part.id: part.name for part in parts if isinstance(part, ToolCall) and part.id}
        told = narrative.passages(role, parts, self._tool_name)
        return [self._contents.passage(label, value, name, bodies=bodies()) for label, value, name in told]

    def _tool_name(self, result: ToolResult) -> str:
        return result.name or self._tool_names.get(result.id, "")

    def _nearest(self, context: _Context) -> _Context | None:
        """The turn that shares the most messages with this one, or else the same agent's last."""
        said, best, most = set(context.said), None, (0, False)
        for other in reversed(self._chats):
            is_same_agent = other.agent == context.agent
            if (min(other.distinct, len(said)), is_same_agent) > most:
                likeness = len(said.intersection(other.said + other.reply)), is_same_agent
                best, most = (other, likeness) if likeness > most else (best, most)
        return best

    def _changes(self, seen: list[int], reply: list[int], new: list[int], start: int) -> Iterator[Object]:
        """What was `added`, `removed` or `rewritten`, each with its place `at`. `new` begins at `start`."""
        old = seen + reply
        # A common subsequence could match a repeated message with a later one, so the shared start goes first.
        old_at = new_at = shared = Prefix.similarity(old, new)
        for block in LCSseq.editops(old[shared:], new[shared:]).as_matching_blocks():
            gone = list(range(old_at, shared + block.a))
            found: list[Object] = []
            for at in range(new_at, shared + block.b):
                source = next((each for each in gone[:_CANDIDATES] if self._is_rewrite(old[each], new[at])), None)
                if source is None:
                    found.append({"added": new[at], "at": start + at})
                else:
                    gone.remove(source)
                    change = {"from": old[source], "edits": self._contents.rewrite(old[source], new[at])}
                    found.append({"rewritten": new[at], "at": start + at} | change)
            # A reply that is not sent back was never in the context.
            if removed := [old[at] for at in gone if at < len(seen)]:
                yield {"removed": removed, "at": start + new_at}
            yield from found
            old_at, new_at = shared + block.a + block.size, shared + block.b + block.size

    def _is_rewrite(self, old: int, new: int) -> bool:
        contents = self._contents
        if (contents.label(old), contents.name(old)) != (contents.label(new), contents.name(new)):
            return False
        was, now = (contents.text(number)[:_COMPARED].split() for number in (old, new))
        return Indel.normalized_similarity(was, now) >= 0.6
