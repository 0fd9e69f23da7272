"""Formatting durations, money, token counts and values for people."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any

from retape.dialects.turn import Usage
from retape.jsontext.values import compact, parse_if_json


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"


def dollars(cost: float | None) -> str:
    if cost is None:
        return ""
    return "<$0.0001" if 0 < cost < 0.00005 else f"${cost:,.4f}" if cost < 1 else f"${cost:,.2f}"


def tokens(usage: Usage | None) -> str:
    return f"{usage.input:,}→{usage.output:,}" if usage else ""


def tokens_in_full(usage: Usage) -> str:
    cached = f" ({usage.cache_read:,} cached)" if usage.cache_read else ""
    reasoning = f" ({usage.reasoning:,} reasoning)" if usage.reasoning else ""
    return f"{usage.input:,} in{cached}, {usage.output:,} out{reasoning}"


def moment(when: float) -> str:
    """Format a time as RFC 3339, in UTC."""
    try:
        return datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (OverflowError, OSError, ValueError):
        return str(when)


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def brief(value: Any, length: int) -> str:
    """A value on one line."""
    text = value if isinstance(value, str) else compact(value)
    return clip(" ".join(text[: length * 8].split()), length)


def spelled(value: Any) -> str:
    """A value in full: text as it is, JSON on as many lines as it needs."""
    value = parse_if_json(value)
    if isinstance(value, str):
        return value
    line = compact(value)
    return line if len(line) <= 80 else json.dumps(value, ensure_ascii=False, indent=2)
