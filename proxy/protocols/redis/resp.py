"""Redis's replies as JSON, and back exactly. hiredis would not do: it forgets which type a value had.

A bulk string is a blob. Integers, booleans, arrays and null are JSON's own. Any other type is an object with one
member, which names it: `{"status": "OK"}`, `{"map": {…}}`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from retape.proxy.exchange import MESSAGE_LIMIT
from retape.proxy.protocols import blobs
from retape.proxy.protocols.calls import too_large

_LINES = {b"+": "status", b"-": "error", b",": "double", b"(": "bigNumber"}
_BULKS = {b"!": "bulkError", b"=": "verbatim"}
_AGGREGATES = {b"%": "map", b"~": "set", b">": "push", b"|": "attributes"}
_PREFIXES = {name: prefix for table in (_LINES, _BULKS, _AGGREGATES) for prefix, name in table.items()}
_DEPTH_LIMIT = 40


class ReplyParser:
    """Raises ValueError for what is not RESP."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._open: list[tuple[bytes, int, list[Any]]] = []
        """Each unfinished aggregate's type, length and elements."""
        self._size = 0

    def feed(self, data: bytes) -> Iterator[Any]:
        unread = self._unread
        unread += data
        while (end := unread.find(b"\r\n")) >= 0:
            kind, line, used = bytes(unread[:1]), bytes(unread[1:end]), end + 2
            size = int(line) if kind in b"$!=*%~>|" else 0
            if kind in b"$!=" and size >= 0:
                if self._size + size > MESSAGE_LIMIT:
                    raise too_large("Redis")
                if len(unread) < (used := used + size + 2):
                    return
                line = bytes(unread[end + 2 : used - 2])
            del unread[:used]
            self._size += used
            if kind in b"*%~>|" and size >= 0:
                self._open.append((kind, size * (2 if kind in b"%|" else 1) + (kind == b"|"), []))
                if len(self._open) > _DEPTH_LIMIT:
                    raise ValueError("too deep")
            else:
                value = _scalar(kind, line, size)
                if not self._open:
                    self._size = 0
                    yield value
                    continue
                self._open[-1][2].append(value)
            while self._open and len(self._open[-1][2]) == self._open[-1][1]:
                kind, _, elements = self._open.pop()
                if self._open:
                    self._open[-1][2].append(_aggregate(kind, elements))
                else:
                    self._size = 0
                    yield _aggregate(kind, elements)
        if self._size + len(unread) > MESSAGE_LIMIT:
            raise too_large("Redis")


def _scalar(kind: bytes, content: bytes, size: int) -> Any:
    if kind == b"$":
        return None if size < 0 else blobs.to_json(content)
    if kind == b":" and -(1 << 63) <= (number := int(content)) < 1 << 63:
        return number
    if kind in (b"_", b"#", b"*"):
        return {b"_": None, b"#": content == b"t", b"*": {"nullArray": True}}[kind]
    if name := _LINES.get(kind) or _BULKS.get(kind):
        return {name: blobs.to_json(content)}
    raise ValueError("no such type")


def _aggregate(kind: bytes, elements: list[Any]) -> Any:
    if kind == b"*":
        return elements
    return {_AGGREGATES[kind]: (named(elements) or elements) if kind == b"%" else elements}


def named(flat: list[Any]) -> dict[str, Any] | None:
    """Names and values by turns as an object, in which redaction can tell a value by its name. None if they are not."""
    names = flat[::2]
    if len(flat) % 2 or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        return None
    return dict(zip(names, flat[1::2], strict=True))


def encode(value: Any, version: int) -> bytes:
    if value is None:
        return b"_\r\n" if version == 3 else b"$-1\r\n"
    if isinstance(value, bool):
        return b"#t\r\n" if value else b"#f\r\n"
    if isinstance(value, int):
        return b":%d\r\n" % value
    if isinstance(value, list):
        return _sequence(b"*", len(value), value, version)
    if not isinstance(value, dict) or value.keys() & {"bytes", "msgpack"}:
        return _bulk(b"$", blobs.from_json(value))
    [(name, content)] = value.items()
    if name == "nullArray":
        return b"*-1\r\n"
    prefix = b"*" if name == "fields" else _PREFIXES[name]
    if prefix in _LINES:
        return prefix + blobs.from_json(content).replace(b"\r", b" ").replace(b"\n", b" ") + b"\r\n"
    if prefix in _BULKS:
        return _bulk(prefix, blobs.from_json(content))
    flat = [side for pair in content.items() for side in pair] if isinstance(content, dict) else content
    return _sequence(prefix, len(flat) // 2 if prefix in b"%|" else len(flat), flat, version)


def command(words: list[bytes]) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join([_bulk(b"$", word) for word in words])


def _bulk(prefix: bytes, data: bytes) -> bytes:
    return b"%b%d\r\n%b\r\n" % (prefix, len(data), data)


def _sequence(prefix: bytes, count: int, elements: list[Any], version: int) -> bytes:
    return b"%b%d\r\n" % (prefix, count) + b"".join([encode(element, version) for element in elements])
