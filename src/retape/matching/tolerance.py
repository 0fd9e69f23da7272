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
from retape.jsontext.edits import edited
from retape.jsontext.history import EditHistory
from retape.matching.clock import Now, both_now, equally_far, find_moments
from retape.matching.noise import Noise, Slot, Slots, Steps
from retape.matching.places import is_distinctive
from retape.matching.rules import IgnoreRule
from retape.matching.secrets import SecretComparison
from retape.matching.standards import Standard
from retape.matching.swaps import Swaps
from retape.store.body import Body
from retape.store.events import Request

if TYPE_CHECKING:
    from retape.redaction.rewrite import Rewriter

# Shorter values turn up by chance in other text, where rebinding would corrupt them.
_ID = re.compile(r"[\w.:@+=~-]{8,}", re.ASCII)
_WORDS_OR_MEASURE = re.compile(r"[A-Za-z][a-z_.-]*|[A-Z_]+|-?\d+\.\d[\w-]*")
_STALE = "retape-stale-id"
_FEW_SLOTS = 8
_SETTLED_SLOTS = 100_000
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
    start: int = 0
    """Where `received` stands in its field's text."""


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
        self._moved: set[tuple[str, str]] = set()
        self.renamed: dict[str, str] = {}
        """Old to new, where they differ."""
        self.rpc_ids: dict[Any, Any] = {}
        """Old to new, for the latest request that had each. Sessions reuse them, so they are not one to one."""
        self.bound: set[str] = set()
        self._to_recorded, self._to_sent = Swaps(), Swaps()
        self.forget_chats()

    def forget_chats(self) -> None:
        self._history = EditHistory(self._to_recorded.needles)
        self._settled: dict[int, tuple[Steps, Slot, Slot, Excuse | None]] = {}
        """By the `id` of a received slot in a chat's history: what it was tolerated against, if that still holds."""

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
        self._moved.add((old, new))
        if is_distinctive(old):
            self.in_answers[old] = new
            self._whole_words.add(old)

    def _rename(self, old: str, new: str) -> None:
        self.renamed[old] = self.in_answers[old] = new
        self._pair(new, old)
        # The agent cannot know the old value. If it sends it anyway, that is a difference, unless it is by chance.
        if _ID.match(old) or not old.isdecimal():
            if old not in self._to_recorded.table:
                self._pair(old, f"{_STALE}-{len(self._to_recorded.table)}")
        else:
            self._whole_words.add(old)

    def _pair(self, sent: str, recorded: str) -> None:
        self._to_recorded.add(sent, recorded)
        self._to_sent.add(recorded, sent)

    def as_recorded(self, request: Request) -> Request:
        """`request` with each bound id as the recording had it."""
        if not self.renamed:
            return request
        body, find = request.body, self._to_recorded.edits
        if not body.is_large:
            edits = self._history.edits(data := body.read(), lambda text, _: find(text))
            if edits := find(data) if edits is None else edits:
                body = Body.of(edited(data, edits))
        headers = [(name, self.text_as_recorded(value)) for name, value in request.headers]
        return replace(request, target=self.text_as_recorded(request.target), headers=headers, body=body)

    def text_as_recorded(self, text: str) -> str:
        return self._to_recorded.applied(text)

    def as_sent(self, text: str) -> str:
        return self._to_sent.applied(text)

    def compare(self, recorded: Slots, then: Now, received: Slots, now: Now) -> Comparison:
        comparison = Comparison()
        excuses, settled = comparison.excuses, self._settled
        if len(settled) > _SETTLED_SLOTS:
            settled.clear()
        paired = 0
        for place, old in recorded.items():
            paired += (new := received.get(place)) is not None
            known = settled.get(id(new))
            if known is None or known[1] is not old or known[0] != place[0]:
                self._compare_slot(place, old, then, new, now, comparison, is_chat=len(received) > _FEW_SLOTS)
            elif known[3] is not None:
                excuses.append(known[3])
        for place in [place for place in received if place not in recorded] if paired < len(received) else ():
            self._compare_slot(place, None, then, received[place], now, comparison, is_chat=False)
        return comparison

    def _compare_slot(
        self,
        place: tuple[Steps, int | None],
        old: Slot | None,
        then: Now,
        new: Slot | None,
        now: Now,
        comparison: Comparison,
        *,
        is_chat: bool,
    ) -> None:
        steps, whole, either = place[0], place[1] is None, old or new
        assert either is not None
        noise, expected, got = either.noise, old.value if old else None, new.value if new else None
        if not (
            self._tolerates(old, then, new, now, comparison) if old and new else whole and type(noise) is IgnoreRule
        ):
            comparison.holds = False
            return
        excuse = None
        if not (old and new and (expected == got if type(expected) is str else canonical(expected) == canonical(got))):
            excuse = Excuse(steps, whole, expected, got, _rule_name(noise, expected, got), new.start if new else 0)
            comparison.excuses.append(excuse)
        if is_chat and old and new and len(steps) > 2 and self._is_final(old, new):
            self._settled[id(new)] = steps, old, new, excuse

    def _is_final(self, old: Slot, new: Slot) -> bool:
        """For a pair that is tolerated: whether it always will be, and has nothing left to bind."""
        rule = old.noise
        if isinstance(rule, Noise):
            return rule is not Noise.RPC_ID
        if rule.pairs is not None:
            return old.value == new.value or (old.value, new.value) in self._moved
        return old.value in self.bound if rule.bind and _is_id(old.value, rule) and _is_id(new.value, rule) else True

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
