"""The lists that chat requests repeat, with their edits, so that a turn is searched only where it is new."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

from retape.jsontext.edits import Edit, shifted
from retape.jsontext.tokens import Token
from retape.redaction.vault import Vault

LONG = 2 << 10
_LISTS = 64
_MEMORY = 48 << 20
_HEAD = 96
_STAND_IN = b"{}"

type Search = Callable[[bytes, list[Token]], list[Edit] | None]
"""Gives a document's edits, and adds to the list the objects in its members' lists. None if it saw no need to look."""


class _List(NamedTuple):
    text: bytes
    """From the list's name to the end of its last object."""
    first: int
    ends: list[int]
    edits: list[Edit]
    generation: int


class _Reuse(NamedTuple):
    start: int
    known: _List
    ends: list[int]

    @property
    def cut(self) -> tuple[int, int]:
        return self.start + self.known.first, self.start + self.ends[-1]


class SearchedLists:
    """The objects that a list has in common with an earlier one are cut out, and the rest is searched.

    A list is found by its name wherever it stands, so a change before it costs nothing. A change inside it, such as a
    cache marker that has moved, costs a search from there on.
    """

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._lists: list[_List] = []

    def edits(self, data: bytes, search: Search) -> list[Edit]:
        generation, reused = self._vault.generation, self._reusable(data)
        pieces, place, size = [], 0, 0
        stand_ins: dict[int, _Reuse] = {}
        after, gained = [0], [0]  # from each place in the short text on, how much further on the same is in `data`
        for reuse in reused:
            start, end = reuse.cut
            pieces += [data[place:start], _STAND_IN]
            stand_ins[size := size + start - place] = reuse
            place, size = end, size + len(_STAND_IN)
            after.append(size)
            gained.append(end - size)

        def whole(at: int) -> int:
            return at + gained[bisect_right(after, at) - 1]

        items: list[Token] = []
        found = search(b"".join([*pieces, data[place:]]), items) or ()
        edits = [Edit(whole(start), whole(end), new) for start, end, new in found]
        for reuse in reused:
            edits += shifted((edit for edit in reuse.known.edits if edit.end <= reuse.ends[-1]), reuse.start)
        edits.sort()
        lists: dict[object, list[Token]] = {}
        for item in items:
            lists.setdefault(item.steps[0], []).append(item)
        for members in lists.values():
            first, extended = whole(members[0].start), stand_ins.get(members[0].start)
            start = data.rfind(b'"', 0, max(data.rfind(b'"', 0, first), 0))
            ends = [*(extended.ends[:-1] if extended else ()), *(whole(item.end) - start for item in members)]
            if members[0].steps[1] == 0 and start >= 0 and ends[-1] >= LONG:
                inside = shifted((edit for edit in edits if first <= edit.start < start + ends[-1]), -start)
                self._keep(_List(data[start : start + ends[-1]], first - start, ends, inside, generation), extended)
        return edits

    def _reusable(self, data: bytes) -> list[_Reuse]:
        best: dict[int, _Reuse] = {}
        starts = {head: data.find(head) for head in {known.text[: min(_HEAD, known.ends[0])] for known in self._lists}}
        for known in self._lists:
            start = starts[known.text[: min(_HEAD, known.ends[0])]]
            count = _common(data, start, known) if start >= 0 else 0
            if count and (start not in best or count > len(best[start].ends)):
                best[start] = _Reuse(start, known, known.ends[:count])
        reused: list[_Reuse] = []
        for start, (_, known, ends) in sorted(best.items()):
            # A secret that was met since may stand in what was searched before.
            ends = ends[: bisect_right(ends, self._vault.first_hunted(known.text, since=known.generation))]
            if ends and (not reused or reused[-1].cut[1] <= start):
                reused.append(_Reuse(start, known, ends))
        return reused

    def _keep(self, new: _List, extended: _Reuse | None) -> None:
        # Conversations that share only their opening are kept side by side.
        replaced = extended.known if extended and 2 * extended.ends[-1] > len(extended.known.text) else None
        self._lists = [new, *(known for known in self._lists if known is not replaced)][:_LISTS]
        while len(self._lists) > 1 and sum(len(known.text) for known in self._lists) > _MEMORY:
            self._lists.pop()


def _common(data: bytes, start: int, known: _List) -> int:
    """How many of the list's objects `data` has at `start`. Each byte is compared about once."""
    text, ends = memoryview(known.text), known.ends
    low, high = 0, len(ends)
    while low < high:
        middle, done = (low + high + 1) // 2, ends[low - 1] if low else 0
        if data.startswith(text[done : ends[middle - 1]], start + done):
            low = middle
        else:
            high = middle - 1
    return low
