"""How each setting is read. A reader takes a TOML value or the text of a flag or variable.

It raises ValueError with the words that complete "… must be".
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any

from retape.settings.schema import Isolate, Order

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


def _texts(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(item.strip() for item in value.split(",") if item.strip())
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise ValueError("a list of strings")
    return tuple(value)


def _patterns(value: object) -> tuple[str, ...]:
    patterns = _texts([value] if isinstance(value, str) else value)
    try:
        return tuple(re.compile(pattern).pattern for pattern in patterns)
    except re.error as error:
        raise ValueError(f"a list of regular expressions ({error})") from None


def _switch(value: object) -> bool:
    text = str(value).lower()
    if text not in ("true", "false", "1", "0"):
        raise ValueError("true or false")
    return text in ("true", "1")


def _number(value: object) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError("a number, 0 or more")
    return number


def _ports(value: object) -> tuple[int, ...]:
    items = [str(item) for item in value] if isinstance(value, list | tuple) else _texts(str(value))
    if not all(item.isdecimal() and 0 < int(item) < 65536 for item in items):
        raise ValueError("a list of ports from 1 to 65535")
    return tuple(map(int, items))


def duration(value: object) -> float:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdwy])", str(value))
    if found is None:
        raise ValueError("a duration such as 12h, 30d, 8w or 1y")
    return float(found[1]) * _SECONDS[found[2]]


def _labels(value: object) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {name: str(text) for name, text in value.items()}
    pairs = [item.partition("=") for item in _texts(value)]
    if not all(name and equals for name, equals, _ in pairs):
        raise ValueError("NAME=VALUE, such as prompt=v7")
    return {name: text for name, _, text in pairs}


def _one_of[T: StrEnum](choices: type[T]) -> Callable[[Any], T]:
    def read(value: Any) -> T:
        if value not in list(choices):
            raise ValueError(f"one of: {', '.join(choices)}")
        return choices(value)

    return read


READERS: dict[str, Callable[[Any], Any]] = {
    "isolate": _one_of(Isolate),
    "publish": _ports,
    "upstream_ca": _text,
    "forward_background": _switch,
    "pace": _number,
    "order": _one_of(Order),
    "order_wait": _number,
    "match_headers": _texts,
    "labels": _labels,
    "input_files": _texts,
    "input_variables": _texts,
    "input_stdin": _switch,
    "secret_variables": _texts,
    "plain_variables": _texts,
    "scan_allow": _patterns,
    "sign_key": _text,
    "trust": _texts,
    "recipients": _texts,
    "identity": _texts,
    "keep": duration,
}
