"""Looking for many strings in one pass, while more are added."""

from __future__ import annotations

import re
from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ahocorasick_rs import BytesAhoCorasick


_PLAIN_WORD = re.compile(rb"\W*\w[^A-Z]{0,18}")
_SURE = 4
_WORD, _REMEMBERED = 32, 4096


class Sieve[T]:
    """An automaton cannot grow. So there are several, each at most half the last, merged as a binary counter is."""

    def __init__(self) -> None:
        self._meanings: dict[bytes, list[T]] = {}
        self._new: list[bytes] = []
        self._levels: list[tuple[list[bytes], BytesAhoCorasick]] = []

    def add(self, needle: bytes, meaning: T) -> None:
        if needle not in self._meanings:
            self._new.append(needle)
        self._meanings.setdefault(needle, []).append(meaning)

    def hits(self, data: bytes) -> Iterator[tuple[int, T]]:
        """Where each needle starts, in no order."""
        for needles, automaton in self._built():
            for index, start, _ in automaton.find_matches_as_indexes(data, overlapping=True):
                for meaning in self._meanings[needles[index]]:
                    yield start, meaning

    def catches(self, data: bytes) -> bool:
        for _, automaton in self._built() if self._new else self._levels:
            if automaton.find_matches_as_indexes(data):
                return True
        return False

    def _built(self) -> list[tuple[list[bytes], BytesAhoCorasick]]:
        if self._new:
            from ahocorasick_rs import BytesAhoCorasick, Implementation

            needles, self._new = self._new, []
            while self._levels and len(self._levels[-1][0]) <= 2 * len(needles):
                needles = self._levels.pop()[0] + needles
            kind = Implementation.DFA if len(needles) < 1000 else Implementation.ContiguousNFA
            self._levels.append((needles, BytesAhoCorasick(needles, implementation=kind)))
        return self._levels


class Beginnings:
    """Tells whether text stops partway through one of some strings."""

    def __init__(self, *, start_words: bool = False) -> None:
        self._start_words = start_words
        self._sorted: list[bytes] = []
        self._starts: set[bytes] = set()
        self._longest = 0
        self._known: dict[bytes, bool] = {}
        """The answers for short tails, since a model's words repeat."""
        self.spaced = False

    def add(self, text: bytes) -> None:
        self._known.clear()
        insort(self._sorted, text)
        self._starts |= {text[:1], text[:2]}
        self._longest = max(self._longest, len(text))
        self.spaced |= len(text.split()) > 1

    def may_follow(self, tail: bytes) -> bool:
        tail = tail[-self._longest - 1 :] if self.spaced else last_word(tail[-self._longest - 1 :])
        if len(tail) > _WORD:
            return self._may_follow(tail)
        if (known := self._known.get(tail)) is None:
            if len(self._known) == _REMEMBERED:
                self._known.clear()
            known = self._known[tail] = self._may_follow(tail)
        return known

    def _may_follow(self, tail: bytes) -> bool:
        # Every other word ends in the first letter of something. Inside a plain word, more must agree.
        least = _SURE if _PLAIN_WORD.fullmatch(last_word(tail)) else 1
        for start in range(len(tail)):
            if tail[start : start + 2] not in self._starts:
                continue
            if not (splits_word(tail, start) and (self._start_words or len(tail) - start < least)):
                index = bisect_left(self._sorted, rest := tail[start:])
                if index < len(self._sorted) and self._sorted[index].startswith(rest):
                    return True
        return False


def splits_word(data: bytes, place: int) -> bool:
    return 0 < place < len(data) and data[place - 1 : place + 1].isalnum()


def last_word(text: bytes) -> bytes:
    return b"" if not text or text[-1:].isspace() else text.rsplit(None, 1)[-1]
