"""JSON values that keep every digit, and the one spelling of each."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

DEPTH_LIMIT = 200
"""Deeper JSON is compared as bytes."""

_SPACE = " \t\n\r"


@dataclass(frozen=True, slots=True)
class Verbatim:
    """Goes into the canonical text as it is. Unless it is a number, it is not JSON, so no value can equal it."""

    text: str


class Fraction(Verbatim):
    """A number that is not an integer. A float would round it."""

    __slots__ = ()


def _fraction(text: str) -> Fraction:
    if "e" in text or "E" in text or text.endswith("0"):
        mantissa, _, power = text.lower().partition("e")
        sign, (whole, _, part) = "-" * mantissa.startswith("-"), mantissa.lstrip("-").partition(".")
        digits = (whole + part).strip("0")
        point = int(power or 0) + len(whole) - (len(whole + part) - len((whole + part).lstrip("0")))
        if not digits:
            text = f"{sign}0.0"
        elif abs(point) > 400:
            text = f"{sign}0.{digits}e{point}"
        elif point <= 0:
            text = f"{sign}0.{'0' * -point}{digits}"
        else:
            text = f"{sign}{digits[:point].ljust(point, '0')}.{digits[point:] or '0'}"
    return Fraction(text)


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a repeated name, which parsers settle in different ways")
    return members


_DECODER = json.JSONDecoder(parse_float=_fraction, parse_constant=Fraction, object_pairs_hook=_members)


def parse(text: str) -> Any:
    """Raises ValueError if `text` is not JSON, or not JSON that has one meaning."""
    value, end = parse_at(text, len(text) - len(text.lstrip(_SPACE)), 0)
    if text[end:].strip(_SPACE):
        raise ValueError("more follows the value")
    return value


def parse_at(text: str, start: int, depth: int) -> tuple[Any, int]:
    """The value that starts at `start`, inside `depth` others, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise ValueError("too deep") from None
    if text.count("[", start, end) + text.count("{", start, end) > DEPTH_LIMIT - depth:
        level = [value]
        for _ in range(DEPTH_LIMIT - depth):
            level = [
                child
                for parent in level
                if type(parent) in (dict, list)
                for child in (parent.values() if type(parent) is dict else parent)
                if type(child) in (dict, list)
            ]
            if not level:
                return value, end
        raise ValueError("too deep")
    return value, end


def parse_embedded(value: object) -> Any:
    """The object or array that a string holds, as tool arguments are held. None if it holds neither."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse(value)
        except ValueError:
            return None
    return None


def canonical(value: Any) -> bytes:
    import orjson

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
    if isinstance(value, Fraction) and value.text[-1].isdigit() and _fraction(repr(float(value.text))) == value:
        return float(value.text)
    return value.text if isinstance(value, Verbatim) else value
