"""Canonical JSON, the form in which requests are hashed."""

from __future__ import annotations

import json
from typing import Any

from retape.jsontext.values import Fraction, Verbatim, exact_fraction


def canonical(value: Any) -> bytes:
    """Serialise a value from `parse_exact` with sorted names and no white space."""
    import orjson  # a replay whose requests match byte for byte never loads it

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
    if isinstance(value, Fraction) and value.text[-1].isdigit() and exact_fraction(repr(float(value.text))) == value:
        return float(value.text)
    return value.text if isinstance(value, Verbatim) else value
