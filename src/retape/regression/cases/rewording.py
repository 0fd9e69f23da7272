"""Replaying by behaviour: a model request gets its recorded answer, even if its prompt is not the recorded one."""

from __future__ import annotations

from dataclasses import replace

from retape.dialects.reading import read_turn
from retape.jsontext.values import dig
from retape.matching.differences import differences
from retape.matching.keys import Reading
from retape.matching.matcher import Match, Matcher
from retape.regression.endpoints import ModelEndpoint
from retape.session.replay import ReplaySession
from retape.session.replay_plan import ReplayPlan
from retape.store.body import Body
from retape.store.entry import Entry
from retape.store.events import Kind, Request

_DISTINCTIVE = 8
"""A shorter value turns up elsewhere in a prompt by chance."""


class BehaviourSession(ReplaySession):
    """A replay that remembers the prompts for which it served another prompt's answer."""

    def __init__(self, plan: ReplayPlan, *, any_wording: bool = True, free_after_fixture: bool = False) -> None:
        substitute = self._substitute if any_wording else None
        super().__init__(plan, substitute=substitute, free_after_fixture=free_after_fixture)
        self._substituted: dict[int, tuple[Request, Match]] = {}

    @property
    def reworded(self) -> list[int]:
        """The model steps that answered another prompt than the recorded one."""
        return sorted(self._substituted.keys() & self.matcher.asked)

    def prompt_of(self, seq: int) -> Request:
        """Today's redacted request for a reworded step, with the ids, times and folders that the recorded run had."""
        request, match = self._substituted[seq]
        request = self.matcher.bindings.as_recorded(request)
        if request.body.is_large or match.comparison is None:
            return request
        data = request.body.read()
        swaps = [(each.expected, each.received) for each in match.comparison.excuses if not each.whole]
        swaps += [(old, self.plan.places.get(name)) for name, old in self.cassette.header.places.items()]
        for old, new in sorted(swaps, key=lambda pair: -len(str(pair[1]))):
            if isinstance(old, str) and isinstance(new, str) and len(new) >= _DISTINCTIVE:
                data = data.replace(new.encode(errors="replace"), old.encode(errors="replace"))
        return replace(request, body=Body.of(data))

    def _substitute(self, matcher: Matcher, request: Request) -> Match | None:
        # A request that was held for its turn is matched again, perhaps with another step.
        self._substituted = {seq: each for seq, each in self._substituted.items() if each[0] is not request}
        if match := answer_to_reworded(matcher, request):
            self._substituted[match.entry.seq] = request, match
        return match


def answer_to_reworded(matcher: Matcher, request: Request) -> Match | None:
    """The next answer from the same endpoint; of several that overlapped, the one with the nearest prompt.

    None if the redacted `request` is not a model's, or if the agent could not have been given that answer.
    """
    if matcher.keyer.identify(request).kind is not Kind.MODEL:
        return None
    reading = matcher.read(request)
    left = [
        entry
        for entry in matcher.steps
        if entry.kind is Kind.MODEL and entry.origin == request.origin and entry.seq not in matcher.asked
    ]
    due: list[tuple[Entry, Reading]] = []
    for entry in left:
        if due and entry.start > min(each.end for each, _ in due):
            break
        if ModelEndpoint.of(recorded := entry.request()).covers(request):
            due.append((entry, matcher.keyer.read(recorded, raw=b"")))
    fitting = [(entry, old) for entry, old in due if _streams(old) == _streams(reading) and _offers(request, entry)]
    if not fitting:
        return None
    entry, old = fitting[0] if len(fitting) == 1 else min(fitting, key=lambda pair: _distance(pair[1], reading))
    return Match(entry, matcher.compare(old.slots, entry.start, reading.slots))


def _streams(reading: Reading) -> bool:
    return bool(dig(reading.form, "body", "stream"))


def _offers(request: Request, entry: Entry) -> bool:
    """A model cannot call a tool that the prompt no longer offers."""
    then, now = read_turn(entry.request(), entry.response()), read_turn(request)
    if then is None or now is None:
        return True
    withdrawn = {tool.name for tool in then.prompt.tools} - {tool.name for tool in now.prompt.tools}
    return not any(call.name in withdrawn for call in then.reply.calls)


def _distance(old: Reading, new: Reading) -> tuple[int, int]:
    found = differences(old.form, new.form)
    return len(found), sum(len(set(str(each.expected).split()) ^ set(str(each.received).split())) for each in found)
