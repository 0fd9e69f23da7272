"""Replacing ids in text, in one pass however many a long chat has bound."""

from __future__ import annotations

import re

from retape.jsontext.edits import Edit, edited
from retape.redaction.sieve import Sieve

_IN_WORD = re.compile(rb"(?<=[\w.])(?<!\\[nrt])")
_GOES_ON = re.compile(rb"\w|\.\d")


class Swaps:
    def __init__(self) -> None:
        self.table: dict[str, str] = {}
        self.needles: list[list[bytes]] = []
        """The keys of `table`, each as often as it was set, for an `EditHistory`."""
        self._sieve: Sieve[str] = Sieve()

    def add(self, old: str, new: str) -> None:
        if old not in self.table:
            self._sieve.add(old.encode(), old)
        self.table[old] = new
        self.needles.append([old.encode()])

    def edits(self, data: bytes) -> list[Edit]:
        """The leftmost and longest id goes first."""
        edits: list[Edit] = []
        place = 0
        for start, old in sorted(self._sieve.hits(data), key=lambda hit: (hit[0], -len(hit[1]))):
            if start >= place and not _splits_number(data, start, place := start + len(old)):
                edits.append(Edit(start, place, self.table[old].encode()))
        return edits

    def applied(self, text: str) -> str:
        edits = self.edits(data := text.encode(errors="surrogatepass"))
        return edited(data, edits).decode(errors="surrogatepass") if edits else text


def _splits_number(data: bytes, start: int, end: int) -> bool:
    """A short number, such as a process id, stands only for itself."""
    if end - start >= 8 or not data[start:end].isdigit():
        return False
    return _IN_WORD.match(data, start) is not None or _GOES_ON.match(data, end) is not None
