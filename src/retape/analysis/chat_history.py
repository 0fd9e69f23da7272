"""Which messages of a request are new, and which of its chat's earlier ones it has dropped."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from retape.dialects.turn import ChatMessage, Part, ToolCall, Turn, text_of

_OPEN_CHATS = 32
_MOST_BEGINNINGS = 100_000
"""An agent that rewrites an early message makes new beginnings in each turn, so the oldest are forgotten."""


class News(NamedTuple):
    rewritten: list[ChatMessage]
    """What was put into the history, such as a summary."""
    new: list[ChatMessage]
    removed: list[ChatMessage]
    """What the turn before was sent, and this one was not."""


class _EarlierTurn(NamedTuple):
    messages: list[ChatMessage]
    digests: list[int]
    reply: int


class ChatHistory:
    """Takes the turns of one run, in order."""

    def __init__(self) -> None:
        self._beginnings: set[int] = set()
        self._older_beginnings: set[int] = set()
        self._messages: set[int] = set()
        self._replies: set[int] = set()
        self._recent: deque[_EarlierTurn] = deque(maxlen=_OPEN_CHATS)

    def add(self, turn: Turn) -> News:
        messages = turn.prompt.messages
        digests = [message.digest for message in messages]
        beginnings = list(accumulate(digests, lambda before, digest: hash((before, digest))))
        told = next(
            (at for at in range(len(messages), 0, -1) if self._is_told(messages[at - 1], beginnings[at - 1])), 0
        )
        removed = []
        if turn.prompt.continues:
            told = 0
        elif told == len(messages):
            # A retry adds no messages, so show its last user message.
            told = max((at for at, message in enumerate(messages[:-1], 1) if message.role == "assistant"), default=0)
        else:
            removed = self._removed(messages, digests)
        rewritten = []
        if unseen := set(digests[:told]) - self._messages:
            rewritten = [each for each in messages[:told] if each.digest in unseen and not self._is_echo(each)]
        self._remember(turn, digests, beginnings)
        return News(rewritten, messages[told:], removed)

    def _is_told(self, message: ChatMessage, beginning: int) -> bool:
        # An agent that trims or rewrites its history still hands the last reply back.
        return beginning in self._beginnings or beginning in self._older_beginnings or self._is_echo(message)

    def _is_echo(self, message: ChatMessage) -> bool:
        return message.role == "assistant" and any(mark in self._replies for mark in _marks(message.parts))

    def _removed(self, messages: list[ChatMessage], digests: list[int]) -> list[ChatMessage]:
        """The turn before is the one whose reply is handed back. Of several, it is the one that loses least."""
        last = next((message for message in reversed(messages) if message.role == "assistant"), None)
        if last is None:
            return []
        reply, kept = _gist(last.parts), set(digests)
        losses = []
        for earlier in (each for each in reversed(self._recent) if each.reply == reply):
            if kept.issuperset(earlier.digests):
                return []
            losses.append([message for message in earlier.messages if message.digest not in kept])
        return min(losses, key=len, default=[])

    def _remember(self, turn: Turn, digests: list[int], beginnings: list[int]) -> None:
        if len(self._beginnings) > _MOST_BEGINNINGS:
            self._older_beginnings, self._beginnings = self._beginnings, set()
        self._beginnings.update(beginnings)
        self._messages.update(digests)
        self._replies.update(_marks(turn.reply.parts))
        if turn.reply.parts:
            self._recent.append(_EarlierTurn(turn.prompt.messages, digests, _gist(turn.reply.parts)))


def _marks(parts: list[Part]) -> Iterator[int]:
    """What survives of a reply when an agent sends it back: frameworks give calls ids of their own."""
    if text := text_of(parts).strip():
        yield hash(text)
    yield from (hash(part.name) for part in parts if isinstance(part, ToolCall))


def _gist(parts: list[Part]) -> int:
    return hash((*_marks(parts), *(part.arguments_text for part in parts if isinstance(part, ToolCall))))
