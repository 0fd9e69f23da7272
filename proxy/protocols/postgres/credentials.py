"""Gives the values in a statement the names of their columns, where a name suggests a secret.

Redaction goes by names, and neither `$2` nor the second of some `VALUES` has one. What is a secret is its decision.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

_SUGGESTIVE = re.compile(rb"(?i)pass|pwd|secret|token|credential|[^\W_]_?key")
_TOKEN = re.compile(
    rb"""--[^\n]*|/\*.*?(?:\*/|\Z)|([eE]'(?:[^'\\]|\\.|'')*+'|'(?:[^']|'')*+'|"[^"]*+"|\$?\w++|<>|!=|\S)""", re.DOTALL
)
_VALUE = re.compile(rb"\$\d{1,5}|[eE]?'.*'", re.DOTALL)
_HASHES = (b"crypt", b"md5", b"digest", b"sha256")
_REMEMBERED = 20_000


def named_parameters(source: bytes, parameters: Sequence[Any]) -> list[Any]:
    """`parameters`, with `{"password": value}` in place of a value that is meant for such a column."""
    named = list(parameters)
    for name, value in _named(source):
        if value.startswith(b"$") and 0 <= (place := int(value[1:]) - 1) < len(named):
            named[place] = {name: parameters[place]}
    return named


def named_literals(source: bytes) -> list[dict[str, str]]:
    """The strings in the text itself that are meant for such a column, each as it is spelled there."""
    found = ((name, value.partition(b"'")[2][:-1]) for name, value in _named(source))
    return [{name: value.decode(errors="replace")} for name, value in found if value]


def _named(source: bytes) -> tuple[tuple[str, bytes], ...]:
    return _remembered(source) if len(source) < _REMEMBERED else _read(source)


def _read(source: bytes) -> tuple[tuple[str, bytes], ...]:
    if not _SUGGESTIVE.search(source):
        return ()
    tokens = [token for token in _TOKEN.findall(source) if token]
    return tuple(
        (name.strip(b'"').decode(errors="replace"), value)
        for name, value in (*_compared(tokens), *_inserted(tokens))
        if _SUGGESTIVE.search(name) and not _VALUE.fullmatch(name)
    )


_remembered = functools.lru_cache(1024)(_read)


def _compared(tokens: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """`name = value`, `name = crypt(value, …)`, and a role's `PASSWORD value`."""
    for place, token in enumerate(tokens):
        if _VALUE.fullmatch(token):
            before = [b""] * 4 + tokens[max(place - 4, 0) : place]
            if before[-1] == b"(" and before[-2].lower() in _HASHES:
                del before[-2:]
            if before[-1] in (b"=", b"<>", b"!="):
                yield before[-2], token
            elif before[-1].lower() == b"password":
                yield b"password", token


def _inserted(tokens: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """`(names) VALUES (values), …`. Of an expression, the first value counts."""
    columns: list[bytes] = []
    opened = depth = column = 0
    in_values = taken = False
    for place, token in enumerate(tokens):
        if not in_values:
            opened = place if token == b"(" else opened
            if token.lower() == b"values" and tokens[place - 1] == b")":
                columns, in_values = tokens[opened + 1 : place - 1 : 2], True
        elif token in (b"(", b"["):
            if (depth := depth + 1) == 1:
                column, taken = 0, False
        elif depth == 0:
            in_values = token == b","
        elif token in (b")", b"]"):
            depth -= 1
        elif token == b"," and depth == 1:
            column, taken = column + 1, False
        elif not taken and column < len(columns) and _VALUE.fullmatch(token):
            taken = True
            yield columns[column], token
