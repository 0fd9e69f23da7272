"""Splitting a JSON request into the objects in its lists, which is where a chat repeats its history.

An object that has come before is recognised by one comparison of its bytes, and is given as the same `Item`. So the
cassette writer, redaction and matching can each do their work on it once, and keep the result in its `note`.
Nothing here checks that the request is valid JSON. It is valid exactly if its outline and all its items are.
"""

from __future__ import annotations

import re
from collections import deque
from typing import Any, ClassVar, NamedTuple, cast

LONG = 4 << 10
"""A shorter request is not worth splitting."""
DEPTH = 4
"""A list is split if no more than this many objects, and no other list, are around it."""

_MEMBERS = 200
_FOLLOWERS = 6
_REQUESTS = 64
_MEMORY = 24 << 20
_SLACK = 1 << 20
_LARGE, _FRESH = 32 << 10, 4

_STRING = rb'(?:"[^"]*+(?:(?<=[^\\]\\)"[^"]*+)*+(?<!\\)"|"[^"\\]*+(?:\\.[^"\\]*+)*+")'
"""The first form skips from quote to quote, which is quicker. It gives up at a quote after two backslashes."""
_NAME = re.compile(rb'\s*+"([^"\\]*+)"\s*+:\s*+')
_SCALAR = re.compile(_STRING + rb'|[^"{}\[\],\s]++', re.DOTALL)
_TO_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|%b)*+[{}\[\]]' % _STRING, re.DOTALL)
_AFTER_MEMBER = re.compile(rb"\s*+([,}])")
_EMPTY_OBJECT = re.compile(rb"\s*+}")
_LIST_START = re.compile(rb"\[\s*+(?={)")
_LIST_END = re.compile(rb"\s*+]")
_SEPARATOR = re.compile(rb"[ \t\n\r]*+,[ \t\n\r]*+")

type Names = tuple[str, ...]
type Texts = tuple[bytes, list[bytes]]
"""The separator of a list, and its items."""


class Item[Note]:
    """One object in a list. Equal bytes in a list with other names are another item."""

    __slots__ = ("followers", "note", "raw")

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self.note: Note | None = None
        self.followers: list[Item[Note]] = []
        """The items that have come right after this one, the latest first."""


class ItemList[Note](NamedTuple):
    steps: Names
    """The names that lead to the list."""
    separator: bytes
    items: list[Item[Note]]


class Split[Note](NamedTuple):
    around: list[bytes]
    """The text before the first list's items, between each list's and the next's, and after the last's."""
    lists: list[ItemList[Note]]

    @property
    def outline(self) -> bytes:
        """The request with those lists emptied."""
        return b"".join(self.around)


class History[Note]:
    """Remembers the items of recent requests, up to a fixed amount of memory."""

    _latest: ClassVar[tuple[bytes, Split[Any] | None]] = b"", None
    """A request goes from redaction to matching to the writer, each with its own history. The first splits it."""

    def __init__(self) -> None:
        self._items: dict[tuple[Names, bytes], Item[Note]] = {}
        """Under a list's names and no bytes is the item that all its first items follow."""
        self._recent: deque[list[list[Item[Note]]]] = deque(maxlen=_REQUESTS)
        self._dropped: set[int] = set()
        """The hashes of the large items that have been forgotten early."""
        self._room = _SLACK

    def split(self, data: bytes) -> Split[Note] | None:
        """None if the request is short, has no list of objects, or is spelled in some unusual way."""
        if len(data) < LONG or not data.startswith(b"{"):
            return None
        if self._room < 0:
            self._forget()
        latest, split = History._latest
        if latest is not data:
            History._latest = data, (split := self._split(data))
        elif split is not None:
            texts = [(each.separator, [item.raw for item in each.items]) for each in split.lists]
            return self._adopted(split.around, [each.steps for each in split.lists], texts)
        if split is not None:
            self._recent.appendleft([each.items for each in split.lists])
        return split

    def split_stored(self, around: list[bytes], lists: list[Texts]) -> Split[Note] | None:
        """For a request that a cassette has in pieces. Its items need not be objects."""
        if self._room < 0:
            self._forget()
        return self._adopted(around, names, lists) if (names := list_names(around)) else None

    def _adopted(self, around: list[bytes], names: list[Names], lists: list[Texts]) -> Split[Note]:
        """With this history's items for these texts."""
        adopted = []
        for steps, (separator, texts) in zip(names, lists, strict=True):
            items = [self._items.get((steps, text)) for text in texts]
            for index in [index for index, item in enumerate(items) if item is None]:
                last, item = items[index - 1] if index else self._item(steps, b""), self._item(steps, texts[index])
                assert last is not None
                last.followers, items[index] = [item, *last.followers[: _FOLLOWERS - 1]], item
            adopted.append(ItemList(steps, separator, cast("list[Item[Note]]", items)))
        self._recent.appendleft([each.items for each in adopted])
        return Split(around, adopted)

    def _split(self, data: bytes) -> Split[Note] | None:
        try:
            found = self._lists(data)
        except ValueError:
            return None
        lists = [each for _, _, each in found]
        if not lists or len({each.steps for each in lists}) < len(lists):
            return None
        edges = [0, *(edge for start, end, _ in found for edge in (start, end)), len(data)]
        return Split([data[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)], lists)

    def _lists(self, data: bytes) -> list[tuple[int, int, ItemList[Note]]]:
        """Each list of objects, with the start of its first and the end of its last."""
        found, at = [], 1
        names: list[str] = []
        for _ in range(_MEMBERS):
            name = _match(_NAME, data, at)
            at, steps = name.end(), (*names, name[1].decode())
            if data.startswith(b"{", at) and len(steps) < DEPTH and not _EMPTY_OBJECT.match(data, at + 1):
                names, at = [*steps], at + 1
                continue
            if (start := _LIST_START.match(data, at)) and (listed := self._list(data, start.end(), steps)):
                found.append((start.end(), *listed))
                at = _match(_LIST_END, data, listed[0]).end()
            else:
                at = _end_of_value(data, at)
            while (sign := _match(_AFTER_MEMBER, data, at))[1] == b"}":
                if not names:
                    return found
                at, names = sign.end(), names[:-1]
            at = sign.end()
        raise ValueError("too many members")

    def _list(self, data: bytes, start: int, steps: Names) -> tuple[int, ItemList[Note]] | None:
        """None if it holds anything but objects, or holds so many small ones that it is no chat."""
        last, at, separator = self._item(steps, b""), start, b""
        items: list[Item[Note]] = []
        startswith = data.startswith
        while True:
            for item in last.followers:
                if startswith(item.raw, at):
                    break
            else:
                if not startswith(b"{", at) or len(items) > 500 + (at - start) // 100:
                    return None
                item = self._item(steps, data[at : _end_of_value(data, at)])
                last.followers = [item, *last.followers[: _FOLLOWERS - 1]]
            items.append(last := item)
            at += len(item.raw)
            if not separator:
                separator = found[0] if (found := _SEPARATOR.match(data, at)) else b","
            if not startswith(separator, at):
                return (at, ItemList(steps, separator, items)) if _LIST_END.match(data, at) else None
            at += len(separator)

    def _item(self, steps: Names, raw: bytes) -> Item[Note]:
        if (item := self._items.get((steps, raw))) is None:
            item = self._items[steps, raw] = Item(raw)
            self._room -= _weight(item)
        return item

    def _forget(self) -> None:
        """Keep only the items of as many of the latest requests as fit.

        A large item that the last few lack goes at once, since most likely it has grown into another, as a history in
        one string does. If it comes back, it belongs to a conversation that interleaves, and stays.
        """
        kept: set[Item[Note]] = set()
        recent: list[list[list[Item[Note]]]] = []
        dropped, size = set[Item[Note]](), 0
        for age, lists in enumerate(self._recent):
            new = set[Item[Note]]().union(*lists) - kept
            if age >= _FRESH:
                dropped |= {item for item in new if len(item.raw) >= _LARGE and hash(item.raw) not in self._dropped}
                new -= dropped
            if age and size + sum(map(_weight, new)) > _MEMORY:
                break
            kept |= new
            size += sum(map(_weight, new))
            recent.append([[*new]])
        self._recent = deque(recent, _REQUESTS)
        self._dropped |= {hash(item.raw) for item in dropped}
        for item in self._items.values():
            item.followers = [each for each in item.followers if each in kept] if item in kept or not item.raw else []
        self._items = {key: item for key, item in self._items.items() if item in kept or item.followers}
        self._room = max(_SLACK, size // 8)


def list_names(around: list[bytes]) -> list[Names] | None:
    """The names that lead to each list of a `Split` with these texts around them. None if no `Split` has those."""
    outline = History[None]()._split(b"{}".join(around)) if around[0].startswith(b"{") else None
    return [each.steps for each in outline.lists] if outline and outline.around == around else None


def _weight[Note](item: Item[Note]) -> int:
    return len(item.raw) + 300


def _match(pattern: re.Pattern[bytes], data: bytes, at: int) -> re.Match[bytes]:
    if (found := pattern.match(data, at)) is None:
        raise ValueError("not plain JSON")
    return found


def _end_of_value(data: bytes, at: int) -> int:
    if not data.startswith((b"{", b"["), at):
        return _match(_SCALAR, data, at).end()
    depth, at = 1, at + 1
    while depth:
        at = _match(_TO_BRACKET, data, at).end()
        depth += 1 if data[at - 1] in b"{[" else -1
    return at
