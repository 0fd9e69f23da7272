"""Matching a chat's request that is the recorded one but for the time, with no redacting or normalising.

The recorded request was redacted, so one that differs from it only in some moments holds no secret either. The two are
compared item by item. Only a new, unequal pair is parsed, and only the text around its differences is masked.
Whatever does not fit is left to the `Matcher`, so this never decides that a request misses.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from retape.jsontext.values import parse_exact
from retape.matching.matcher import Match, Matcher
from retape.matching.noise import Masker, Slots, Steps
from retape.store.body import Body
from retape.store.entry import Entry
from retape.store.events import Request
from retape.store.history import History, Item, Split
from retape.store.items import JoinedBody
from retape.store.similarity import common_ends

_LOOK_AHEAD = 64
"""Among how many waiting requests the recorded one is sought, for conversations that interleave."""
_TRIES = 3
_MARGIN = 300
"""Characters that are kept on each side of a difference: more than a moment and the words that announce it."""


class _Pair(NamedTuple):
    """An item beside the recorded one with this number, which is spelled otherwise."""

    number: int
    place: int
    moments: tuple[Slots, Slots] | None
    """The recorded and the received. None if the two differ in more than those."""


class NearVerbatim:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher, self._masker = matcher, Masker()
        self._history = History[int | _Pair]()
        """An item's note is the number of the recorded item that it has been matched with, if it has."""
        self._waiting = {entry.seq: entry for entry in matcher.steps if entry.joined_size and not entry.keys.binds}
        self._mark = os.urandom(8).hex()

    def find(self, request: Request) -> Match | None:
        if not self._waiting or request.body.is_large:
            return None
        candidates = self._candidates(request.body.size)
        if not candidates or (split := self._history.split(request.body.read())) is None:
            return None
        head = self._head(request)
        for entry in candidates:
            recorded = entry.request()
            assert isinstance(recorded.body, JoinedBody)
            if self._head(recorded) == head and (match := self._match(entry, recorded.body, split)):
                return match
        return None

    def _candidates(self, size: int) -> list[Entry]:
        """The waiting events whose request has about this size, the nearest first."""
        ahead = [*itertools.islice(self._waiting.values(), _LOOK_AHEAD)]
        for entry in ahead:
            if entry.seq in self._matcher.asked:
                del self._waiting[entry.seq]
        near = sorted(
            (abs(entry.joined_size - size), entry.seq, entry) for entry in ahead if entry.seq in self._waiting
        )
        return [entry for gap, _, entry in near[:_TRIES] if gap <= size // 200 and self._matcher.is_next_plain(entry)]

    def _head(self, request: Request) -> bytes:
        return self._matcher.keyer.raw(replace(request, body=Body()))

    def _match(self, entry: Entry, recorded: JoinedBody, received: Split[int | _Pair]) -> Match | None:
        if [len(numbers) for numbers in recorded.lists] != [len(each.items) for each in received.lists]:
            return None
        outlines = self._outline(recorded.around), self._outline(received.around)
        if (moments := self._moments(("body",), *outlines)) is None:
            return None
        old, new = moments
        unequal: list[tuple[Item[int | _Pair], int]] = []
        for numbers, (names, _, items) in zip(recorded.lists, received.lists, strict=True):
            for index in [index for index, item in enumerate(items) if item.note != numbers[index]]:
                item, number = items[index], numbers[index]
                if not isinstance(pair := item.note, _Pair) or pair[:2] != (number, index):
                    if item.raw == (raw := recorded.item(number)):
                        item.note = number
                        continue
                    pair = item.note = _Pair(number, index, self._moments(("body", *names, index), raw, item.raw))
                if pair.moments is None:
                    return None
                old.update(pair.moments[0])
                new.update(pair.moments[1])
                unequal.append((item, number))

        def settle() -> None:
            for item, number in unequal:
                item.note = number

        comparison = self._matcher.compare(old, entry.start, new)
        return Match(entry, comparison, settle) if comparison.holds else None

    def _moments(self, steps: Steps, recorded: bytes, received: bytes) -> tuple[Slots, Slots] | None:
        """The moments around the differences between two JSON texts. None if anything else differs."""
        old: Slots = {}
        new: Slots = {}
        mask = self._masker.mask_part
        try:
            texts = (parse_exact(text.decode()) for text in (recorded, received))
            for place, one, other in _differing(steps, *texts) if recorded != received else ():
                if mask(one, place, "body", (), old) != mask(other, place, "body", (), new):
                    return None
        except ValueError:
            return None
        return old, new

    def _outline(self, around: Sequence[bytes]) -> bytes:
        """With a text in each list of items that tells it from an empty one, and from the others."""
        marks = (f'"{self._mark}{"-" * number}"'.encode() for number in range(1, len(around)))
        return b"".join(itertools.chain(*itertools.zip_longest(around, marks, fillvalue=b"")))


def _differing(steps: Steps, old: Any, new: Any) -> Iterator[tuple[Steps, Any, Any]]:
    """The values that differ, with texts cut down to where they do. Raises ValueError if the trees' forms differ."""
    if type(old) is not type(new) or (type(old) is dict and old.keys() != new.keys()):
        raise ValueError("another form")
    if type(old) is dict:
        for name in old:
            yield from _differing((*steps, name), old[name], new[name])
    elif type(old) is list:
        for index, (one, other) in enumerate(zip(old, new, strict=True)):
            yield from _differing((*steps, index), one, other)
    elif old != new and type(old) is str:
        head, tail = (max(common - _MARGIN, 0) for common in common_ends(old, new))
        yield steps, old[head : len(old) - tail], new[head : len(new) - tail]
    elif old != new:
        yield steps, old, new
