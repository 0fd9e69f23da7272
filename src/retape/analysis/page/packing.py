"""Compact forms of a page's data, which contents.js unpacks."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any

from rapidfuzz.distance import Levenshtein

_PLAIN_BYTES = 500_000
_GZIP = 31


def as_json(value: Any) -> bytes:
    """UTF-8 cannot hold a lone surrogate, and Python's escape for one is JSON's too."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")


def units(text: str) -> int:
    """The length that JavaScript gives this text."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


class Sequences:
    """Lists of numbers, each stored as its difference from an earlier one."""

    def __init__(self) -> None:
        self.stored: list[tuple[int | None, list[int | tuple[int, int]]]] = []
        """The earlier list, and then numbers and ranges of that list."""

    def add(self, numbers: list[int], base: int | None = None, base_numbers: Sequence[int] = ()) -> int:
        if base is not None and numbers == base_numbers:
            return base
        parts: list[int | tuple[int, int]] = []
        for tag, start, end, new_start, new_end in Levenshtein.opcodes(base_numbers, numbers, score_hint=8).as_list():
            parts += [(start, end)] if tag == "equal" else numbers[new_start:new_end]
        self.stored.append((base, parts))
        return len(self.stored) - 1


class PackedList:
    """A list that is compressed as it grows, so that a long one takes little memory."""

    def __init__(self) -> None:
        self._count = self._size = 0
        self._plain: list[object] = []
        self._compressor = zlib.compressobj(4, wbits=_GZIP)
        self._packed = bytearray(self._compressor.compress(b"["))

    def append(self, value: object) -> int:
        """Return its index."""
        data = b"," * bool(self._count) + as_json(value)
        self._packed += self._compressor.compress(data)
        self._count, self._size = self._count + 1, self._size + len(data)
        if self._size < _PLAIN_BYTES:
            self._plain.append(value)
        return self._count - 1

    def to_json(self) -> object:
        """The list itself if it is small, and otherwise its JSON in gzip and base64. Nothing can be added after."""
        if self._size < _PLAIN_BYTES:
            return self._plain
        return base64.b64encode(self._packed + self._compressor.compress(b"]") + self._compressor.flush()).decode()
