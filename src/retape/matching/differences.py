"""Where two normalised requests differ, said as briefly as a person would."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from retape.jsontext.canonical import canonical, plain
from retape.jsontext.values import parse_embedded
from retape.matching.noise import Steps
from retape.matching.report import ABSENT, Difference
from retape.matching.tolerance import Excuse
from retape.redaction.placeholders import without_credentials

RANKING_LIMIT = 50
"""How many differences are sought while requests are only being ranked."""
LIMIT = 1000
_SHORT_TEXT = 80
_CONTEXT_WORDS = 3
_EXCERPT = 240
_SHORT_VALUE = 2000
_ALIGNED_WORDS = 4000
_WORD = re.compile(r"[^\s]{1,40}\s*|\s+")


def differences(
    expected: Any, received: Any, excuses: Sequence[Excuse] = (), steps: Steps = (), limit: int = LIMIT
) -> list[Difference]:
    by_place: dict[Steps, list[Excuse]] = {}
    for excuse in excuses:
        by_place.setdefault(excuse.steps, []).append(excuse)
    return list(itertools.islice(_compare(expected, received, steps, by_place), limit))


def _same(one: Any, other: Any) -> bool:
    if one is ABSENT or other is ABSENT:
        return one is other
    return without_credentials(canonical(one)) == without_credentials(canonical(other))


def _compare(old: Any, new: Any, steps: Steps, excuses: dict[Steps, list[Excuse]]) -> Iterator[Difference]:
    if _same(old, new):
        return
    for excuse in excuses.get(steps, ()):
        if excuse.whole or not isinstance(new, str):
            return
        new = new.replace(excuse.received, excuse.expected, 1)
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _compare(old.get(name, ABSENT), new.get(name, ABSENT), (*steps, name), excuses)
    elif isinstance(old, list) and isinstance(new, list):
        for index, pair in _aligned(old, new):
            yield from _compare(*pair, (*steps, index), excuses)
    elif isinstance(old, str) and isinstance(new, str):
        if not _same(old, new):
            yield from _compare_text(old, new, steps, excuses)
    else:
        yield Difference(steps, _brief(old), _brief(new), whole=(old, new))


def _aligned(old: list[Any], new: list[Any]) -> Iterator[tuple[int, tuple[Any, Any]]]:
    """Pairs the elements so that one that was inserted or dropped is one difference."""
    tail = 0
    while len(old) != len(new) and tail < min(len(old), len(new)) and _same(old[-1 - tail], new[-1 - tail]):
        tail += 1
    return enumerate(itertools.zip_longest(old[: len(old) - tail], new[: len(new) - tail], fillvalue=ABSENT))


def _compare_text(old: str, new: str, steps: Steps, excuses: dict[Steps, list[Excuse]]) -> Iterator[Difference]:
    documents = (parse_embedded(old), parse_embedded(new)) if len(steps) < 50 else (None, None)
    below = {place: found for place, found in excuses.items() if place != steps}
    if None not in documents and not _same(*documents):
        yield from _compare(documents[0], documents[1], steps, below)
    elif max(len(old), len(new)) <= _SHORT_TEXT:
        yield Difference(steps, old, new, whole=(old, new))
    else:
        for expected, received in _changed_words(old, new):
            yield Difference(steps, expected, received, whole=(old, new))


def _changed_words(old: str, new: str) -> Iterator[tuple[str, str]]:
    from difflib import SequenceMatcher

    one, other = _WORD.findall(old), _WORD.findall(new)
    head = _common(one, other)
    tail = _common(one[head:][::-1], other[head:][::-1])
    middles = one[head : len(one) - tail], other[head : len(other) - tail]
    changes = [(0, len(middles[0]), 0, len(middles[1]))]
    if max(map(len, middles)) <= _ALIGNED_WORDS:
        groups = SequenceMatcher(None, *middles).get_grouped_opcodes(_CONTEXT_WORDS)
        edits = [[code for code in group if code[0] != "equal"] for group in groups]
        changes = [(codes[0][1], codes[-1][2], codes[0][3], codes[-1][4]) for codes in edits]
    for a, b, c, d in changes:
        yield _excerpt(one, head + a, head + b), _excerpt(other, head + c, head + d)


def _common(one: list[str], other: list[str]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _excerpt(words: list[str], start: int, end: int) -> str:
    start, end = max(start - _CONTEXT_WORDS, 0), end + _CONTEXT_WORDS
    text = "".join(words[start:end])
    if len(text) > _EXCERPT:
        text = f"{text[: _EXCERPT * 2 // 3]}…{text[-_EXCERPT // 3 :]}"
    return f"{'…' * (start > 0)}{text.rstrip(' ') + '…' if end < len(words) else text}"


def _brief(value: Any) -> Any:
    if value is ABSENT:
        return value
    text = canonical(value)
    return plain(value) if len(text) <= _SHORT_VALUE else f"{text[:_EXCERPT].decode(errors='ignore')}…"
