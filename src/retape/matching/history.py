"""A chat's request as its outline and its messages, each of which is parsed, searched and hashed only once."""

from __future__ import annotations

import hashlib
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from retape.jsontext.canonical import canonical
from retape.jsontext.values import Verbatim, parse_exact_at
from retape.matching.normalise import unpacked
from retape.redaction.placeholders import STEMS, Series, own_placeholders, without_credentials
from retape.store.body import Body
from retape.store.history import DEPTH, History, Names
from retape.store.items import split_body

_SERIALS = itertools.count()
_CHECKPOINTS = 64
_UNSETTLED = 6
"""So many of a chat's last messages may be spelled otherwise in the next turn, as when a cache marker moves on."""


class Piece:
    """The canonical text of one item, after a comma, and with the placeholders for credentials made alike."""

    __slots__ = ("holds_placeholders", "serial", "text")

    def __init__(self, text: bytes, *, holds_placeholders: bool) -> None:
        self.holds_placeholders = holds_placeholders
        self.text, self.serial = b"," + (without_credentials(text) if holds_placeholders else text), next(_SERIALS)


@dataclass(slots=True)
class ParsedItem:
    value: dict[str, Any]
    piece: Piece
    needles: frozenset[bytes]
    """Those of the rules that it holds."""
    is_noisy: bool
    held: list[tuple[bytes, Series]]
    """The placeholders for the agent's own secrets."""
    masked: Any = field(default=None, init=False)
    """For the `Masker`."""


class ParsedChat(NamedTuple):
    outline: bytes
    lists: dict[Names, list[ParsedItem]]


class ParsedHistory:
    def __init__(self, search: Callable[[bytes], tuple[frozenset[bytes], bool]], *, unpacks: bool) -> None:
        """`search` finds the needles and the placeholders' stems in canonical text, and whether it may be noisy."""
        self._search, self._unpacks = search, unpacks
        self._history = History[ParsedItem]()

    def parse(self, body: Body) -> ParsedChat | None:
        """None if the body has to be read whole."""
        split = split_body(self._history, body)
        if split is None or any("required" in each.steps for each in split.lists):  # which is sorted as a whole
            return None
        lists = {}
        try:
            for steps, _, items in split.lists:
                for item in items:
                    if item.note is None:
                        item.note = self._parsed(item.raw, steps[0])
                lists[steps] = [item.note for item in items if item.note]
        except ValueError:
            return None
        return ParsedChat(split.outline, lists)

    def _parsed(self, raw: bytes, member: str) -> ParsedItem:
        value = parse_exact_at(raw.decode(), 0, DEPTH + 1)[0]
        if self._unpacks:
            value = unpacked({member: value}, raw)[member]
        text = canonical(value)
        needles, is_noisy = self._search(text)
        piece = Piece(text, holds_placeholders=not needles.isdisjoint(STEMS))
        return ParsedItem(value, piece, needles, is_noisy, own_placeholders(text) if piece.holds_placeholders else [])


def list_mark(number: int) -> Verbatim:
    """Stands for a list in an outline. No canonical text has a NUL."""
    return Verbatim(f"[\0{number}\0]")


class CanonicalText(NamedTuple):
    """Canonical text, whose lists of items are kept apart."""

    outline: bytes
    lists: list[list[Piece]]
    """By the number in each list's mark."""

    def pieces(self) -> tuple[list[bytes], list[object], int]:
        """The text to hash; a short name for each piece of it; and how many pieces the next turn is likely to share."""
        texts: list[bytes] = []
        names: list[object] = []
        longest = settled = 0
        for number, part in enumerate(without_credentials(self.outline).split(b"\0")):
            if number % 2 == 0:
                texts.append(part)
                names.append(hashlib.sha256(part).digest())
                continue
            items = self.lists[int(part)]
            texts += [items[0].text[1:], *[item.text for item in items[1:]]]
            names += [item.serial for item in items]
            if len(items) > max(longest, _UNSETTLED):
                longest, settled = len(items), len(texts) - _UNSETTLED
        return texts, names, settled


class TextHasher:
    """SHA-256 that goes on from where an earlier text, which began with the same pieces, had come."""

    def __init__(self) -> None:
        self._checkpoints: deque[tuple[list[object], Any]] = deque(maxlen=_CHECKPOINTS)

    def digest(self, text: CanonicalText) -> bytes:
        if not text.lists:
            return hashlib.sha256(without_credentials(text.outline)).digest()
        texts, names, settled = text.pieces()
        done, state = 0, hashlib.sha256()
        for checkpoint in self._checkpoints:
            count = len(checkpoint[0])
            if count <= settled and names[count - 1] == checkpoint[0][-1] and names[:count] == checkpoint[0]:
                self._checkpoints.remove(checkpoint)
                done, state = count, checkpoint[1]
                break
        for piece in texts[done:settled]:
            state.update(piece)
        if settled:
            self._checkpoints.appendleft((names[:settled], state.copy()))
        for piece in texts[settled:]:
            state.update(piece)
        return state.digest()
