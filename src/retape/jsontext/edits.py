"""Replacing ranges of bytes, in a whole body or in a stream whose chunk boundaries must stay.

A list of edits is always in order, and its ranges do not overlap.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from retape.store.body import Chunk


class Edit(NamedTuple):
    start: int
    end: int
    new: bytes


def shifted(edits: Iterable[Edit], by: int) -> list[Edit]:
    return [Edit(start + by, end + by, new) for start, end, new in edits]


def after(edits: Iterable[Edit], gone: bytes | bytearray) -> list[Edit]:
    """What is left of `edits` when the text has lost its beginning, `gone`."""
    left = []
    for start, end, new in edits:
        if end > len(gone):
            # Base64 is replaced as a whole run, whose new spelling begins as the old one did.
            lost = max(len(gone) - start, 0)
            kept = new[lost:] if lost and new.startswith(gone[start:-1]) else new
            left.append(Edit(start + lost - len(gone), end - len(gone), kept))
    return left


def edited(data: bytes, edits: Iterable[Edit]) -> bytes:
    pieces: list[bytes | memoryview] = []
    view, place = memoryview(data), 0
    for start, end, new in edits:
        pieces += [view[place:start], new]
        place = end
    return b"".join([*pieces, view[place:]]) if pieces else data


class Splicer:
    """Applies edits to chunks. New text goes into the chunk where the old began; offsets count from the first."""

    def __init__(self) -> None:
        self._chunks: deque[Chunk] = deque()
        self._edits: deque[Edit] = deque()
        self._released = 0
        self._skip_to = 0

    def add(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)

    def release(self, edits: Iterable[Edit], up_to: int) -> list[Chunk]:
        """The chunks that end by `up_to`, before which no more edits will come."""
        self._edits += edits
        released = []
        while self._chunks and (end := self._released + len(self._chunks[0].data)) <= up_to:
            chunk, start = self._chunks.popleft(), self._released
            if not self._edits and self._skip_to <= start and chunk.data:
                released.append(chunk)
                self._released = end
                continue
            local = [Edit(0, self._skip_to - start, b"")] if self._skip_to > start else []
            while self._edits and self._edits[0].start < end:
                self._skip_to = self._edits[0].end
                local += shifted([self._edits.popleft()], -start)
            if data := edited(chunk.data, local):
                released.append(Chunk(data, chunk.at))
            self._released = end
        return released


def edited_chunks(chunks: Iterable[Chunk], edits: Iterable[Edit]) -> list[Chunk]:
    splicer, size = Splicer(), 0
    for chunk in chunks:
        splicer.add(chunk)
        size += len(chunk.data)
    return splicer.release(edits, size)
