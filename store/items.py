"""Storing each message of a chat once. From format 2, a request may name the items of its lists by number."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from retape.store.body import WHOLE_LIMIT, Body, Kept, Spool, fetch
from retape.store.history import LONG, History, Item, Split, Texts
from retape.store.records import SEGMENT, Record, typed
from retape.store.similarity import common_ends

_LARGEST = 8 << 20
"""A request with a larger item is stored as it is, so that no record passes its limit."""
_PER_RECORD = 4096
_BUDGET = 32 << 20
_PATCHED_FROM, _BEGINNING = 1000, 200

type Pieces = list[bytes | tuple[bytes, bytes]]
"""Texts, and between each two a separator with the packed numbers of the items that it joins."""


class ItemWriter:
    def __init__(self, write: Callable[[Record], None]) -> None:
        self._write, self._history = write, History[int]()
        self._count = 0

    def pieces(self, body: Body) -> Pieces | None:
        """Write the items of `body` that the cassette lacks. None if the body is to be stored as it is."""
        split = self._history.split(body.read()) if LONG <= body.size <= WHOLE_LIMIT else None
        if split is None or sum(map(len, split.around)) > SEGMENT:
            return None
        new = [*dict.fromkeys(item for each in split.lists for item in each.items if item.note is None)]
        if any(len(item.raw) > _LARGEST for item in new):
            return None
        self._add(new)
        pieces: Pieces = [split.around[0]]
        for (_, separator, items), after in zip(split.lists, split.around[1:], strict=True):
            pieces += [(separator, struct.pack(f"<{len(items)}I", *[item.note for item in items])), after]
        return pieces

    def _add(self, items: list[Item[int]]) -> None:
        batch: list[bytes] = []
        size = 0
        for item in items:
            item.note, self._count = self._count, self._count + 1
            batch.append(item.raw)
            size += len(item.raw)
            if size >= SEGMENT or len(batch) == _PER_RECORD or item is items[-1]:
                self._write({"type": "items", "items": batch})
                batch, size = [], 0


class ItemTable:
    """The items of an open cassette. Of two that are nearly equal, one is held as a patch on the other."""

    def __init__(self) -> None:
        self.items: list[Kept] = []
        self.sizes: list[int] = []
        self._room, self._spool = _BUDGET, Spool(0)
        self._whole: dict[int, tuple[int, bool]] = {}
        """By the hash of its beginning: the number of an item that is held whole, and whether it has patches."""

    def add(self, record: Record) -> None:
        for item in typed(record["items"], list):
            self.sizes.append(len(typed(item, bytes)))
            if len(item) > self._room:
                self.items.append(self._spool.keep(item))
                continue
            self.items.append(item)
            self._room -= len(item)
            if len(item) >= _PATCHED_FROM:
                self._patch_similar(len(self.items) - 1, item)

    def _patch_similar(self, number: int, item: bytes) -> None:
        """A message comes first with its cache marker and then for good, so the earlier of two becomes the patch.

        A system prompt with the time comes ever anew, so all that follow those two are patches.
        """
        earlier, has_patches = self._whole.get(key := hash(item[:_BEGINNING]), (number, False))
        other = fetch(self.items[earlier])
        head, tail = common_ends(item, other) if earlier != number else (0, 0)
        if head + tail < max(len(item), len(other)) * 3 // 4:
            self._whole[key] = number, False
            return
        patched, text, base = (number, item, other) if has_patches else (earlier, other, item)
        self.items[patched] = _Patched(base, head, text[head : len(text) - tail], tail)
        self._whole[key] = earlier if has_patches else number, True
        self._room += head + tail - _BEGINNING


class _Patched(NamedTuple):
    base: bytes
    head: int
    middle: bytes
    tail: int

    def read(self) -> bytes:
        return self.base[: self.head] + self.middle + self.base[len(self.base) - self.tail :]


class JoinedBody(Body):
    """A body that is stored by its items, and put together only when it is read."""

    __slots__ = ("_separators", "_table", "around", "lists")

    def __init__(self, pieces: Any, table: ItemTable, size: int) -> None:
        """`size` is what its event says that the pieces come to."""
        super().__init__()
        self._table = table
        self.around = [typed(piece, bytes) for piece in typed(pieces, list)[::2]]
        self.lists = [
            struct.unpack_from(f"<{len(numbers) // 4}I", typed(numbers, bytes)) for _, numbers in pieces[1::2]
        ]
        """The numbers of each list's items."""
        self._separators = separators = [typed(separator, bytes) for separator, _ in pieces[1::2]]
        left = size - sum(map(len, self.around))
        for separator, numbers in zip(separators, self.lists, strict=True):
            left -= sum(map(table.sizes.__getitem__, numbers)) + len(separator) * (len(numbers) - 1)
        if left or size > WHOLE_LIMIT or len(pieces) % 2 == 0 or not all(self.lists):
            raise ValueError("its pieces do not come to its size")
        self.refer(_Joined(self.around, separators, self.lists, table.items), size, 0.0)

    def item(self, number: int) -> bytes:
        return fetch(self._table.items[number])

    def items(self) -> list[Texts]:
        fetched = (_fetched(self._table.items, numbers) for numbers in self.lists)
        return list(zip(self._separators, fetched, strict=True))


def split_body[Note](history: History[Note], body: Body) -> Split[Note] | None:
    """A body that is stored by its items is not put together only to be split again."""
    if isinstance(body, JoinedBody):
        return history.split_stored(body.around, body.items())
    return history.split(body.read())


class _Joined(NamedTuple):
    around: list[bytes]
    separators: list[bytes]
    lists: list[tuple[int, ...]]
    items: list[Kept]

    def read(self) -> bytes:
        pieces = self.around[:1]
        for separator, numbers, after in zip(self.separators, self.lists, self.around[1:], strict=True):
            run = [separator] * (2 * len(numbers) - 1)
            run[::2] = _fetched(self.items, numbers)
            pieces += [*run, after]
        return b"".join(pieces)


def _fetched(items: list[Kept], numbers: tuple[int, ...]) -> list[bytes]:
    return [item if type(item) is bytes else fetch(item) for item in map(items.__getitem__, numbers)]
