"""Finding the spellings of a moment in text, and telling whether one was "now"."""

from __future__ import annotations

import functools
import itertools
import math
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember|t)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_ZONE = r"(?:Z| ?(?:UTC|GMT)?[+-]\d\d:?\d\d(?: \([A-Z][\w ]+ Time\))?| (?:UTC|GMT|[A-Z]{1,2}[SDE]T|[+-]\d\d)\b)"
_TIME = rf"\d\d?:\d\d(?::\d\d(?:\.\d+|,\d{{3}})?)?(?:[ \u202f]?[AaPp][Mm]\b)?{_ZONE}?"
_DATE = (
    rf"20\d\d[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]20\d\d|{_MONTH} +{_DAY},? 20\d\d"
    rf"|{_DAY}[ -](?:of )?{_MONTH},?[ -]20\d\d"
)
EPOCH = re.compile(r"(?:1[5-9]|2[01])\d{8}(?:\d{3}){0,3}(?:\.\d+)?")
"""Seconds, or their thousandths, millionths or billionths."""
_STAMP = re.compile(r"(20\d\d)-?(\d\d)-?(\d\d)[T_-]?(\d\d)-?(\d\d)-?(\d\d)(Z?)")
"""As in file names."""
_PART_OF_DATE = rf"(?:{_WEEKDAY},? )?(?:{_MONTH} (?:20\d\d|{_DAY})|{_DAY} (?:of )?{_MONTH})|{_WEEKDAY}|{_MONTH}|20\d\d"
"""These are found only after words that call them the present."""
_SPELLINGS = (
    _STAMP.pattern,
    rf"(?:{_WEEKDAY},? )?(?:{_MONTH} +\d\d? {_TIME} 20\d\d"
    rf"|(?:{_DATE})(?:,? \(?{_WEEKDAY}\)?)?(?:(?:T|,? (?:at )?){_TIME})?)",
    r"datetime\(20\d\d(?:, \d\d?){4}(?:, \d+){0,2}",
    rf"(?<![A-Za-z.]){EPOCH.pattern}(?![A-Za-z])",
    rf"(?<!:){_TIME}(?!:\d)",
)
# Every spelling holds one of these. Each starts with a literal, which the regex engine skips ahead to.
_HINTS = (r"20\d\d", r"1[5-9]\d{8}", r"2[01]\d{8}", r":(?<=\d:)\d\d")
_ANNOUNCERS = ("oday", "urrent")
_TEXT_HINTS = [re.compile(hint, re.ASCII) for hint in _HINTS]
_ANY_HINT = re.compile("|".join(_HINTS), re.ASCII)
_BYTE_HINTS = [re.compile(hint.encode()) for hint in _HINTS]
_REACH = 100

_BEFORE, _AFTER = 60, 10
"""Seconds around a run that still count as now: agents read the clock as they start, and clocks differ."""

_ZONES = range(-12 * 3600, 14 * 3600 + 1, 900)
_DAY_SECONDS = 86400

_SLACK = 2
"""The same, for the tight clock."""
_EARLY_READING = 15
"""By how much two readings from before their runs began, as by a module that a test imports, may differ in age."""
_FRESH = 15
"""A deadline is computed within this many seconds of the start of the run, or of the request that holds it."""
_ROUND_SPANS = ((120, 5), (3600, 60), (3 * 3600, 300), (_DAY_SECONDS, 900), (7 * _DAY_SECONDS, 3600), (math.inf, 86400))
"""The spans that programs add to the present: up to each limit, the multiples of a unit."""


class Now(NamedTuple):
    """From the start of a run to one of its requests, in seconds since the epoch."""

    first: float
    last: float
    utc_offset: int


class _Moment(NamedTuple):
    readings: list[float]
    """As if in UTC. Two where day and month could be either way round; none for a time with no date.

    One that is no date is NaN.
    """
    time_of_day: int
    precision: int
    offset: int | None
    zone: str = ""


@functools.cache
def _spellings() -> re.Pattern[str]:
    """It first looks for a digit or the first letter of a month, a weekday or `datetime`, to fail quickly."""
    return re.compile(rf"(?=[\dADFJMNOSTWd])(?<!\d)(?:{'|'.join(_SPELLINGS)})(?!\d)", re.ASCII)


def may_hold_moment(data: bytes) -> bool:
    return any(hint.search(data) for hint in _BYTE_HINTS) or any(word.encode() in data for word in _ANNOUNCERS)


def find_moments(text: str) -> list[tuple[int, int]]:
    spans = list(_whole_moments(text))
    for word in _ANNOUNCERS:
        if word in text:
            parts = [
                found.span(1) for found in re.finditer(rf"{word}[\w' ]{{0,16}}?[\W_]{{1,4}}({_PART_OF_DATE})\b", text)
            ]
            spans += [(a, b) for a, b in parts if not any(start < b and a < end for start, end in spans)]
    return sorted(spans)


def _whole_moments(text: str) -> Iterator[tuple[int, int]]:
    if len(text) < _REACH and not _ANY_HINT.search(text):
        return
    end = 0
    for place in sorted([found.start() for hint in _TEXT_HINTS for found in hint.finditer(text)]):
        if place >= end:
            for found in _spellings().finditer(text, max(end, place - _REACH), place + _REACH):
                if found.start() <= place < found.end():
                    end = found.end()
                    yield found.span()
                if found.end() > place:
                    break


def announces_now(before: str) -> bool:
    """Whether the words before a moment say that it is the present, as "Today is" does."""
    return re.search(r"(?i)\b(?:today|now|current(?:ly)?)\b[\w' ]{0,20}[\W_]*$", before[-40:]) is not None


def both_now(recorded: str, then: Now, received: str, now: Now, *, announced: bool) -> bool:
    """Whether `recorded` was the present in its run, and `received` is the present in this one.

    This is the loose clock of format 1, which accepts any unit and nearly any zone.
    """
    if any(parts := [re.fullmatch(_PART_OF_DATE, text) for text in (recorded, received)]):
        return announced and all(parts) and _fits_today(recorded, then) and _fits_today(received, now)
    old, new = _read(recorded), _read(received)
    if old.precision != new.precision or bool(old.readings) != bool(new.readings):
        return False
    if old.precision == _DAY_SECONDS and not announced:
        # It is always tomorrow somewhere, so a bare date must be today by the same zone in both runs.
        zones = ((0, 0), (then.utc_offset, now.utc_offset))
        return any(_is_now(old, then, first) and _is_now(new, now, second) for first, second in zones)
    return all(
        any(_is_now(moment, run, zone) for zone in _zones(moment, run, announced))
        for moment, run in ((old, then), (new, now))
    )


def equally_far(recorded: str, then: Now, received: str, now: Now, *, announced: bool) -> bool:
    """Whether two moments have one spelling, and each lies as far from the present of its run. The tight clock."""
    zones = [(0, 0), (then.utc_offset, now.utc_offset)]
    if _spelling(recorded) != _spelling(received):
        return False
    if re.fullmatch(_PART_OF_DATE, recorded):
        return announced and any(_fits_today(recorded, then, a) and _fits_today(received, now, b) for a, b in zones)
    old, new = _read(recorded), _read(received)
    # A zone that the agent names itself is the same in both runs, but for summer time.
    if old.offset and new.offset and abs(old.offset - new.offset) in (0, 3600):
        zones = [(old.offset, new.offset)]
    if old.zone != new.zone and old.offset == new.offset and (old.offset is not None or zones[1][0] == zones[1][1]):
        return False
    if old.precision == _DAY_SECONDS:
        # Tomorrow in both runs cannot be told from a fixed date that is off by the days between them.
        return any(_is_now(old, then, a, _SLACK, _SLACK) and _is_now(new, now, b, _SLACK, _SLACK) for a, b in zones)
    return any(
        _as_far(reading - a, then, other - b, now, old.precision)
        for a, b in zones
        if old.offset in (None, a) and new.offset in (None, b)
        for reading, other in _readings(old, then.first + a, new, now.first + b)
    )


def _spelling(text: str) -> str:
    """What stays the same when one piece of code spells another moment."""
    if EPOCH.fullmatch(text):
        return re.sub(r"\d", "0", re.sub(r"\.\d+", ".", text))
    if text.startswith("datetime"):
        return "datetime"
    text = re.sub(rf"({_TIME.removesuffix(f'{_ZONE}?')}){_ZONE}", r"\1 zone", text)
    for pattern, mark in ((_WEEKDAY, "w"), (_MONTH, "m"), (r"\d+(?:st|nd|rd|th)?", "0"), ("[AP]M", "AM"), ("pm", "am")):
        text = re.sub(pattern, mark, text)
    return " ".join(text.split())


def _readings(old: _Moment, then: float, new: _Moment, now: float) -> Iterator[tuple[float, float]]:
    if old.readings:
        return (pair for pair in zip(old.readings, new.readings, strict=False) if not math.isnan(sum(pair)))
    old_days, new_days = (
        [(local // _DAY_SECONDS + day) * _DAY_SECONDS + moment.time_of_day for day in (-1, 0, 1)]
        for moment, local in ((old, then), (new, now))
    )
    return itertools.product(old_days, new_days)


def _as_far(old: float, then: Now, new: float, now: Now, precision: int) -> bool:
    """`old` and `new` are in seconds since the epoch."""

    def spans(first: Now, second: Now) -> tuple[float, float]:
        """The least and the greatest distance from the present that fit both."""
        least = max(old - first.last, new - second.last) - _SLACK
        return least, min(old - first.first, new - second.first) + precision + _SLACK

    least, most = spans(then, now)
    ages = then.first - old, now.first - new
    if least <= 0 <= most or (0 < min(ages) <= max(ages) <= _BEFORE and abs(ages[0] - ages[1]) <= _EARLY_READING):
        return True
    if old % 300 == 0:  # a time such as 9:30 was chosen, not computed
        return False
    at_start = [run._replace(last=min(run.last, run.first + _FRESH)) for run in (then, now)]
    at_request = [run._replace(first=max(run.first, run.last - _FRESH)) for run in (then, now)]
    return _holds_round_span(*spans(*at_start)) or _holds_round_span(*spans(*at_request))


def _holds_round_span(least: float, most: float) -> bool:
    unit = next(unit for limit, unit in _ROUND_SPANS if min(abs(least), abs(most)) <= limit)
    return math.ceil(least / unit) * unit <= most


def _fits_today(part: str, run: Now, zone: int | None = None) -> bool:
    """Whether part of a date, such as a weekday, is today in `zone`, or else in some zone."""
    words = {word[:3].lower() for word in re.findall(r"[A-Z][a-z]+", part)} | set(map(int, re.findall(r"\d+", part)))
    west, own, east = (_ZONES[0], 0, _ZONES[-1]) if zone is None else (zone - _SLACK, zone, zone)
    days = map(time.gmtime, (run.first + west, run.first + own, run.last + own, run.last + east))
    return any(words <= {_WEEKDAYS[day.tm_wday], _MONTHS[day.tm_mon - 1], day.tm_mday, day.tm_year} for day in days)


def _zones(moment: _Moment, run: Now, announced: bool) -> range | tuple[int, ...]:
    if moment.offset is not None:
        return (moment.offset,)
    # Any round time near today is the present in some zone, so only a clock's ragged seconds earn that.
    ragged = bool(moment.readings) and moment.time_of_day % 60 != 0
    return _ZONES if announced or ragged else (0, run.utc_offset)


def _is_now(moment: _Moment, run: Now, zone: int, before: int = _BEFORE, after: int = _AFTER) -> bool:
    first, last = run.first - before + zone, run.last + after + zone
    midnights = (first // _DAY_SECONDS * _DAY_SECONDS, last // _DAY_SECONDS * _DAY_SECONDS)
    readings = moment.readings or [midnight + moment.time_of_day for midnight in midnights]
    return any(first - moment.precision < reading <= last for reading in readings)


def _read(text: str) -> _Moment:
    if EPOCH.fullmatch(text):
        return _Moment([float(text[:10])], 0, 1, 0)
    if text.startswith("datetime"):
        text = "{}-{}-{} {}:{:0>2}:{:0>2}".format(*re.findall(r"\d+", text), 0)
    text = _STAMP.sub(r"\1-\2-\3 \4:\5:\6\7", text)
    clock = re.search(rf"(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?(?:\s?([AaPp])[Mm])?({_ZONE})?", text)
    if clock is None:
        return _Moment(_midnights(text), 0, _DAY_SECONDS, None)
    hour = int(clock[1]) % 12 + 12 * (clock[4] in "Pp") if clock[4] else int(clock[1])
    seconds = hour * 3600 + int(clock[2]) * 60 + int(clock[3] or 0)
    date = f"{text[: clock.start()]} {text[clock.end() :]}".strip()
    readings = [midnight + seconds for midnight in _midnights(date)] if date else []
    return _Moment(readings, seconds, 1 if clock[3] else 60, _offset(clock[5] or ""), clock[5] or "")


def _midnights(text: str) -> list[float]:
    from datetime import UTC, datetime

    numbers = [int(number) for number in re.findall(r"\d+", text)]
    year, (first, *second) = max(numbers), [number for number in numbers if number != max(numbers)]
    if named := re.search(_MONTH, text):
        dates = [(_MONTHS.index(named[0][:3].lower()) + 1, first)]
    else:
        dates = [(first, second[0])] if numbers[0] == year else [(first, second[0]), (second[0], first)]
    midnights = []
    for month, day in dates:
        try:
            midnights.append(datetime(year, month, day, tzinfo=UTC).timestamp())
        except ValueError:
            midnights.append(math.nan)
    return midnights


def _offset(zone: str) -> int | None:
    if shift := re.search(r"([+-])(\d\d):?(\d\d)?", zone):
        return int(f"{shift[1]}1") * (int(shift[2]) * 3600 + int(shift[3] or 0) * 60)
    return 0 if zone.strip() in ("Z", "UTC", "GMT") else None
