"""What stands for a secret: RetapeSecret and four more characters, which tell secrets apart.

Sixteen letters and digits need no escaping anywhere, and even decode as base64.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

from retape.jsontext.edits import Edit, edited
from retape.redaction.names import is_secret_variable

STEM = b"RetapeSecret"
FILLER = b"x"
"""Follows a placeholder where a binary answer must keep its length."""

# Clients check or switch on how a key begins. The JWT is {"alg":"none"} with an expiry in 2100.
_JWT = b"eyJhbGciOiJub25lIn0.eyJleHAiOjQxMDI0NDQ4MDB9."
_PREFIXES = (
    _JWT,
    b"sk-ant-oat",
    b"sk-ant-",
    b"sk-proj-",
    b"sk-",
    b"sk_live_",
    b"sk_test_",
    b"xoxb-",
    b"xoxp-",
    b"xapp-",
)
_BARE = re.compile(STEM + rb"[0-9A-Z]{4}" + FILLER + b"*")
_VARIABLE = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_STEERS_PROGRAMS = re.compile(
    r"^(LD|DYLD|PYTHON|NODE|GIT|RETAPE|PERL|RUBY|JAVA|BASH|ZSH|NPM|PIP|UV)|^(IFS|PS4)$"
    r"|(PATH|OPTIONS|OPTS|ENV|HOME|PROXY|COMMAND|SHELL|DIR|FILE|CONFIG|CONF|RC|EDITOR|PAGER|BUNDLE|ASKPASS)$"
)


def placeholder(series: str, number: int, secret: bytes) -> bytes:
    digits = "".join("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[number // 36**power % 36] for power in (2, 1, 0))
    is_jwt = secret.startswith(b"eyJ") and secret.count(b".") == 2
    prefix = _JWT if is_jwt else next((prefix for prefix in _PREFIXES if secret.startswith(prefix)), b"")
    return prefix + STEM + (series + digits).encode()


def for_variable(name: str, secret: bytes = b"") -> str:
    """Depends on the name alone, not on which other variables a machine has."""
    return placeholder("V", zlib.crc32(name.encode(errors="replace")), secret).decode()


def placeholder_spans(data: bytes) -> Iterator[tuple[int, int]]:
    place = 0
    for found in _BARE.finditer(data):
        prefix = next((each for each in _PREFIXES if data.endswith(each, place, found.start())), b"")
        yield found.start() - len(prefix), (place := found.end())


def is_placeholder(value: bytes) -> bool:
    return STEM in value and next(placeholder_spans(value), None) == (0, len(value))


def without_credentials(data: bytes) -> bytes:
    """`data` with all placeholders made alike, since the value of a credential does not count."""
    if STEM not in data:
        return data
    return edited(data, (Edit(start, end, STEM + b"0000") for start, end in placeholder_spans(data)))


def is_safe_variable(name: object, value: object) -> bool:
    """A cassette may hand the agent placeholders for its keys. It may not steer what the agent runs."""
    return (
        isinstance(name, str)
        and isinstance(value, str)
        and _VARIABLE.fullmatch(name) is not None
        and is_placeholder(value.encode(errors="replace"))
        and (is_secret_variable(name) or not _STEERS_PROGRAMS.search(name.upper()))
    )
