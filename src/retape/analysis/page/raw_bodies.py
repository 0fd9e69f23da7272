"""Requests and responses as they were sent. A request is stored as its difference from an earlier one."""

from __future__ import annotations

from typing import Any, NamedTuple

from retape.analysis.page.packing import PackedList, Sequences, units
from retape.dialects.plain import as_text
from retape.jsontext.values import Object
from retape.store.body import Body
from retape.store.history import Split
from retape.store.similarity import common_ends

_LONGEST_BODY = 8 << 20
_ROOM = 40_000_000
"""Characters in all. Past it, only short bodies are kept."""
_SHORT = 2000
_BASES = 40
_SEAM = b"},"
"""Where a request that has no `Split` is cut into pieces. It follows each message in every JSON API."""


class _Part(NamedTuple):
    """Some of a request: pieces with a seam between each two."""

    pieces: list[bytes]
    numbers: list[int]
    sequence: int | None


_NO_PART = _Part([], [], None)


class RawBodies:
    def __init__(self) -> None:
        self._messages, self._pieces, self._sequences = PackedList(), PackedList(), Sequences()
        self._by_hash: dict[int, int] = {}
        self._recent: dict[str | None, list[_Part]] = {}
        self._room = _ROOM

    def add(self, head: str, body: Body) -> int:
        """Store a message whole, and return its number."""
        if body.size > _LONGEST_BODY or self._is_past_room(body):
            return self._left_out(head, body, "too large for this page")
        if (text := as_text(body.read())) is None:
            return self._left_out(head, body, "not text")
        self._room -= len(text)
        return self._messages.append({"head": head, "body": text})

    def add_request(self, head: str, body: Body, split: Split[Any] | None, name: str, base: str | None) -> int:
        """Store a request under `name`. It is expected to repeat the one that was stored under `base`."""
        if (split is None and body.size > _LONGEST_BODY) or self._is_past_room(body):
            return self._left_out(head, body, "too large for this page")
        cut = _cut(split) if split else [(_SEAM, body.read().split(_SEAM))]
        earlier = dict(enumerate(self._recent.get(base, ())))
        try:
            parts = [self._part(pieces, earlier.get(at, _NO_PART)) for at, (_, pieces) in enumerate(cut)]
        except ValueError:
            return self._left_out(head, body, "not text")
        self._recent.pop(name, None)
        self._recent[name] = parts
        if len(self._recent) > _BASES:
            del self._recent[next(iter(self._recent))]
        stored = [(seam.decode(), part.sequence) for (seam, _), part in zip(cut, parts, strict=True)]
        return self._messages.append({"head": head, "parts": stored})

    def _is_past_room(self, body: Body) -> bool:
        return self._room <= 0 and body.size > _SHORT

    def _left_out(self, head: str, body: Body, why: str) -> int:
        return self._messages.append({"head": head, "leftOut": f"The body is {why}: {body.size:,} bytes."})

    def _part(self, pieces: list[bytes], base: _Part) -> _Part:
        hashes, known = list(map(hash, pieces)), self._by_hash
        for at in [at for at, each in enumerate(hashes) if each not in known]:
            if hashes[at] not in known:
                known[hashes[at]] = self._pieces.append(self._piece(pieces[at], base, at))
        numbers = list(map(known.__getitem__, hashes))
        return _Part(pieces, numbers, self._sequences.add(numbers, base.sequence, base.numbers))

    def _piece(self, piece: bytes, base: _Part, at: int) -> object:
        """Its text, or how it differs from the piece that had its place, as when a time or a cache marker has moved."""
        if (text := as_text(piece)) is None:
            raise ValueError("not text")
        old = base.pieces[at].decode() if at < len(base.pieces) else ""
        head, tail = common_ends(old, text)
        end = len(text) - tail
        is_edit = len(text) > _SHORT // 4 and end - head < len(text) // 2
        self._room -= end - head if is_edit else len(text)
        return (base.numbers[at], units(text[:head]), text[head:end], units(text[end:])) if is_edit else text

    def to_json(self) -> Object:
        messages, pieces = self._messages.to_json(), self._pieces.to_json()
        return {"messages": messages, "pieces": pieces, "sequences": self._sequences.stored}


def _cut(split: Split[Any]) -> list[tuple[bytes, list[bytes]]]:
    """The seam and the pieces of each part: the lists, and the text around them."""
    cut = [(b"", [split.around[0]])]
    for (_, separator, items), after in zip(split.lists, split.around[1:], strict=True):
        cut += [(separator, [item.raw for item in items]), (b"", [after])]
    return cut
