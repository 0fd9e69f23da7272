"""Which recorded answer a model request gets in a behaviour-only case, when its prompt is not the recorded one."""

from __future__ import annotations

from retape.dialects.reading import read_turn
from retape.jsontext.values import dig
from retape.matching.differences import differences
from retape.matching.keys import Reading
from retape.matching.matcher import Match, Matcher
from retape.regression.endpoints import ModelEndpoint
from retape.store.entry import Entry
from retape.store.events import Kind, Request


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
