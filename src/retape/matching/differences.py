"""Where two normalised requests differ, said as briefly as a person would."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from retape.jsontext.canonical import canonical, plain
from retape.jsontext.values import parse_embedded
from retape.matching.listings import FILE_ORDER, with_sorted_listings
from retape.matching.noise import Steps
from retape.matching.report import ABSENT, Difference
from retape.matching.tolerance import Excuse
from retape.redaction.placeholders import without_credentials
from retape.store.similarity import common_ends

RANKING_LIMIT = 50
"""How many differences are sought while requests are only being ranked."""
LIMIT = 1000
_USES = 16
_SHORT_TEXT = 80
_CONTEXT_WORDS = 3
_LEAD = 300
_EXCERPT = 240
_SHORT_VALUE = 2000
_ALIGNED_WORDS = 4000
_WORD = re.compile(r"[^\s]{1,40}\s*|\s+")


type _Compared = dict[tuple[int, int], tuple[Steps, object, object, list[Difference]]]


class ComparedItems:
    """The differences between pairs of objects in lists, for comparing the turns of a chat, which share them."""

    def __init__(self) -> None:
        self.recent: _Compared = {}
        """By the identity of the two, which it keeps alive."""
        self.older: _Compared = {}
        self._uses = 0

    def age(self) -> None:
        self._uses += 1
        if self._uses % _USES == 0:
            self.recent, self.older = {}, self.recent


def differences(
    expected: Any,
    received: Any,
    excuses: Sequence[Excuse] = (),
    steps: Steps = (),
    limit: int = LIMIT,
    known: ComparedItems | None = None,
) -> list[Difference]:
    by_place: dict[Steps, list[Excuse]] = {}
    for excuse in excuses:
        by_place.setdefault(excuse.steps, []).append(excuse)
    if known:
        known.age()
    return list(itertools.islice(_compare(expected, received, steps, by_place, known), limit))


def _same(one: Any, other: Any) -> bool:
    if one is other or one is ABSENT or other is ABSENT:
        return one is other
    return without_credentials(canonical(one)) == without_credentials(canonical(other))


def _compare(
    old: Any, new: Any, steps: Steps, excuses: dict[Steps, list[Excuse]], known: ComparedItems | None = None
) -> Iterator[Difference]:
    are_objects, are_lists = (isinstance(old, type_) and isinstance(new, type_) for type_ in (dict, list))
    # Spelling the whole is a waste above a chat's messages, and where the parts will be compared anyway.
    goes_on = (are_lists or (are_objects and old.keys() == new.keys())) and (known is not None or old != new)
    if not goes_on and _same(old, new):
        return
    for excuse in sorted(excuses.get(steps, ()), key=lambda excuse: -excuse.start):
        if excuse.whole or not isinstance(new, str):
            return
        if excuse.rule != FILE_ORDER and new.startswith(excuse.received, excuse.start):
            new = new[: excuse.start] + excuse.expected + new[excuse.start + len(excuse.received) :]
    if isinstance(old, str) and any(excuse.rule == FILE_ORDER for excuse in excuses.get(steps, ())):
        old, new = with_sorted_listings(old), with_sorted_listings(new)
    if are_objects:
        for name in old | new:
            yield from _compare(old.get(name, ABSENT), new.get(name, ABSENT), (*steps, name), excuses, known)
    elif are_lists:
        for index, (one, other) in _aligned(old, new):
            if one is not other:
                yield from _compare_items(one, other, (*steps, index), excuses, known)
    elif isinstance(old, str) and isinstance(new, str):
        if not _same(old, new):
            yield from _compare_text(old, new, steps, excuses)
    else:
        yield Difference(steps, _brief(old), _brief(new), whole=(old, new))


def _compare_items(
    old: Any, new: Any, steps: Steps, excuses: dict[Steps, list[Excuse]], known: ComparedItems | None
) -> Iterable[Difference]:
    if known is None or type(old) is not dict:
        return _compare(old, new, steps, excuses)
    key = id(old), id(new)
    compared = known.recent.get(key) or known.older.get(key)
    if compared is None or compared[0] != steps:
        compared = steps, old, new, list(itertools.islice(_compare(old, new, steps, excuses), LIMIT))
    known.recent[key] = compared
    return compared[3]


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

    # A long text is split into words only from a few lines before its first change to a few after its last.
    same_head, same_tail = common_ends(old, new)
    start = old.rfind("\n", 0, max(same_head - _LEAD, 0)) + 1
    start = start if old[start : start + 1].strip() else 0
    rest = len(old) - end if (end := old.find("\n", len(old) - same_tail + _LEAD)) >= 0 else 0
    one, other = (_WORD.findall(text, start, len(text) - rest) for text in (old, new))
    one, other = ([*[""] * bool(start), *words, *[""] * bool(rest)] for words in (one, other))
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
