"""From one text as it was recorded and as several replays sent it, to patterns for what varies in it.

A span is noise if the replays disagree about it and all its values, the recorded one too, have one shape.
A pattern is that shape as a group, after as much of the text before it as tells it from the spans that count.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from retape.matching.clock import find_moments
from retape.matching.standards import UUID
from retape.matching.unpacking import text_in_base64

_NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_WORD = re.compile(r"[\w+/=.:@~-]+|\s+|.", re.ASCII | re.DOTALL)
_PIECE = re.compile(rf"(?i:{UUID})|\d+(?:\.\d+(?:e-\d+)?|e-\d\d\b)|[A-Za-z0-9]+|\s+|.", re.DOTALL)
_BOUND_FROM = 8
_LONGEST_CONTEXT = 40
_LONGEST_TOKEN = 128


class TextRange(NamedTuple):
    start: int
    end: int
    """In the recorded text."""
    shape: str
    values: list[str]
    """The recorded one, then that of each replay."""


def noisy_spans(recorded: str, replayed: Sequence[str]) -> list[TextRange]:
    words = _words(recorded)
    counterparts = [_counterparts(words, _words(text)) for text in replayed]
    spans: list[TextRange] = []
    start = 0
    for index, word in enumerate(words):
        values = [word, *(each[index] for each in counterparts if index in each)]
        if len(set(values[1:])) > 1:
            spans += _spans_in_word(start, values)
        start += len(word)
    return spans


def pattern_for(span: TextRange, recorded: str, spans: Sequence[TextRange]) -> str | None:
    """A regular expression for `span`. None if each would also cover text that counts."""
    noisy = {(each.start, each.end) for each in spans}
    pattern = f"({span.shape}){'$' if span.end == len(recorded) else ''}"
    if unit := re.match(r" ?[a-z]{1,2}\b", recorded[span.end :]) if span.shape in (_NUMBER, r"\d+") else None:
        pattern += unit[0]
    if re.match(r"\W", recorded[span.end + (len(unit[0]) if unit else 0) :]):
        pattern += r"(?!\w)"
    worded = False
    for piece in _context(span, recorded, spans):
        pattern = piece + pattern
        worded |= piece == "^" or piece.isalpha()
        for whole in ([rf"\b{pattern}"] * piece.isalpha() + [pattern]) * worded:
            found = {match.span(1) for match in re.finditer(whole, recorded)}
            if (span.start, span.end) in found and found <= noisy:
                return whole
    return None


def without_ids(path: str) -> str:
    """A glob for a URL path, which covers it with other ids in it."""
    id_ = re.compile(rf".*(?:(?i:{UUID})|(?=[A-Za-z]*\d)[A-Za-z0-9]{{12}}).*")
    return "/".join("*" if id_.fullmatch(part) else re.sub(r"[*?[]", r"[\g<0>]", part) for part in path.split("/"))


def _words(text: str) -> list[str]:
    words, place = [], 0
    for start, end in find_moments(text):
        if ":" in text[start:end]:
            words += [*_WORD.findall(text, place, start), text[start:end]]
            place = end
    return words + _WORD.findall(text, place)


def _counterparts(old: list[str], new: list[str]) -> dict[int, str]:
    if len(old) == len(new):
        return dict(enumerate(new))
    blocks = SequenceMatcher(None, old, new).get_opcodes()
    return {a + n: new[c + n] for _, a, b, c, d in blocks if b - a == d - c for n in range(b - a)}


def _spans_in_word(start: int, values: list[str]) -> list[TextRange]:
    if shape := _moment_shape(values) or _number_shape(values):
        return [TextRange(start, start + len(values[0]), shape, values)]
    if all(map(text_in_base64, values)):
        return []
    split = [_PIECE.findall(value) for value in values]
    if len({len(pieces) for pieces in split}) == 1:
        spans, place = [], start
        for column in map(list, zip(*split, strict=True)):
            if len(set(column[1:])) > 1:
                spans.append(TextRange(place, place + len(column[0]), _piece_shape(column) or "", column))
            place += len(column[0])
        if all(span.shape for span in spans):
            return [_with_prefix(span, values[0][: span.start - start]) for span in spans]
    return _token_span(start, values)


def _moment_shape(values: list[str]) -> str | None:
    if not all(":" in value and find_moments(value) == [(0, len(value))] for value in values):
        return None
    # Python leaves out a fraction of zero.
    shapes = {
        re.sub(r"(?:\\d\+:){2}\\d\+(?:\\\.\\d\+)?", lambda _: r"\d+:\d+:\d+(?:\.\d+)?", _general(value, names=True))
        for value in values
    }
    return shapes.pop() if len(shapes) == 1 else None


def _number_shape(values: list[str]) -> str | None:
    if _all(r"\d+", values):
        return r"\d+"
    return _NUMBER if _all(_NUMBER, values) else None


def _piece_shape(values: list[str]) -> str | None:
    for uuid in (UUID, UUID.replace("a-f", "A-F")):
        if _all(uuid, values):
            return uuid
    if shape := _number_shape(values):
        return shape
    prefix = re.sub(r"(?s)[^A-Za-z].*", "", os.path.commonprefix(values))
    prefix = prefix if len(prefix) > 1 else ""
    rests = [value[len(prefix) :] for value in values]
    units = {re.sub(r"^\d+", "", rest) for rest in rests}
    if len(units) == 1 and _all(r"\d+[A-Za-z]*", rests):
        return rf"{prefix}\d+{units.pop()}"
    shape = _random_shape(rests)
    return None if shape is None or _is_document(values) else prefix + shape


def _random_shape(values: list[str]) -> str | None:
    """A pattern for random values. A few samples do not show a whole alphabet, so it takes the usual one."""
    size, wordlike = len(values[0]), _all("[A-Za-z][a-z]*", values) or _all("[A-Z_]+", values)
    if any(len(value) != size for value in values) or size < (10 if wordlike else 4):
        return None
    if _is_document(values):
        return None
    alphabets = ("0-9a-f", "0-9A-F", "0-9a-z_", "0-9A-Z", r"\w-", r"\w+/=-")
    return next((f"[{each}]{{{size}}}" for each in alphabets if _all(f"[{each}]+", values)), None)


def _is_document(values: list[str]) -> bool:
    """Whether the values are encoded content, which a rule must never excuse whole. Random tokens share nothing."""
    size = len(values[0])
    shared = sum(len(set(column)) == 1 for column in zip(*values, strict=True))
    is_hex_text = _all("(?i)(?:[2-7][0-9a-f]|0[9ad]){12,}", values)
    return size > _LONGEST_TOKEN or (size > 40 and shared > size / 2) or is_hex_text or all(map(text_in_base64, values))


def _with_prefix(span: TextRange, before: str) -> TextRange:
    """A short value is only bound together with its prefix, as in `ORD-4821`."""
    prefix = re.search(r"[A-Za-z]+[_-]$", before)
    if prefix is None or len(span.values[0]) >= _BOUND_FROM:
        return span
    values = [prefix[0] + value for value in span.values]
    return TextRange(span.start - len(prefix[0]), span.end, prefix[0] + span.shape, values)


def _token_span(start: int, values: list[str]) -> list[TextRange]:
    """For a token whose alphabet has punctuation, which splits each value in other places."""
    prefix = re.sub(r"[A-Za-z0-9]+$", "", os.path.commonprefix(values))
    suffix = re.sub(r"^[A-Za-z0-9]+", "", os.path.commonprefix([value[len(prefix) :][::-1] for value in values])[::-1])
    middles = [value[len(prefix) : len(value) - len(suffix)] for value in values]
    looks_random = any(re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]", middle) for middle in middles)
    shape = _random_shape(middles) if looks_random and len(middles[0]) >= _BOUND_FROM else None
    return [TextRange(start + len(prefix), start + len(prefix) + len(middles[0]), shape, middles)] if shape else []


def _context(span: TextRange, recorded: str, spans: Sequence[TextRange]) -> Iterator[str]:
    """Patterns for what comes before `span`, going backward. Data in it stands as its shape, never its value."""
    ending_at = {each.end: each for each in spans} | {
        end: TextRange(start, end, _general(recorded[start:end], names=True), [])
        for start, end in find_moments(recorded[: span.start])
    }
    place = span.start
    for _ in range(_LONGEST_CONTEXT):
        if place == 0:
            yield "^"
            return
        if place in ending_at:
            yield ending_at[place].shape
            place = ending_at[place].start
            continue
        floor = max([place - 200, 0, *(end for end in ending_at if end < place)])
        piece = _PIECE.findall(recorded, floor, place)[-1]
        yield UUID if re.fullmatch(UUID, piece) else _general(piece, names=False)
        place -= len(piece)


def _general(text: str, *, names: bool) -> str:
    """`names` widens the names of days, months and zones too."""
    if not names and re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])\w+", text):
        return r"\w+"
    parts = []
    for part in re.findall(r"\d+|[A-Za-z]+|\s+|.", text, re.DOTALL):
        if part.isdecimal():
            parts.append(r"\d+")
        elif part.isspace():
            parts.append(" " if part == " " else r"\s+")
        else:
            parts.append("[A-Za-z]+" if names and len(part) > 1 else part if part == "-" else re.escape(part))
    return "".join(parts)


def _all(pattern: str, values: list[str]) -> bool:
    return all(re.fullmatch(pattern, value, re.ASCII) for value in values)
