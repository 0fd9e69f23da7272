"""Storing each message of a chat once. From format 2, a request may name the items of its lists by number."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from retape.store.body import WHOLE_LIMIT, Body, Kept, Spool, fetch
from retape.store.history import LONG, History, Item
from retape.store.records import SEGMENT, Record, typed

_LARGEST = 8 << 20
"""A request with a larger item is stored as it is, so that no record passes its limit."""
_PER_RECORD = 4096
_BUDGET = 32 << 20

type Pieces = list[bytes | tuple[bytes, bytes]]
"""Text, or a separator and the packed numbers of the items that it joins."""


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
    """The items of an open cassette."""

    def __init__(self) -> None:
        self._spool = Spool(_BUDGET)
        self._items: list[Kept] = []
        self._sizes: list[int] = []

    def add(self, record: Record) -> None:
        for item in typed(record["items"], list):
            self._items.append(self._spool.keep(typed(item, bytes)))
            self._sizes.append(len(item))

    def body(self, pieces: Any, size: int) -> Body:
        """The body is put together only when it is read. `size` is what its event says that it comes to."""
        runs: list[tuple[bytes, list[Kept]]] = []
        left = size
        for piece in typed(pieces, list):
            if type(piece) is bytes:
                runs.append((b"", [piece]))
                left -= len(piece)
                continue
            separator, packed = (typed(each, bytes) for each in piece)
            numbers = struct.unpack_from(f"<{len(packed) // 4}I", packed)
            runs.append((separator, [self._items[number] for number in numbers]))
            left -= sum([self._sizes[number] for number in numbers]) + len(separator) * max(len(numbers) - 1, 0)
        if left or size > WHOLE_LIMIT:
            raise ValueError("its pieces do not come to its size")
        body = Body()
        body.refer(_Joined(runs), size, 0.0)
        return body


class _Joined:
    def __init__(self, runs: list[tuple[bytes, list[Kept]]]) -> None:
        self._runs = runs

    def read(self) -> bytes:
        pieces: list[bytes] = []
        for separator, items in self._runs:
            run = [separator] * (2 * len(items) - 1)
            run[::2] = [item if type(item) is bytes else fetch(item) for item in items]
            pieces += run
        return b"".join(pieces)
