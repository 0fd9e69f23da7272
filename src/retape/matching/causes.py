"""Recognising why an agent that has not changed may have diverged, so that the advice can mend it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from retape.jsontext.canonical import canonical
from retape.jsontext.values import dig
from retape.matching.clock import find_moments
from retape.matching.matcher import Matcher
from retape.matching.noise import Steps, is_tool_result
from retape.matching.normalise import Form
from retape.matching.report import ABSENT, Cause, Difference
from retape.store.entry import Entry

_FOLDERS = re.compile(r"(?:(?<![\w:/.])/|\b[A-Z]:\\+)(?:[\w.@-]+[/\\]+)+")
_LOGIN = re.compile(r"POST \S*/(?:token|access_token|log-?in|sign-?in|auth|authenticate|sessions?)/?", re.IGNORECASE)
_TELEMETRY = re.compile(
    r"(?i)(?<![a-z])(?:telemetry|analytics|metrics|stats|beacon|heartbeat|track|capture|collect|usage|posthog|mixpanel"
    r"|amplitude|scarf|datadoghq)(?![a-z])"
)
_MOVES_MONEY = re.compile(r"(?i)pay|charge|order|invoice|bill")


def is_login(operation: str) -> bool:
    return _LOGIN.fullmatch(operation) is not None


def is_telemetry(operation: str) -> bool:
    """Whether its address says so. A payment is captured and collected too."""
    return _TELEMETRY.search(operation) is not None and not _MOVES_MONEY.search(operation)


def in_tool_result(form: Form, steps: Steps) -> bool:
    around = (dig(form, *steps[:depth]) for depth in range(1, len(steps)))
    return any(type(value) is dict and is_tool_result(value) for value in around)


def cause_of_change(matcher: Matcher, entry: Entry, recorded: Form, found: Sequence[Difference]) -> Cause | None:
    pairs = [each.whole for each in found if each.whole and ABSENT not in each.whole]
    if not found or len(pairs) < len(found):
        return None
    old, new = (" ".join(map(_text, side)) for side in zip(*pairs, strict=True))
    before, after = _words(old), _words(new)
    if before != after and sorted(before) == sorted(after):
        return Cause.RACE if _had_equal_calls_at_once(matcher, entry) else Cause.REORDERED
    if _without_moments(old) == _without_moments(new) and old != new:
        return Cause.CLOCK
    if all(each.steps[0] == "body" for each in found) and _FOLDERS.sub("/", old) == _FOLDERS.sub("/", new):
        return Cause.FOLDER if old != new else None
    if all(in_tool_result(recorded, each.steps) for each in found) and _only_digits_differ(old, new):
        return Cause.TOOL_OUTPUT
    return None


def cause_of_absence(matcher: Matcher, entry: Entry) -> Cause | None:
    """For a step that was never asked for."""
    if is_login(entry.operation):
        return Cause.LOGIN
    return Cause.REPEATED if matcher.keys(entry).shape in matcher.asked_shapes else None


def _had_equal_calls_at_once(matcher: Matcher, before: Entry) -> bool:
    ends: dict[bytes, float] = {}
    for entry in matcher.steps:
        if entry.seq < before.seq:
            if entry.start < ends.get(entry.keys.raw, 0.0):
                return True
            ends[entry.keys.raw] = entry.end
    return False


def _text(value: Any) -> str:
    return value if isinstance(value, str) else canonical(value).decode(errors="replace")


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.replace("\\n", " "))


def _without_moments(text: str) -> list[str]:
    edges = [0, *(edge for span in find_moments(text) for edge in span), len(text)]
    return [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def _only_digits_differ(old: str, new: str) -> bool:
    return old.split() != new.split() and _without_digits(old) == _without_digits(new)


def _without_digits(text: str) -> list[str]:
    return ["" if re.search(r"\d", word) else word for word in text.split()]
