"""Redacting a body, or WebSocket and gRPC messages, as they arrive. Only a possible start of a secret is held back."""

from __future__ import annotations

import re
from collections.abc import Callable

from retape.dialects.streams import ends_stream
from retape.jsontext.edits import Edit, Splicer, after, edited, shifted
from retape.jsontext.framing import AWS_EVENTS, JSON_LINES, SERVER_EVENTS, Frame, StreamFraming
from retape.jsontext.tokens import Type, is_document, tokens
from retape.redaction.contents import ContentRedactor
from retape.redaction.deltas import TAIL, Deltas
from retape.redaction.policy import Author
from retape.redaction.wrappings import GZIP
from retape.store.body import WHOLE_LIMIT, Body, Chunk
from retape.store.events import Headers, Message, MessageType, Sender, header

_EVENT_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_UNFINISHED_SIGNS = {sign[:size] for sign in (*_EVENT_FIELDS, GZIP) for size in range(len(sign))}
_PLAIN_HEADS = (b"", b"data: ")
_ENDS_TURN = re.compile(rb'"response\.(?:done|completed)"|"turnComplete"|"jsonrpc"')
_LONGEST_CLOSE = 125
_SMALL = 1 << 20
HELD_LIMIT = 4 << 20
"""Past this, what is held back is written, settled or not."""

type _Step = Callable[[bool], tuple[int, list[Edit]]]
"""Given whether the body has ended: how many of the unread bytes are done with, and their edits."""


class Scrubber:
    def __init__(self, contents: ContentRedactor, headers: Headers, author: Author = Author.HOST) -> None:
        self.changed = False
        self.altered: dict[str, None] = {}
        """What was taken out that no replay can put back."""
        self._contents, self._author = contents, author
        self._type = header(headers, "content-type") or ""
        declared = header(headers, "content-length") or ""
        self._length = int(declared) if declared.isdecimal() and len(declared) < 20 else None
        self._splicer = Splicer()
        self._unread = bytearray()
        self._done = 0
        self._step: _Step = self._choose
        self._context = b""
        self._searched = 0

    def feed(self, chunk: Chunk) -> list[Chunk]:
        self._splicer.add(chunk)
        self._unread += chunk.data
        return self._advance(False)

    def finish(self) -> list[Chunk]:
        return self._advance(True)

    def _advance(self, ended: bool) -> list[Chunk]:
        vault = self._contents.finder.vault
        vault.author, vault.altered = self._author, self.altered
        count, edits = self._step(ended) if self._unread else (0, [])
        vault.altered = {}
        self.changed |= bool(edits)
        del self._unread[:count]
        self._done += count
        return self._splicer.release(edits and shifted(edits, self._done - count), self._done)

    def _choose(self, ended: bool) -> tuple[int, list[Edit]]:
        """Hosts mislabel their streams, so the first bytes have a say as well as the media type."""
        start, media = bytes(self._unread[:256]), self._type.lower()
        if not ended and start in _UNFINISHED_SIGNS:
            return 0, []
        opening = start.lstrip()[:1]
        if self._author is Author.AGENT:
            self._step = self._window
        elif "amazon.eventstream" in media:
            self._step = _Frames(self._contents, AWS_EVENTS, self._unread).step
        elif start.startswith(_EVENT_FIELDS) or ("event-stream" in media and opening not in (b"{", b"[")):
            self._step = _Frames(self._contents, SERVER_EVENTS, self._unread).step
        elif opening == b"{" and re.search("ndjson|jsonl|json-seq", media):
            self._step = _Frames(self._contents, JSON_LINES, self._unread).step
        elif (
            opening in (b"{", b"[")
            or start.startswith(GZIP)
            or re.search("json|multipart|urlencoded|proto", media)
            or (self._length is not None and self._length <= _SMALL)
        ):
            self._step = self._whole
        else:
            self._step = self._window
        return self._step(ended)

    def _whole(self, ended: bool) -> tuple[int, list[Edit]]:
        unread = self._unread
        if self._searched >= 0 and unread.startswith(b"{"):
            # JSON lines under another name: the first line is a whole object, and more may follow.
            end, self._searched = unread.find(b"\n", self._searched), len(unread)
            if end >= 0:
                self._searched = -1
                if unread[end - 2 : end].rstrip().endswith(b"}") and (self._length is None or end + 1 < self._length):
                    self._step = _Frames(self._contents, JSON_LINES, unread).step
                    return self._step(ended)
        if len(unread) > WHOLE_LIMIT:
            self._step = self._window
            return self._window(ended)
        if not ended:
            return 0, []
        data = bytes(unread)
        if data.startswith(b"[") and b'"candidates"' in data[:256]:
            return len(data), _array_of_deltas(self._contents, data)
        edits = self._contents.edits(data, self._type)
        self._contents.finder.vault.exposure.add(Body.of(data), own=False)
        return len(data), edits

    def _window(self, ended: bool) -> tuple[int, list[Edit]]:
        count = len(self._unread)
        if not ended and self._contents.finder.may_go_on((self._context + self._unread[-TAIL:])[-TAIL:]):
            if count < HELD_LIMIT:
                return 0, []
            count -= TAIL
        data = self._context + self._unread
        edits = [edit for edit in after(self._contents.plain(data), self._context) if edit.start < count]
        count = max(count, edits[-1].end) if edits else count
        self._context = self._contents.finder.context(data[: len(self._context) + count])
        return count, edits


class _Frames:
    def __init__(self, contents: ContentRedactor, framing: StreamFraming, unread: bytearray) -> None:
        self._contents, self._framing, self._unread = contents, framing, unread
        self._deltas = Deltas(contents)
        self._waiting: list[tuple[int, Frame]] = []
        self._framed = self._searched = 0

    def step(self, ended: bool) -> tuple[int, list[Edit]]:
        unread, count = self._unread, 0
        edits: list[Edit] = []
        while self._framed < len(unread):
            end = self._framing.end(unread, self._framed, self._searched)
            if end is None and not ended and len(unread) - self._framed <= WHOLE_LIMIT:
                break
            raw = bytes(unread[self._framed : end])
            self._waiting.append((self._framed, frame := self._framing.read(raw)))
            self._deltas.add(frame.payload)
            self._framed += len(raw)
            if self._deltas.settled or self._framed - count > HELD_LIMIT or ends_stream(raw):
                edits += self._release()
                count = self._framed
        if ended:
            return len(unread), edits + self._release()
        self._waiting = [(start - count, frame) for start, frame in self._waiting] if count else self._waiting
        self._framed, self._searched = self._framed - count, len(unread) - count
        return count, edits

    def _release(self) -> list[Edit]:
        waiting, self._waiting = self._waiting, []
        edits: list[Edit] = []
        for (start, frame), found in zip(waiting, self._deltas.release(), strict=True):
            in_head = [] if frame.head in _PLAIN_HEADS else self._contents.finder.text(frame.head)
            if in_head or found:
                edits += shifted(in_head + frame.outward(found), start)
        return edits


def _array_of_deltas(contents: ContentRedactor, data: bytes) -> list[Edit]:
    """Gemini streams one JSON array, unless it is asked for server-sent events."""
    deltas = Deltas(contents)
    starts = [token.end for token in tokens(data) if token.type is Type.CONTAINER and len(token.steps) == 1]
    starts = [data.find(b"{", place) for place in (0, *starts)]
    starts = [start for start in starts if start >= 0]
    for start, end in zip(starts, [*starts[1:], len(data)], strict=True):
        deltas.add(data[start:end])
    return [edit for start, found in zip(starts, deltas.release(), strict=True) for edit in shifted(found, start)]


def redacted_message(contents: ContentRedactor, message: Message) -> Message:
    contents.finder.vault.author = Author.AGENT if message.sender is Sender.CLIENT else Author.HOST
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
        self._contents.finder.vault.author = Author.HOST
        edits = iter(self._deltas.release())
        waiting, self._waiting, self._size = self._waiting, [], 0
        return [each._replace(data=edited(each.data, next(edits))) if delta else each for each, delta in waiting]
