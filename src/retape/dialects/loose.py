"""JSON of unknown shape. A value that is missing, or of another type, reads as empty."""

import json
import math
from typing import Any

from retape.store.body import Body

type Object = dict[str, Any]

MAX_DEPTH = 100
"""A deeper document counts as text, so that whatever walks a parsed one may recurse."""


def _finite(digits: str) -> float | str:
    number = float(digits)
    return number if math.isfinite(number) else digits


_DECODER = json.JSONDecoder(parse_constant=str, parse_float=_finite, strict=False)


def parse(data: bytes | str, otherwise: Any = None) -> Any:
    try:
        text = data if isinstance(data, str) else data.decode("utf-8-sig", "surrogatepass")
        value = _DECODER.decode(text)
    except (ValueError, RecursionError):
        return otherwise
    return otherwise if text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(value) else value


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
        if not level:
            return False
    return True


def parse_body(body: Body) -> Any:
    return None if body.is_large else parse(body.read())


def parse_if_json(value: Any) -> Any:
    """The object or array that a string spells, or else the value as it is."""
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
