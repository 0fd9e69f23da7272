"""Redacting the messages of a WebSocket or gRPC conversation, in order."""

from __future__ import annotations

import re

from retape.redaction.contents import ContentRedactor
from retape.redaction.deltas import Deltas
from retape.redaction.edits import edited
from retape.redaction.scrubber import HELD_LIMIT
from retape.redaction.tokens import is_document
from retape.store.events import Message, MessageType, Sender

_ENDS_TURN = re.compile(rb'"response\.(?:done|completed)"|"turnComplete"|"jsonrpc"')
_LONGEST_CLOSE = 125


def redacted_message(contents: ContentRedactor, message: Message) -> Message:
    contents.finder.vault.own = message.sender is Sender.CLIENT
    if message.type is MessageType.CLOSE:
        return message._replace(data=(message.data[:2] + contents.redacted(message.data[2:]))[:_LONGEST_CLOSE])
    return message._replace(data=contents.redacted(message.data))


class MessageRedactor:
    def __init__(self, contents: ContentRedactor) -> None:
        self._contents = contents
        self._deltas: Deltas | None = None
        self._waiting: list[tuple[Message, bool]] = []
        """Each with whether it is among the deltas, and so is not redacted yet."""
        self._size = 0

    def feed(self, message: Message) -> list[Message]:
        deltas = self._deltas = self._deltas or Deltas(self._contents)
        is_delta = (
            message.sender is Sender.SERVER and message.type is not MessageType.CLOSE and is_document(message.data)
        )
        if is_delta:
            deltas.add(message.data)
        self._waiting.append((message if is_delta else redacted_message(self._contents, message), is_delta))
        self._size += len(message.data)
        ends = message.type is MessageType.CLOSE or (is_delta and _ENDS_TURN.search(message.data))
        return self.finish() if deltas.settled or ends or self._size > HELD_LIMIT else []

    def finish(self) -> list[Message]:
        if self._deltas is None:
            return []
        self._contents.finder.vault.own = False
        edits = iter(self._deltas.release())
        waiting, self._waiting, self._size = self._waiting, [], 0
        return [each._replace(data=edited(each.data, next(edits))) if delta else each for each, delta in waiting]
