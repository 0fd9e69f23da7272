"""Parsing JSON, and reading values of unknown shape.

`parse` is for reading what a body says: it accepts what it can and never raises. `parse_exact` is for hashing:
it keeps every digit and rejects what is ambiguous. Both limit depth, so code that walks a result may recurse.
In `dig` and the accessors after it, a value that is missing or of another type reads as empty.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Any

from retape.store.body import Body

type Object = dict[str, Any]

DEPTH_LIMIT = 200
"""Deeper JSON is compared and redacted as text."""
_LENIENT_DEPTH_LIMIT = 100
_SPACE = " \t\n\r"


@dataclass(frozen=True, slots=True)
class Verbatim:
    """Text that is copied into canonical JSON as it is. Apart from numbers it is not JSON, so it equals no value."""

    text: str


class Fraction(Verbatim):
    """A number that is not an integer, kept as text because a float would round it."""

    __slots__ = ()


def exact_fraction(text: str) -> Fraction:
    """Give equal numbers one spelling: `1.50` and `15e-1` both become `1.5`."""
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


def _unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a repeated name, which parsers settle in different ways")
    return members


def _finite(digits: str) -> float | str:
    number = float(digits)
    return number if math.isfinite(number) else digits


_EXACT = json.JSONDecoder(parse_float=exact_fraction, parse_constant=Fraction, object_pairs_hook=_unique_members)
_LENIENT = json.JSONDecoder(parse_constant=str, parse_float=_finite, strict=False)


def containers_at(value: Any, depth: int) -> list[Any]:
    """The objects and arrays that are nested `depth` levels inside `value`."""
    level = [value] if type(value) in (dict, list) else []
    for _ in range(depth):
        members = (outer.values() if type(outer) is dict else outer for outer in level)
        if not (level := [inner for each in members for inner in each if type(inner) in (dict, list)]):
            break
    return level


def parse_exact(text: str) -> Any:
    """Raises ValueError if `text` is not JSON, repeats a name, or is too deep."""
    value, end = parse_exact_at(text, len(text) - len(text.lstrip(_SPACE)), 0)
    if text[end:].strip(_SPACE):
        raise ValueError("more follows the value")
    return value


def parse_exact_at(text: str, start: int, depth: int) -> tuple[Any, int]:
    """Parse the value that starts at `start`, nested in `depth` others. Return it and its end."""
    try:
        value, end = _EXACT.raw_decode(text, start)
    except RecursionError:
        raise ValueError("too deep") from None
    room = DEPTH_LIMIT - depth
    if text.count("[", start, end) + text.count("{", start, end) > room and containers_at(value, room):
        raise ValueError("too deep")
    return value, end


def parse_embedded(value: object) -> Any:
    """The exact object or array inside a string, such as a tool call's arguments, or None."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse_exact(value)
        except ValueError:
            return None
    return None


def parse(data: bytes | str, otherwise: Any = None) -> Any:
    """Return `otherwise` if `data` is not JSON, or is too deep."""
    try:
        text = data if isinstance(data, str) else data.decode("utf-8-sig", "surrogatepass")
        value = _LENIENT.decode(text)
    except (ValueError, RecursionError):
        return otherwise
    may_be_deep = text.count("[") + text.count("{") > _LENIENT_DEPTH_LIMIT
    return otherwise if may_be_deep and any(containers_at(value, _LENIENT_DEPTH_LIMIT - 1)) else value


def parse_body(body: Body) -> Any:
    return None if body.is_large else parse(body.read())


def parse_if_json(value: Any) -> Any:
    """The object or array inside a string, or else `value` unchanged."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        return parse(value, value)
    return value


def dig(value: Any, *steps: str | int) -> Any:
    for step in steps:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            value = value[step] if isinstance(value, list) and -len(value) <= step < len(value) else None
    return value


def obj(value: Any, *steps: str | int) -> Object:
    found = dig(value, *steps)
    return found if isinstance(found, dict) else {}


def array(value: Any, *steps: str | int) -> list[Any]:
    found = dig(value, *steps)
    return found if isinstance(found, list) else []


def objects(value: Any, *steps: str | int) -> list[Object]:
    """The objects in an array. Several APIs take a lone object where an array belongs."""
    found = dig(value, *steps)
    return [found] if isinstance(found, dict) else [item for item in array(found) if isinstance(item, dict)]


def string(value: Any, *steps: str | int) -> str:
    found = dig(value, *steps)
    return found if isinstance(found, str) else ""


def count(value: Any, *steps: str | int) -> int:
    found = dig(value, *steps)
    return int(found) if isinstance(found, int | float) and 0 <= found < 1 << 53 else 0


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(", ", ": "))
