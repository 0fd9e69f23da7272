"""Each request of a chat repeats the ones before it. This tells what in a request is new."""

from __future__ import annotations

from collections.abc import Iterator

from retape.dialects.turn import ChatMessage, Part, Text, ToolCall, Turn, text_of


class ChatHistory:
    """Holds hashes only, so that a long chat costs no memory."""

    def __init__(self) -> None:
        self._beginnings: set[int] = set()
        self._replies: set[int] = set()

    def add(self, turn: Turn) -> int:
        """How many of the turn's first messages have been told already."""
        messages = turn.prompt.messages
        told = beginning = 0
        for count, message in enumerate(messages, 1):
            beginning = hash((beginning, message.role, *_said(message.parts)))
            # An agent that trims or rewrites its history still hands the last reply back.
            if beginning in self._beginnings or self._is_echo(message):
                told = count
            self._beginnings.add(beginning)
        self._replies.update(_marks(turn.reply.parts))
        if turn.prompt.continues:
            return 0
        if told < len(messages):
            return told
        # A retry has nothing new, and is told by what it asks.
        return max((at for at, message in enumerate(messages[:-1], 1) if message.role == "assistant"), default=0)

    def _is_echo(self, message: ChatMessage) -> bool:
        return message.role == "assistant" and any(mark in self._replies for mark in _marks(message.parts))


def _said(parts: list[Part]) -> Iterator[str]:
    return (part.text if isinstance(part, Text) else repr(part) for part in parts)


def _marks(parts: list[Part]) -> Iterator[int]:
    """What survives of a reply when an agent sends it back: frameworks give calls ids of their own."""
    if text := text_of(parts).strip():
        yield hash(text)
    yield from (hash(part.name) for part in parts if isinstance(part, ToolCall))
