"""Walking JSON bytes: the path and byte range of each value, so that one can be edited and the rest left as it is.

The walk is lenient: a document that was cut short, or has stray text in it, still yields what it has.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from retape.jsontext.escapes import Unescaped, to_text
from retape.jsontext.paths import Step, Steps
from retape.jsontext.values import DEPTH_LIMIT

_TOKEN = re.compile(
    rb'"([^"]*+(?:(?<=[^\\]\\)"[^"]*+)*+(?<!\\)|[^"\\]*+(?:\\.[^"\\]*+)*+)("\s*+:|"|\\?\Z)'
    rb'|[{}\[\],]|[^"{}\[\],\s]++(?:[^\S\n]++[^"{}\[\],\s]++)*+',
    re.DOTALL,
)
"""A string's first form skips from quote to quote, which is quicker. It gives up at a quote after two backslashes."""
_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*+(?:\{\s*+["}]|\[\s*+(?:[\[{"\]]|-?[\d.]++\s*+[,\]]))')


class Type(Enum):
    NAME = "name"
    STRING = "string"
    BARE = "number, literal or stray text"
    CONTAINER = "object or array, given after what it holds"
    REST = "what follows the document, or is too deep to follow"


class Token(NamedTuple):
    type: Type
    steps: Steps
    start: int
    """For a name or a string, inside the quotes."""
    end: int
    lead: int
    """Where the member starts, including its name."""

    @property
    def span(self) -> tuple[int, int]:
        """The range of the value's JSON text, with a string's quotes."""
        quote = self.type is Type.STRING
        return self.start - quote, self.end + quote


def is_document(data: bytes, start: int = 0) -> bool:
    return _OPENING.match(data, start) is not None


def tokens(data: bytes, offset: int = 0) -> Iterator[Token]:
    steps: list[Step] = []
    opened: list[tuple[int, int]] = []
    named_at: int | None = None
    for found in _TOKEN.finditer(data, offset):
        start, end = found.span()
        first = data[start]
        if first == 44:  # ,
            if steps and isinstance(steps[-1], int):
                steps[-1] += 1
            continue
        if found[2] and found[2].endswith(b":") and steps and isinstance(steps[-1], str):
            steps[-1], named_at = to_text(Unescaped(found[1]).text if b"\\" in found[1] else found[1]), start
            yield Token(Type.NAME, (), *found.span(1), start)
            continue
        lead, named_at = start if named_at is None else named_at, None
        if first == 34:  # "
            yield Token(Type.STRING, tuple(steps), *found.span(1), lead)
        elif first in b"{[":
            if len(steps) == DEPTH_LIMIT:
                yield Token(Type.REST, (), start, len(data), start)
                return
            opened.append((start, lead))
            steps.append("" if first == 123 else 0)
        elif first not in b"}]":
            yield Token(Type.BARE, tuple(steps), start, end, lead)
        elif opened:
            steps.pop()
            start, lead = opened.pop()
            yield Token(Type.CONTAINER, tuple(steps), start, end, lead)
            if not opened and not is_document(data, end):
                yield Token(Type.REST, (), end, len(data), end)
                return


def is_whole(document: bytes) -> bool:
    return document.rstrip().endswith((b"}", b"]")) and any(
        token.type is Type.CONTAINER and not token.steps for token in tokens(document)
    )
