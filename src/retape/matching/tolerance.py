"""Which differences in noise are tolerated, and the ids that this binds.

An id is bound one to one: the same old value must meet the same new one throughout. Once it is,
later requests are read with the old value put back, and answers are given with the new one.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from retape.jsontext.canonical import canonical
from retape.matching.clock import Now, both_now, equally_far, find_moments
from retape.matching.noise import Noise, Slot, Slots, Steps
from retape.matching.places import is_distinctive
from retape.matching.rules import IgnoreRule
from retape.matching.secrets import SecretComparison
from retape.matching.standards import Standard
from retape.store.body import Body
from retape.store.events import Request

if TYPE_CHECKING:
    from retape.redaction.rewrite import Rewriter

# Shorter values turn up by chance in other text, where rebinding would corrupt them.
_ID = re.compile(r"[\w.:@+=~-]{8,}", re.ASCII)
_WORDS_OR_MEASURE = re.compile(r"[A-Za-z][a-z_.-]*|[A-Z_]+|-?\d+\.\d[\w-]*")
_IN_WORD = re.compile(r"(?<=[\w.])(?<!\\[nrt])")
_GOES_ON = re.compile(r"\w|\.\d")
_STALE = "retape-stale-id"
_LONG = 20_000
_SHORTEST_BOUND = 4
_ABBREVIATIONS = range(7, 13)
"""The lengths to which git shortens a hash."""


class Excuse(NamedTuple):
    """One tolerated difference, and the rule that allows it."""

    steps: Steps
    whole: bool
    expected: Any
    received: Any
    rule: str


@dataclass(slots=True)
class Comparison:
    """The result of comparing the noise of two requests."""

    holds: bool = True
    excuses: list[Excuse] = field(default_factory=list)
    ids: dict[str, str] = field(default_factory=dict)
    """Old to new: what this match would bind."""
    rpc_ids: dict[Any, Any] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    """Old to new: the folders and names that this match shows to be in use."""
    secrets: SecretComparison | None = None


class Bindings:
    """The ids that stand for recorded ones in this run."""

    def __init__(self, standard: Standard) -> None:
        self._same_moment = equally_far if standard.tight_clock else both_now
        self._moments: set[tuple[str, str, bool]] = set()
        """The pairs that have been tolerated. A chat's history brings them back in every turn."""
        self.in_answers: dict[str, str] = {}
        """`renamed`, and the places. In requests a rule finds those, since they may be ordinary words."""
        self._whole_words: set[str] = set()
        self.renamed: dict[str, str] = {}
        """Old to new, where they differ."""
        self.rpc_ids: dict[Any, Any] = {}
        """Old to new, for the latest request that had each. Sessions reuse them, so they are not one to one."""
        self.bound: set[str] = set()
        self._back: dict[str, str] = {}

    @functools.cached_property
    def rewriter(self) -> Rewriter:
        from retape.redaction.rewrite import Rewriter

        return Rewriter(self.in_answers, self._whole_words)

    def commit(self, comparison: Comparison) -> None:
        self.rpc_ids |= comparison.rpc_ids
        for old, new in comparison.places.items():
            self.move(old, new)
        # Part of a new id may be one that is bound already, as the short form of a hash is.
        ids = {old: self.as_sent(new) if old != new else new for old, new in comparison.ids.items()}
        for old, new in ids.items():
            self.bound.add(old)
            if old != new:
                self._rename(old, new)
                if len(old) == len(new) == 40 and re.fullmatch("[0-9a-f]+", old + new):
                    for size in _ABBREVIATIONS if old[:7] != new[:7] else ():
                        self._rename(old[:size], new[:size])

    def move(self, old: str, new: str) -> None:
        """From now on, answers name the new place."""
        if is_distinctive(old):
            self.in_answers[old] = new
            self._whole_words.add(old)

    def _rename(self, old: str, new: str) -> None:
        self.renamed[old] = self.in_answers[old] = new
        self._back[new] = old
        # The agent cannot know the old value. If it sends it anyway, that is a difference, unless it is by chance.
        if _ID.match(old) or not old.isdecimal():
            self._back.setdefault(old, f"{_STALE}-{len(self._back)}")
        else:
            self._whole_words.add(old)

    def as_recorded(self, request: Request) -> Request:
        """`request` with each bound id as the recording had it."""
        if not self._back:
            return request
        text = "" if request.body.is_large else request.body.read().decode("latin-1")
        swaps = _present(self._back, "\n".join([request.target, *(value for _, value in request.headers), text]))
        if not swaps:
            return request
        headers = [(name, _swapped(value, swaps)) for name, value in request.headers]
        body = Body.of(_swapped(text, swaps).encode("latin-1")) if text else request.body
        return replace(request, target=_swapped(request.target, swaps), headers=headers, body=body)

    def text_as_recorded(self, text: str) -> str:
        return _swapped(text, _present(self._back, text))

    def as_sent(self, text: str) -> str:
        stale = {new: old for old, new in self._back.items() if new.startswith(_STALE)}
        return _swapped(text, _present(self.renamed | stale, text))

    def compare(self, recorded: Slots, then: Now, received: Slots, now: Now) -> Comparison:
        comparison = Comparison()
        for place in recorded | received:
            old, new = recorded.get(place), received.get(place)
            steps, whole = place[0], place[1] is None
            noise = (old or received[place]).noise
            expected, got = old.value if old else None, new.value if new else None
            if old is None or new is None:
                tolerated = whole and isinstance(noise, IgnoreRule)
            else:
                tolerated = self._tolerates(old, then, new, now, comparison)
                if tolerated and (expected == got if type(expected) is str else canonical(expected) == canonical(got)):
                    continue
            if tolerated:
                comparison.excuses.append(Excuse(steps, whole, expected, got, _rule_name(noise, expected, got)))
            else:
                comparison.holds = False
        return comparison

    def _tolerates(self, old: Slot, then: Now, new: Slot, now: Now, comparison: Comparison) -> bool:
        if old.noise is not new.noise:
            return bool(old.value == new.value)
        if old.noise is Noise.RPC_ID:
            comparison.rpc_ids[old.value] = new.value
            return True
        if isinstance(old.noise, Noise):
            if old.value == new.value or (pair := (old.value, new.value, old.noise is Noise.PRESENT)) in self._moments:
                return True
            if tolerated := self._same_moment(old.value, then, new.value, now, announced=pair[2]):
                self._moments.add(pair)
            return tolerated
        rule = old.noise
        if rule.pairs is not None:
            if (old.value, new.value) in rule.pairs:
                comparison.places[old.value] = new.value
                return True
            return bool(old.value == new.value)
        if rule.exceptions and not rule.exceptions.isdisjoint(map(_as_text, (old.value, new.value))):
            return bool(old.value == new.value)
        if not (rule.bind and _is_id(old.value, rule) and _is_id(new.value, rule)):
            return True
        if old.value in self.bound or new.value in self.bound or new.value.startswith(_STALE):
            # An id inside base64 or an archive has not been put back.
            return new.value in (old.value, self.renamed.get(old.value))
        if old.value in comparison.ids:
            return bool(comparison.ids[old.value] == new.value)
        if new.value in comparison.ids.values():
            return False
        comparison.ids[old.value] = new.value
        return True


def _rule_name(noise: Noise | IgnoreRule, old: Any, new: Any) -> str:
    if isinstance(noise, Noise):
        return noise.value.partition(",")[0]
    return noise.pairs.get((old, new), noise.name) if noise.pairs else noise.name


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else canonical(value).decode(errors="replace")


def _is_id(value: object, rule: IgnoreRule) -> bool:
    """Whether a value can be bound. Words, moments and measurements cannot: two may be equal only by chance."""
    if rule.binds_any:
        return isinstance(value, str) and value.isascii() and len(value) >= _SHORTEST_BOUND
    return (
        isinstance(value, str)
        and _ID.fullmatch(value) is not None
        and not _WORDS_OR_MEASURE.fullmatch(value)
        and (0, len(value)) not in find_moments(value)
    )


def _present(swaps: dict[str, str], text: str) -> dict[str, str]:
    if len(text) < _LONG:
        return {old: new for old, new in swaps.items() if old in text}
    return {old: swaps[old] for _, _, old in _places(text, list(swaps))}


def _swapped(text: str, swaps: dict[str, str]) -> str:
    if not any(old in text for old in swaps):
        return text
    pieces, place = [], 0
    for start, end, old in _places(text, list(swaps)):
        pieces += [text[place:start], swaps[old]]
        place = end
    return "".join([*pieces, text[place:]])


def _places(text: str, ids: list[str]) -> list[tuple[int, int, str]]:
    """Find all `ids` in `text` in one pass, however many a long chat has bound."""
    from ahocorasick_rs import BytesAhoCorasick, MatchKind

    finder = BytesAhoCorasick([each.encode() for each in ids], MatchKind.LeftmostLongest)
    found = finder.find_matches_as_indexes(text.encode("latin-1", "replace"))
    return [(start, end, ids[index]) for index, start, end in found if not _splits_number(text, start, end)]


def _splits_number(text: str, start: int, end: int) -> bool:
    """A short number, such as a process id, stands only for itself."""
    if end - start >= 8 or not text[start:end].isdecimal():
        return False
    return _IN_WORD.match(text, start) is not None or _GOES_ON.match(text, end) is not None
