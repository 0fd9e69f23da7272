"""Whether a tool call that matches no recorded one is a recorded one all the same."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum

from retape.jsontext.canonical import plain
from retape.matching.report import ABSENT, Difference

_PER_ATTEMPT = re.compile(r"idempoten|nonce|dedup|tool_?(?:call|use)_?id", re.IGNORECASE)
_ISO_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_TIME_OF_DAY = r"\d\d:\d\d:\d\d(?:\.\d+)?"
_WORD = re.compile(rf"({_ISO_TIME}|{_TIME_OF_DAY}|\d{{10}}\.\d+|[\w-]+)")
_GENERATED = re.compile(
    rf"{_ISO_TIME}|{_TIME_OF_DAY}|\d{{10}}[\d.]*|(?=.*\d)[\w-]{{16,}}|(?:.*[_-])?(?=.*[a-f])(?=.*\d)[0-9a-f]{{8,}}"
)
_SHORT_ID = re.compile(r"(.*[_-])?([0-9A-Za-z]{5,})")
_NOW = 300.0
"""A time this many seconds from its request is the time of sending."""


class Likeness(IntEnum):
    SAME = 0
    """It differs only in what belongs to one attempt: a call id, an idempotency key, the time of sending."""
    UNSURE = 1
    """It differs only in values that look generated, and that no answer gave the agent."""
    OTHER = 2


@dataclass(frozen=True, slots=True)
class Circumstances:
    recorded_at: float
    asked_at: float
    call_ids: Collection[str]
    """The ids that models gave their tool calls, then and now."""
    answers: str
    """All that models and tools have told the agent in this run."""


def likeness(found: Sequence[Difference], known: Circumstances) -> Likeness:
    """Judge the differences between a recorded request and today's."""
    return max((each for difference in found for each in _judge(difference, known)), default=Likeness.SAME)


def is_same_operation(recorded: str, asked: str) -> bool:
    """Whether two operations differ at most in the ids in their paths."""
    old, new = recorded.split("/"), asked.split("/")
    if len(old) != len(new) or old[0] != new[0]:
        return False
    return all(a == b or (re.search(r"\d", a) and re.search(r"\d", b)) for a, b in zip(old, new, strict=True))


def _judge(difference: Difference, known: Circumstances) -> Iterator[Likeness]:
    if difference.steps and _PER_ATTEMPT.search(str(difference.steps[-1])):
        return
    sides = difference.whole or (difference.expected, difference.received)
    values = [None if side is ABSENT else plain(side) for side in sides]
    if not all(type(value) in (str, int, float) for value in values) or type(values[0]) is not type(values[1]):
        yield Likeness.OTHER
        return
    # Words are at the odd places, and the text between them at the even ones.
    old, new = (_WORD.split(str(value)) for value in values)
    if old[::2] != new[::2]:
        yield Likeness.OTHER
        return
    yield from (_judge_word(was, now, known) for was, now in zip(old[1::2], new[1::2], strict=True) if was != now)


def _judge_word(old: str, new: str, known: Circumstances) -> Likeness:
    if _without_call_id(old, known) == _without_call_id(new, known):
        return Likeness.SAME
    if _is_near(old, known.recorded_at) and _is_near(new, known.asked_at):
        return Likeness.UNSURE if new in known.answers else Likeness.SAME
    generated = (_GENERATED.fullmatch(old) and _GENERATED.fullmatch(new)) or _are_short_random_ids(old, new)
    return Likeness.UNSURE if generated and new not in known.answers else Likeness.OTHER


def _are_short_random_ids(old: str, new: str) -> bool:
    """Two draws of one generator have one prefix and one length, and unlike serial numbers share little else."""
    first, second = _SHORT_ID.fullmatch(old), _SHORT_ID.fullmatch(new)
    if not first or not second or first[1] != second[1] or len(old) != len(new):
        return False
    both, shared = first[2] + second[2], sum(a == b for a, b in zip(first[2], second[2], strict=True))
    return not both.isalpha() and not both.isdecimal() and 2 * shared <= len(first[2])


def _without_call_id(word: str, known: Circumstances) -> str:
    # Some servers number their calls 0, 1, 2, and an amount must not pass for one of those.
    found = [each for each in known.call_ids if each in word and len(each) > 4 and not each.isdecimal()]
    return word.replace(max(found, key=len), "\0") if found else word


def _is_near(word: str, moment: float) -> bool:
    readings: list[float] = []
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if re.fullmatch(r"\d{10,19}(?:\.\d+)?", word):
            readings = [float(word) / scale for scale in (1, 1e3, 1e6, 1e9)]
        elif re.fullmatch(_ISO_TIME, word):
            time = datetime.fromisoformat(word)
            readings = [time.timestamp(), time.replace(tzinfo=time.tzinfo or UTC).timestamp()]
    return any(abs(reading - moment) <= _NOW for reading in readings)
