"""Canonical JSON, the form in which requests are hashed, and a cache of it for the history of a chat."""

from __future__ import annotations

import json
import re
from collections import deque
from typing import Any, NamedTuple

from retape.jsontext.values import Fraction, Verbatim, exact_fraction, parse_exact, parse_exact_at

_LONG = 16 << 10
_CHATS = 8
_MEMORY = 32 << 20
_NAME = re.compile(r'[ \t\n\r]*"(\w+)"[ \t\n\r]*:[ \t\n\r]*')
_SIGN = re.compile(r"[ \t\n\r]*([,\]}])[ \t\n\r]*")


def canonical(value: Any) -> bytes:
    """Serialise a value from `parse_exact` with sorted names and no white space."""
    import orjson  # a replay whose requests match byte for byte never loads it

    options = orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
    try:
        return orjson.dumps(value, lambda verbatim: orjson.Fragment(verbatim.text), options)
    except TypeError:  # an integer past 64 bits, or a lone surrogate
        return _spelled(value).encode("utf-8", "surrogatepass")


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{','.join(f'{_spelled(name)}:{_spelled(value[name])}' for name in sorted(value))}}}"
    if isinstance(value, list):
        return f"[{','.join([_spelled(item) for item in value])}]"
    return value.text if isinstance(value, Verbatim) else json.dumps(value, ensure_ascii=False)


def plain(value: Any) -> Any:
    """`value` for a report: a fraction becomes a float if that loses nothing, and a string if it would."""
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Fraction) and value.text[-1].isdigit() and exact_fraction(repr(float(value.text))) == value:
        return float(value.text)
    return value.text if isinstance(value, Verbatim) else value


class _Prefix(NamedTuple):
    spelled: str
    """From a list's opening bracket to the end of its last object."""
    items: list[Any]


class History:
    """Parses chat requests. Each repeats the messages of the one before, and those are parsed only once.

    The values are shared between requests, so callers must not change them.
    """

    def __init__(self) -> None:
        self._prefixes: deque[_Prefix] = deque()
        self._texts: dict[int, bytes] = {}
        """The canonical text of items that a prefix keeps alive, by identity."""

    def parse(self, text: str) -> Any:
        """The same as `parse_exact`."""
        if len(text) >= _LONG and text.startswith("{"):
            try:
                return self._object(text)
            except ValueError:
                pass  # unusual, or wrong: the plain parser decides
        return parse_exact(text)

    def canonical(self, item: Any) -> bytes:
        return self._texts.get(id(item)) or canonical(item)

    def _object(self, text: str) -> dict[str, Any]:
        members: dict[str, Any] = {}
        sign, at = ",", 1
        while sign == "," and (name := _NAME.match(text, at)) and name[1] not in members:
            at = name.end()
            members[name[1]], at = self._list(text, at) if text.startswith("[{", at) else parse_exact_at(text, at, 1)
            sign, at = _sign(text, at)
        if sign != "}" or at < len(text):
            raise ValueError("not a plain object")
        return members

    def _list(self, text: str, start: int) -> tuple[list[Any], int]:
        known = next((each for each in self._prefixes if text.startswith(each.spelled, start)), None)
        items, end = ([*known.items], start + len(known.spelled)) if known else ([], start)
        sign, at = _sign(text, end) if known else (",", start + 1)
        while sign == ",":
            item, end = parse_exact_at(text, at, 2)
            items.append(item)
            sign, at = _sign(text, end)
        if sign != "]":
            raise ValueError("not a list")
        # A number at the end might go on in the next request. An object cannot.
        if end - start >= _LONG and type(items[-1]) is dict:
            self._remember(_Prefix(text[start:end], items), known)
        return items, at

    def _remember(self, prefix: _Prefix, extends: _Prefix | None) -> None:
        prefixes = self._prefixes = deque(each for each in self._prefixes if each is not extends)
        new = prefix.items[len(extends.items) if extends else 0 :]
        self._texts |= {id(item): canonical(item) for item in new if type(item) is dict}
        prefixes.appendleft(prefix)
        while len(prefixes) > _CHATS or sum(len(each.spelled) for each in prefixes) > _MEMORY:
            for item in prefixes.pop().items:
                self._texts.pop(id(item), None)


def _sign(text: str, at: int) -> tuple[str, int]:
    found = _SIGN.match(text, at)
    return (found[1], found.end()) if found else ("", at)
