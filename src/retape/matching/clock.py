"""Finding the spellings of a moment in text, and telling whether one was "now"."""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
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


class Now(NamedTuple):
    """From the start of a run to one of its requests, in seconds since the epoch."""

    first: float
    last: float
    utc_offset: int


class _Moment(NamedTuple):
    readings: list[float]
    """As if in UTC. Two where day and month could be either way round; none for a time with no date."""
    time_of_day: int
    precision: int
    offset: int | None


@functools.cache
def _spellings() -> re.Pattern[str]:
    return re.compile(rf"(?<!\d)(?:{'|'.join(_SPELLINGS)})(?!\d)", re.ASCII)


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
    """Whether `recorded` was the present in its run, and `received` is the present in this one."""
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


def _fits_today(part: str, run: Now) -> bool:
    """Whether part of a date, such as a weekday, is today in some time zone."""
    words = {word[:3].lower() for word in re.findall(r"[A-Z][a-z]+", part)} | set(map(int, re.findall(r"\d+", part)))
    days = (time.gmtime(moment) for moment in (run.first + _ZONES[0], run.first, run.last, run.last + _ZONES[-1]))
    return any(words <= {_WEEKDAYS[day.tm_wday], _MONTHS[day.tm_mon - 1], day.tm_mday, day.tm_year} for day in days)


def _zones(moment: _Moment, run: Now, announced: bool) -> range | tuple[int, ...]:
    if moment.offset is not None:
        return (moment.offset,)
    # Any round time near today is the present in some zone, so only a clock's ragged seconds earn that.
    ragged = bool(moment.readings) and moment.time_of_day % 60 != 0
    return _ZONES if announced or ragged else (0, run.utc_offset)


def _is_now(moment: _Moment, run: Now, zone: int) -> bool:
    first, last = run.first - _BEFORE + zone, run.last + _AFTER + zone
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
    return _Moment(readings, seconds, 1 if clock[3] else 60, _offset(clock[5] or ""))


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
        with contextlib.suppress(ValueError):
            midnights.append(datetime(year, month, day, tzinfo=UTC).timestamp())
    return midnights or [0.0]


def _offset(zone: str) -> int | None:
    if shift := re.search(r"([+-])(\d\d):?(\d\d)?", zone):
        return int(f"{shift[1]}1") * (int(shift[2]) * 3600 + int(shift[3] or 0) * 60)
    return 0 if zone.strip() in ("Z", "UTC", "GMT") else None
