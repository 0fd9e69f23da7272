"""Finding the deltas in a stream's event. Most events differ from an earlier one only in their strings and numbers."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from retape.jsontext.paths import Steps
from retape.jsontext.tokens import Token, Type, tokens

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_VALUES = re.compile(rb'((?:[^"\d]++|%b\s*+:)*+)(?:(%b)|(\d++))|(.+)' % (_STRING, _STRING), re.DOTALL)
"""Cuts up all of a document: names and punctuation, then a string or digits, and so on to the rest."""
_LARGEST = 4096
_REMEMBERED = 256

type Delta = tuple[Steps, int, bytes]
"""Its path, its offset and its spelling, inside the quotes."""


class _Layout(NamedTuple):
    """Values are given by their number in the event."""

    indexes: list[int]
    texts: list[tuple[Steps, int]]


class Layouts:
    def __init__(self, delta_fields: frozenset[str], index_fields: frozenset[str]) -> None:
        self._delta_fields, self._index_fields = delta_fields, index_fields
        self._known: dict[object, _Layout | None] = {}

    def read(self, payload: bytes) -> tuple[tuple[bytes, ...], list[Delta]]:
        """The values that say which text the event adds to, and its deltas."""
        if len(payload) > _LARGEST:
            return self.walk(payload)
        parts = _VALUES.findall(payload)
        between, strings, numbers, rest = zip(*parts, strict=True)
        key = (between, rest[-1], *map(bool, strings))
        try:
            layout = self._known[key]
        except KeyError:
            if len(self._known) == _REMEMBERED:
                self._known.clear()
            layout = self._known[key] = self._learn(payload, parts)
        if layout is None:
            return self.walk(payload)
        place = tuple([numbers[number] or strings[number][1:-1] for number in layout.indexes])
        return place, [
            (
                steps,
                len(b"".join(between[: number + 1] + strings[:number] + numbers[:number])) + 1,
                strings[number][1:-1],
            )
            for steps, number in layout.texts
        ]

    def walk(self, payload: bytes) -> tuple[tuple[bytes, ...], list[Delta]]:
        """As `read`, token by token."""
        indexes, texts = self._tokens(payload)
        place = tuple(payload[token.start : token.end] for token in indexes)
        return place, [(token.steps, token.start, payload[token.start : token.end]) for token in texts]

    def _tokens(self, payload: bytes) -> tuple[list[Token], list[Token]]:
        leaves = [token for token in tokens(payload) if token.steps and token.type is not Type.CONTAINER]
        indexes = [token for token in leaves if token.steps[-1] in self._index_fields or token.steps == ("type",)]
        return indexes, [
            token for token in leaves if token.type is Type.STRING and token.steps[-1] in self._delta_fields
        ]

    def _learn(self, payload: bytes, parts: list[tuple[bytes, ...]]) -> _Layout | None:
        """None if an index or a delta is not one whole value."""
        spans, end = {}, 0
        for number, part in enumerate(parts):
            start, end = end + len(part[0]), end + sum(map(len, part))
            if not part[-1]:
                spans[start, end] = number
        indexes, texts = self._tokens(payload)
        if not all(token.span in spans for token in indexes + texts):
            return None
        return _Layout([spans[token.span] for token in indexes], [(token.steps, spans[token.span]) for token in texts])


layouts = functools.cache(Layouts)
"""What is learnt from one stream serves the next."""
