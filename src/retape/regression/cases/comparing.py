"""For `retape migrate`: a replay that answers a changed request as vcrpy did, and notes the change."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from retape.matching.differences import differences
from retape.matching.keys import Reading
from retape.matching.matcher import Match, Matcher
from retape.matching.report import Difference, Divergence, Reason
from retape.regression.cases.rewording import BehaviourSession
from retape.session.replay_plan import ReplayPlan
from retape.settings.schema import Order
from retape.store.entry import Entry
from retape.store.events import Headers, Origin, Request

ANY_ORDER = "vcrpy.order"
"""The label of a cassette whose calls came from several threads or tasks. vcrpy keeps no times to order them by."""


class Compared(NamedTuple):
    """One test's replay of one cassette."""

    test: str
    tape: Path
    own: Path
    """The cassette's name if this test needs one of its own."""
    changes: list[Divergence]
    requests: dict[int, tuple[str, Origin, str, Headers, bytes]]
    """Today's, redacted, for each step that changed."""
    asked: frozenset[int]


class ComparingSession(BehaviourSession):
    def __init__(self, plan: ReplayPlan) -> None:
        super().__init__(plan, any_wording=plan.cassette.header.imported_from == "vcrpy")
        self._changes: dict[int, list[Difference]] = {}

    def save(self, where: Mapping[str, str]) -> None:
        entries = {entry.seq: entry for entry in self.cassette.entries}
        changed = [
            Divergence(seq, entries[seq].kind, entries[seq].operation, entries[seq].source, Reason.CHANGED, found)
            for seq in self.reworded
            if (found := self._changes[seq])
        ]
        today = {seq: self.prompt_of(seq) for seq in self.reworded}
        requests = {seq: (r.method, r.origin, r.target, r.headers, r.body.read()) for seq, r in today.items()}
        asked = frozenset(self.matcher.asked)
        compared = Compared(where["test"], Path(self.location), Path(where["own"]), changed, requests, asked)
        Path(where["file"]).write_bytes(pickle.dumps(compared))

    def _substitute(self, matcher: Matcher, request: Request) -> Match | None:
        self._substituted = {seq: each for seq, each in self._substituted.items() if each[0] is not request}
        reading = matcher.read(request)
        left = [each for each in matcher.steps if each.seq not in matcher.asked]
        left = [each for each in left if each.request().method == request.method]
        left = [each for each in left if each.request().path == request.path] or left
        # The steps are in the order in which vcrpy played them, unless several callers shared them.
        found = [
            _compared(matcher, each, reading) for each in (left if self.plan.settings.order is Order.ANY else left[:1])
        ]
        if not found:
            return None
        match, changes = min(found, key=lambda pair: len(pair[1]))
        self._substituted[match.entry.seq], self._changes[match.entry.seq] = (request, match), changes
        return match


def _compared(matcher: Matcher, entry: Entry, reading: Reading) -> tuple[Match, list[Difference]]:
    recorded = matcher.recorded(entry)
    comparison = matcher.compare(recorded.slots, entry.start, reading.slots)
    found = differences(recorded.form, reading.form, comparison.excuses) + matcher.varied_headers(entry, reading)
    return Match(entry, comparison), [each for each in found if each.steps != ("format",)] or found
