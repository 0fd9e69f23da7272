"""Optional events, which may be asked for any number of times, and which of their answers is the right one now."""

from __future__ import annotations

import copy
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from retape.matching.report import Difference, Tolerated
from retape.matching.rules import OptionalRule
from retape.store.commands import COMMAND_SCHEMES
from retape.store.entry import Entry
from retape.store.events import Ending, Kind, Origin, Role, Source

_MOST_REPEATS = 100
"""After so many, a poll gets the next answer although the step before it has not come. Else it might never end."""

_SETUP = OptionalRule.read({"path": "*", "reason": "a driver's set-up or health check"}, "a built-in rule")


class OptionalRules:
    def __init__(self, rules: Sequence[OptionalRule]) -> None:
        for_origin = functools.cache(lambda origin: [rule for rule in rules if rule.scope.covers_origin(origin)])
        self._likely: Callable[[Origin, Kind, str], list[OptionalRule]] = functools.cache(
            lambda *facts: [rule for rule in for_origin(facts[0]) if rule.may_cover(*facts)]
        )

    def covering(self, entry: Entry) -> OptionalRule | None:
        if entry.role is Role.KEPT or entry.within is not None:
            return None
        if entry.role is Role.OPTIONAL and entry.origin.scheme in COMMAND_SCHEMES:
            return _SETUP
        rules = self._likely(entry.origin, entry.kind, entry.operation)
        return next((rule for rule in rules if rule.covers(entry)), None) if rules else None


class Repeats:
    def __init__(self, entries: Iterable[Entry], rules: Sequence[OptionalRule], asked: set[int]) -> None:
        self.rules: dict[int, OptionalRule] = {}
        """By the number of the event that each covers."""
        self.entries: list[Entry] = []
        """All the entries, with the role that the rules give them."""
        optional = OptionalRules(rules)
        for entry in entries:
            if rule := optional.covering(entry):
                self.rules[entry.seq] = rule
                entry = copy.copy(entry)  # other replays of this cassette may have other rules
                entry.role = Role.OPTIONAL
            self.entries.append(entry)
        self._optional = [entry for entry in self.entries if entry.seq in self.rules]
        if spare := _spare([entry for entry in self._optional if self.rules[entry.seq] is _SETUP]):
            self.entries = [entry for entry in self.entries if entry.seq not in spare]
        steps = [entry for entry in self.entries if entry.role is Role.STEP] if self.rules else []
        self._unasked = sorted(steps, key=attrgetter("end"), reverse=True)
        self._asked, self._reached = asked, 0.0
        self._served: Counter[int] = Counter()

    def took(self, entry: Entry) -> None:
        if entry.seq in self.rules:
            self._served[entry.seq] += 1
        elif entry.role is Role.STEP:
            self._reached = max(self._reached, entry.start)

    def in_turn(self, entries: list[Entry]) -> list[Entry]:
        """Events for one request, with the best first: the answer that the server gave at this point of the run.

        Answers from before the latest step are passed over. Those from after a step that has not come are kept
        for later, and the last answer is given again meanwhile.
        """
        while self._unasked and self._unasked[-1].seq in self._asked:
            self._unasked.pop()
        horizon = self._unasked[-1].end if self._unasked else math.inf
        latest = max((entry.seq for entry in entries if entry.seq in self._served), default=0)

        def rank(entry: Entry) -> tuple[int, int]:
            fresh = entry.seq not in self._served
            if entry.start > horizon and fresh:
                return 0 if self._served[latest] > _MOST_REPEATS else 2, entry.seq
            is_current = fresh and (entry.end >= self._reached or entry.seq not in self.rules)
            return (0, entry.seq) if is_current else (1, -entry.seq)

        return sorted(entries, key=rank)

    def tolerated(self) -> Iterator[Tolerated]:
        """One for each operation that was called another number of times than it was recorded."""
        groups: dict[tuple[str, str], list[int]] = {}
        for entry in self._optional:
            groups.setdefault((entry.operation, self.rules[entry.seq].name), []).append(entry.seq)
        for (_, name), numbers in groups.items():
            if (calls := sum(self._served[seq] for seq in numbers)) != len(numbers):
                yield Tolerated(numbers[0], Difference(("calls",), len(numbers), calls), name)


def _spare(entries: list[Entry]) -> set[int]:
    """All but the first of the events for a request that always got one answer, as thousands of BEGINs may have."""
    groups: dict[bytes, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.keys.raw, []).append(entry)
    alike = (group for group in groups.values() if len(group) > 1 and len(set(map(_answer, group))) == 1)
    return {entry.seq for group in alike for entry in group[1:]}


def _answer(entry: Entry) -> object:
    response = entry.response()
    if response is None or response.body.is_large or entry.ending is not Ending.COMPLETE:
        return entry.seq
    return entry.seq if entry.source is Source.FIXTURE else (response.status, response.body.read())
