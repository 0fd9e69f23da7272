"""Editing the requests of a chat, with work only on the messages that are new in each."""

from __future__ import annotations

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from retape.jsontext.edits import Edit, shifted
from retape.store.history import History, Item, Names, Split

_STAND_IN = b"{}"


def with_list(document: dict[str, Any], steps: Names, new: object) -> dict[str, Any]:
    """A copy of `document` that has `new` at `steps`."""
    return document | {steps[0]: with_list(document[steps[0]], steps[1:], new) if steps[1:] else new}


type Signs = frozenset[Any]
type Search = Callable[[bytes, Signs], list[Edit]]
"""Gives the edits of a request, from which some items may have been cut. It is told the signs of the whole request."""


@dataclass(slots=True)
class _Searched:
    signs: Signs
    context: object = None
    """All that bore on the search besides the item's own text. None before the first search."""
    generation: int = 0
    edits: Sequence[Edit] = ()


class EditHistory:
    """Finds the edits of each request. The items that were searched before are cut out, and keep their edits."""

    def __init__(self, needles: Sequence[Sequence[bytes]], signs_in: Callable[[bytes], Signs] | None = None) -> None:
        """`needles` grows as there is more to find. An item is searched again if it holds one that came after it.

        `signs_in` finds what, wherever it stands in a request, changes how all the rest is searched.
        """
        self._needles, self._signs_in = needles, signs_in or (lambda _: frozenset())
        self._history = History[_Searched]()
        self._finder = functools.lru_cache(8)(self._new_finder)

    def edits(self, data: bytes, search: Search, mode: object = None, *, by_index: bool = False) -> list[Edit] | None:
        """None if `data` has no history. `mode` is what else `search` depends on; `by_index`, an item's place too."""
        if (split := self._history.split(data)) is None:
            return None
        generation, signs = len(self._needles), self._signs(split)
        short = _Shortened(data, keeps_indexes=by_index)
        edits: list[Edit] = []
        new: list[tuple[int, Item[_Searched], tuple[object, Signs, int]]] = []
        at = 0
        for (_, separator, items), before in zip(split.lists, split.around, strict=False):
            at += len(before)
            run_start, run_length, context = at, 0, (mode, signs, 0)
            for index, item in enumerate(items):
                known, context = item.note, (mode, signs, index) if by_index else context
                assert known is not None
                if known.context == context and (known.generation == generation or self._is_current(item, known)):
                    run_length += 1
                    if known.edits:
                        edits += shifted(known.edits, at)
                else:
                    short.cut(run_start, at - len(separator), run_length)
                    run_start, run_length = at + len(item.raw) + len(separator), 0
                    new.append((at, item, context))
                at += len(item.raw) + len(separator)
            at -= len(separator)
            short.cut(run_start, at, run_length)
        found = [short.in_whole(edit) for edit in search(short.text(), signs)]
        for start, item, context in new:
            end = start + len(item.raw)
            first = bisect_right(found, start, key=lambda edit: edit.end)
            touching = found[first : bisect_left(found, end, key=lambda edit: edit.start)]
            if item.note and all(start < edit.start and edit.end < end for edit in touching):
                item.note = _Searched(item.note.signs, context, generation, shifted(touching, -start))
        return sorted(edits + found)

    def _signs(self, split: Split[_Searched]) -> Signs:
        signs = self._signs_in(split.outline)
        for each in split.lists:
            for item in each.items:
                if item.note is None:
                    item.note = _Searched(self._signs_in(item.raw))
                if item.note.signs:
                    signs |= item.note.signs
        return signs

    def _is_current(self, item: Item[_Searched], known: _Searched) -> bool:
        if self._finder(known.generation, len(self._needles))(item.raw):
            return False
        known.generation = len(self._needles)
        return True

    def _new_finder(self, first: int, end: int) -> Callable[[bytes], object]:
        """Looks for all the needles of these generations in one pass."""
        from ahocorasick_rs import BytesAhoCorasick, MatchKind

        needles = [*chain.from_iterable(self._needles[first:end])]
        # Only a leftmost search uses the processor's vector instructions.
        return BytesAhoCorasick(needles, MatchKind.LeftmostFirst).find_matches_as_indexes


class _Shortened:
    """A request with runs of items replaced by empty objects, and the way back to places in the whole."""

    def __init__(self, data: bytes, *, keeps_indexes: bool) -> None:
        self._data, self._keeps_indexes = data, keeps_indexes
        self._pieces: list[bytes] = []
        self._ends, self._ends_in_whole = [0], [0]

    def cut(self, start: int, end: int, count: int) -> None:
        if count:
            kept = self._data[self._ends_in_whole[-1] : start]
            self._pieces.append(kept + b",".join([_STAND_IN] * (count if self._keeps_indexes else 1)))
            self._ends.append(self._ends[-1] + len(self._pieces[-1]))
            self._ends_in_whole.append(end)

    def text(self) -> bytes:
        return b"".join([*self._pieces, self._data[self._ends_in_whole[-1] :]])

    def in_whole(self, edit: Edit) -> Edit:
        return Edit(self._place(edit.start), self._place(edit.end), edit.new)

    def _place(self, at: int) -> int:
        index = bisect_right(self._ends, at) - 1
        return self._ends_in_whole[index] + at - self._ends[index]
