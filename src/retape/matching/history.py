"""Parsing the requests of a chat. Each repeats the messages of the last, and those are parsed only once."""

from __future__ import annotations

import re
from collections import deque
from typing import Any, NamedTuple

from retape.matching.canonical import canonical, parse, parse_at

_LONG = 16 << 10
_CHATS = 8
_MEMORY = 32 << 20
_NAME = re.compile(r'[ \t\n\r]*"(\w+)"[ \t\n\r]*:[ \t\n\r]*')
_SIGN = re.compile(r"[ \t\n\r]*([,\]}])[ \t\n\r]*")


class _Stretch(NamedTuple):
    spelled: str
    """From a list's opening bracket to the end of its last object."""
    items: list[Any]


class History:
    """Values that come from here are shared between requests, so nothing may change them."""

    def __init__(self) -> None:
        self._stretches: deque[_Stretch] = deque()
        self._texts: dict[int, bytes] = {}
        """The canonical text of items that a stretch keeps alive, by identity."""

    def parse(self, text: str) -> Any:
        """The same as `canonical.parse`."""
        if len(text) >= _LONG and text.startswith("{"):
            try:
                return self._object(text)
            except ValueError:
                pass  # unusual, or wrong: the plain parser decides
        return parse(text)

    def canonical(self, item: Any) -> bytes:
        return self._texts.get(id(item)) or canonical(item)

    def _object(self, text: str) -> dict[str, Any]:
        members: dict[str, Any] = {}
        sign, at = ",", 1
        while sign == "," and (name := _NAME.match(text, at)) and name[1] not in members:
            at = name.end()
            members[name[1]], at = self._list(text, at) if text.startswith("[{", at) else parse_at(text, at, 1)
            sign, at = _sign(text, at)
        if sign != "}" or at < len(text):
            raise ValueError("not a plain object")
        return members

    def _list(self, text: str, start: int) -> tuple[list[Any], int]:
        known = next((each for each in self._stretches if text.startswith(each.spelled, start)), None)
        items, end = ([*known.items], start + len(known.spelled)) if known else ([], start)
        sign, at = _sign(text, end) if known else (",", start + 1)
        while sign == ",":
            item, end = parse_at(text, at, 2)
            items.append(item)
            sign, at = _sign(text, end)
        if sign != "]":
            raise ValueError("not a list")
        # A number at the end might go on in the next request. An object cannot.
        if end - start >= _LONG and type(items[-1]) is dict:
            self._remember(_Stretch(text[start:end], items), known)
        return items, at

    def _remember(self, stretch: _Stretch, extends: _Stretch | None) -> None:
        stretches = self._stretches = deque(each for each in self._stretches if each is not extends)
        new = stretch.items[len(extends.items) if extends else 0 :]
        self._texts |= {id(item): canonical(item) for item in new if type(item) is dict}
        stretches.appendleft(stretch)
        while len(stretches) > _CHATS or sum(len(each.spelled) for each in stretches) > _MEMORY:
            for item in stretches.pop().items:
                self._texts.pop(id(item), None)


def _sign(text: str, at: int) -> tuple[str, int]:
    found = _SIGN.match(text, at)
    return (found[1], found.end()) if found else ("", at)
