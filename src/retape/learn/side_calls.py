"""Finding out whether a step that diverged matters, and the rules for one that does not.

A call that is missing or refused is an experiment in itself: the step does not matter to the agent if all else then
goes as recorded. It may still matter to the world, so a call that writes needs more evidence than one that reads.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from retape.jsontext.paths import spell
from retape.learn.proposals import Attempt, Table, scope_of
from retape.matching.causes import is_login, is_telemetry
from retape.matching.noise import Steps
from retape.matching.report import ABSENT, Cause, Divergence, Reason
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Kind, Role

type Run = Callable[[Cassette], Attempt]
"""Replays another cassette under the rules so far."""

_POLLS = 3
_LONGEST_NAME = 64


class SideCall(NamedTuple):
    operation: str
    optional: Table
    ignore: list[Table]
    """For its fields that are another word in every run, or for all of a report that is never the same twice."""
    is_safe: bool
    """False if it may be a real action that the agent has stopped taking."""


class SideCalls:
    def __init__(self, cassette: Cassette, attempts: Sequence[Attempt]) -> None:
        self._cassette, self._attempts = cassette, attempts

    def telemetry(self) -> list[Table]:
        """Optional rules for the telemetry that was changed, and whose refusal the agent took no notice of."""
        found = [
            (first, self._recorded(first)) for first in self._first_divergences() if first.reason is Reason.CHANGED
        ]
        return [scope_of(steps[0].request()) for first, steps in found if steps and self._is_ignored_telemetry(first)]

    def candidates(self, run: Run) -> Iterator[SideCall]:
        for first in self._first_divergences():
            if not (recorded := self._recorded(first)):
                continue
            scope, operation = scope_of(recorded[0].request()), first.operation
            if first.reason is not Reason.CHANGED:
                yield SideCall(operation, scope, [], self._may_be_left_out(first, recorded, run))
            elif self._is_ignored_telemetry(first) or self._is_ignored_side_host(first, recorded[0]):
                fields = [scope | {"json": spell(steps[1:]), "bind": False} for steps in self._random_names(first)]
                if fields:
                    yield SideCall(operation, scope, fields, is_safe=True)
                if is_telemetry(operation) and self._is_never_the_same(first):
                    yield SideCall(operation, scope, [scope], is_safe=True)

    def mends(self, call: SideCall, attempt: Attempt) -> bool:
        """Whether a replay with the call's rules went as recorded, or at least got further before it diverged."""
        if not (divergences := attempt.report.divergences):
            return self._ended_as_recorded(attempt)
        before = min(each.seq for each in self._first_divergences() if each.operation == call.operation)
        return all(each.operation != call.operation for each in divergences) and divergences[0].seq > before

    def _first_divergences(self) -> list[Divergence]:
        """The later ones may only follow from these."""
        firsts = [attempt.report.divergences[0] for attempt in self._attempts if attempt.report.divergences]
        return list({each.operation: each for each in firsts if each.kind is not Kind.MODEL}.values())

    def _recorded(self, divergence: Divergence) -> list[Entry]:
        entries = self._cassette.entries
        return [entry for entry in entries if entry.operation == divergence.operation and entry.role is Role.STEP]

    def _may_be_left_out(self, first: Divergence, recorded: list[Entry], run: Run) -> bool:
        polls = len(recorded) >= _POLLS and len({entry.keys.shape for entry in recorded}) == 1
        if polls or is_telemetry(first.operation) or is_login(first.operation):
            return True
        if recorded[0].request().method in ("GET", "HEAD") and first.reason is not Reason.OUT_OF_ORDER:
            return True
        came = {frozenset(each.answered & {entry.seq for entry in recorded}) for each in self._attempts}
        if len(came) == 1:
            return False
        # It comes only in some runs. Does the agent care what becomes of it?
        others = [entry for entry in self._cassette.entries if entry not in recorded]
        refused = run(replace(self._cassette, entries=others))
        return refused.report.blocked > 0 and self._shrugs_off(first.operation, refused)

    def _is_ignored_telemetry(self, first: Divergence) -> bool:
        return is_telemetry(first.operation) and self._always_shrugs_off(first.operation)

    def _is_ignored_side_host(self, first: Divergence, entry: Entry) -> bool:
        """The only endpoint that is called on its host, in a run that does its work elsewhere."""
        others = [each for each in self._cassette.entries if each.operation != first.operation]
        alone = bool(others) and all(each.origin != entry.origin for each in others)
        return alone and entry.origin.scheme != "retape" and self._always_shrugs_off(first.operation)

    def _always_shrugs_off(self, operation: str) -> bool:
        return all(self._shrugs_off(operation, attempt) for attempt in self._attempts)

    def _shrugs_off(self, operation: str, attempt: Attempt) -> bool:
        alone = all(each.operation == operation or each.cause is Cause.REPEATED for each in attempt.report.divergences)
        return alone and self._ended_as_recorded(attempt)

    def _ended_as_recorded(self, attempt: Attempt) -> bool:
        seal = self._cassette.seal
        return attempt.exit_code == ((seal and seal.exit_code) or 0)

    def _is_never_the_same(self, first: Divergence) -> bool:
        """Whether the replays disagree on each new value. One that they all share is a change in the agent."""
        seen = [
            {
                (each.steps, repr(each.received))
                for divergence in attempt.report.divergences
                for each in divergence.differences
                if divergence.operation == first.operation and each.received is not ABSENT
            }
            for attempt in self._attempts
        ]
        return len(seen) > 1 and all(seen) and not set.intersection(*seen)

    def _random_names(self, first: Divergence) -> list[Steps]:
        """The fields of the body that hold a name such as brave-falcon, and another in each replay."""
        received: dict[Steps, set[str]] = {}
        for attempt in self._attempts:
            for divergence in attempt.report.divergences:
                for each in divergence.differences if divergence.seq == first.seq else ():
                    if each.steps[0] == "body" and each.steps[1:] and each.whole and all(map(_is_name, each.whole)):
                        received.setdefault(each.steps, set()).add(each.whole[1])
        return [steps for steps, names in received.items() if len(names) > 1]


def _is_name(value: object) -> bool:
    return (
        isinstance(value, str)
        and len(value) <= _LONGEST_NAME
        and re.fullmatch(r"\w+(?:[ -]\w+){0,4}", value) is not None
    )
