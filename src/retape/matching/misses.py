"""Explaining what the matcher could not answer, and what was never asked."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from retape.matching.causes import cause_of_absence, cause_of_change, is_login
from retape.matching.differences import LIMIT, RANKING_LIMIT, ComparedItems, differences
from retape.matching.keys import Reading
from retape.matching.matcher import Matcher
from retape.matching.report import ABSENT, Cause, Difference, Divergence, Reason
from retape.matching.secrets import redaction_note
from retape.proxy.protocols.foreign import foreign_protocol
from retape.store.body import Body
from retape.store.entry import Entry
from retape.store.events import Kind, Message, MessageType, Request, Source

KEPT_REQUESTS = 20
_CAUSES = 5
_CANDIDATES = 40
"""How many recorded events are compared with a miss to find the nearest."""


class Misses:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._known: dict[object, Divergence] = {}
        self._requests: list[tuple[Divergence, Request]] = []
        self._explained: set[int] = set()
        self._compared = ComparedItems()
        self._skipped: dict[int, tuple[Divergence, Entry]] = {}
        """The steps that were passed over, each with its divergence and the event that overtook it."""
        self._taken_for: dict[int, tuple[bytes, Divergence]] = {}
        """By the step that a request to another address was taken for: its shape, and what it is if the step comes."""
        matcher.on_take = self._taken

    def miss(self, request: Request, reading: Reading) -> Divergence:
        """For a redacted request with no answer. An SDK's retries of it are the same divergence."""
        self._matcher.report.blocked += 1
        if reading.keys.shape not in self._known:
            kind, operation, _ = self._matcher.keyer.identify(request)
            explained = self._explain(request, reading, kind, operation)
            divergence = self._known[reading.keys.shape] = self._matcher.diverge(explained)
            if divergence.reason is Reason.CHANGED and operation != divergence.operation:
                found = [Difference(("operation",), divergence.operation, operation)]
                extra = Divergence(divergence.seq, kind, operation, Source.CASSETTE, Reason.UNEXPECTED, found)
                self._taken_for[divergence.seq] = reading.keys.shape, extra
            if len(self._requests) < KEPT_REQUESTS:
                self._requests.append((self._known[reading.keys.shape], request))
        return self._known[reading.keys.shape]

    def request_of(self, divergence: Divergence) -> Request | None:
        """The redacted request that missed. Only the first few are kept."""
        return next((request for each, request in self._requests if each is divergence), None)

    def out_of_order(self, early: Entry, awaited: Entry) -> Divergence:
        self._matcher.report.blocked += 1
        self._explained |= {early.seq, awaited.seq}
        return self._matcher.diverge(_overtaken(early, awaited))

    def skipped(self, early: Entry, awaited: Entry) -> None:
        """`early` is served although `awaited` has not come. If that comes after all, it was out of order."""
        if awaited.seq not in self._skipped:
            cause = cause_of_absence(self._matcher, awaited) or Cause.SKIPPED
            self._skipped[awaited.seq] = self._matcher.diverge(_at(awaited, Reason.UNCONSUMED, [], cause)), early

    def _taken(self, entry: Entry) -> None:
        self._came_late(entry)
        if entry.seq in self._taken_for:
            shape, extra = self._taken_for.pop(entry.seq)
            mistaken, self._known[shape] = self._known[shape], extra
            self._correct(mistaken, extra)

    def _came_late(self, entry: Entry) -> None:
        if entry.seq in self._skipped:
            divergence, early = self._skipped.pop(entry.seq)
            self._correct(divergence, _overtaken(early, entry))

    def _correct(self, old: Divergence, new: Divergence) -> None:
        divergences = self._matcher.report.divergences
        divergences[:] = [new if each is old else each for each in divergences]
        self._requests = [(new if each is old else each, request) for each, request in self._requests]

    def blocked(self, address: str, opening: bytes = b"") -> Divergence:
        """`opening` is what the client had sent."""
        self._matcher.report.blocked += 1
        if address not in self._known:
            port = address.rpartition(":")[2]
            name = foreign_protocol(int(port) if port.isdecimal() else 0, opening)
            divergence = Divergence(
                self._next_seq(), Kind.TOOL, address, Source.CASSETTE, Reason.BLOCKED, protocol=name
            )
            self._known[address] = self._matcher.diverge(divergence)
        return self._known[address]

    def check_message(
        self, entry: Entry, number: int, recorded: Message | None, received: Message | None
    ) -> Divergence | None:
        """Compare the client's message `number` in a conversation. None on a side: there was none."""
        matcher, steps = self._matcher, ("messages", number)
        request = entry.request()
        old, new = (
            message and replace(request, headers=[], body=Body.of(_content(message)))
            for message in (recorded, received)
        )
        if old is None or new is None or recorded is None or received is None:
            was, came = [matcher.keyer.read(side).form["body"] if side else ABSENT for side in (old, new)]
            reason = Reason.UNEXPECTED if old is None else Reason.UNCONSUMED
            return matcher.diverge(_at(entry, reason, differences(was, came, steps=steps)))
        if received.data == recorded.data and received.type is recorded.type and not matcher.bindings.renamed:
            return None
        got = matcher.read(new)
        expected = matcher.keyer.read(old, raw=b"")
        comparison = matcher.compare(expected.slots, entry.start + recorded.at, got.slots)
        comparison.excuses = [each._replace(steps=(*steps, *each.steps[1:])) for each in comparison.excuses]
        comparison.secrets = secrets = matcher.compare_secrets(expected, got)
        for changes in (secrets.changes, secrets.conflicts):
            changes[:] = [replace(each, steps=(*steps, *each.steps[1:])) for each in changes]
        if received.type is not recorded.type:
            found = [Difference((*steps, "frame"), recorded.type, received.type)]
        elif expected.keys.shape == got.keys.shape and comparison.holds and not secrets.conflicts:
            matcher.accept(entry, comparison)
            return None
        else:
            found = differences(expected.form["body"], got.form["body"], comparison.excuses, steps) + secrets.conflicts
        matcher.report.blocked += 1
        return matcher.diverge(_at(entry, Reason.CHANGED, found))

    def add_unconsumed(self) -> None:
        matcher, report = self._matcher, self._matcher.report
        left = [entry for entry in self._unasked() if entry.seq not in self._skipped]
        report.divergences += [_at(entry, Reason.UNCONSUMED, [], cause_of_absence(matcher, entry)) for entry in left]
        report.tolerated = [each for each in report.tolerated if each.difference.steps != ("calls",)]
        report.tolerated += matcher.repeats.tolerated()
        if report.divergences:
            first = report.divergences[0]
            served = [each for each in matcher.cassette.entries if each.seq in matcher.asked and each.seq < first.seq]
            if (note := redaction_note(first, served)) and note not in report.warnings:
                report.warnings.append(note)

    def _unasked(self, among: list[Entry] | None = None) -> list[Entry]:
        entries, asked = self._matcher.steps if among is None else among, self._matcher.asked
        return [entry for entry in entries if entry.seq not in asked and entry.seq not in self._explained]

    def _next_seq(self) -> int:
        return next((entry.seq for entry in self._unasked()), len(self._matcher.cassette.entries) + 1)

    def _explain(self, request: Request, reading: Reading, kind: Kind, operation: str) -> Divergence:
        unasked = [entry for entry in self._unasked() if entry.seq not in self._skipped or entry.operation == operation]
        optional = [each for each in self._matcher.repeats.entries if each.seq in self._matcher.repeats.rules]
        # The nearest event is sought among those that could come now, and then among those like it.
        horizon = min((entry.end for entry in unasked), default=math.inf)
        due = [entry for entry in unasked if entry.start <= horizon]
        # A call that only overlapped a boundary is optional, yet it may be the one that was changed.
        overlapping = [entry for entry in self._unasked(self._matcher.maybe_nested) if entry.start <= horizon]
        same = [entry for entry in due + overlapping if entry.operation == operation]
        later = (entry for entry in unasked if entry.operation == operation)
        same = same or [entry for entry in optional if entry.operation == operation]
        related = (entry for entry in due if _related(entry, request, kind))
        repeats = self._matcher.was_recorded(reading)
        candidates = same or ([] if repeats else [*related] or [*itertools.islice(later, _CANDIDATES)])
        if not candidates:
            found = [Difference(("operation",), due[0].operation if due else ABSENT, operation)]
            cause = Cause.LOGIN if is_login(operation) else Cause.REPEATED if repeats else None
            return Divergence(self._next_seq(), kind, operation, Source.CASSETTE, Reason.UNEXPECTED, found, cause)
        limit = RANKING_LIMIT if len(candidates) > 1 else LIMIT
        compared = [(self._differences(entry, reading, limit), entry) for entry in candidates[:_CANDIDATES]]
        found, nearest = min(compared, key=lambda pair: len(pair[0]))
        if limit < LIMIT and len(found) >= limit - 1:  # One of them may have been the format.
            found = self._differences(nearest, reading, LIMIT)
        self._explained.add(nearest.seq)
        self._came_late(nearest)
        if len(self._known) >= _CAUSES:  # Finding a cause reads all the differences, and they pile up in a chat.
            return _at(nearest, Reason.CHANGED, found)
        recorded = self._matcher.recorded(nearest).form
        return _at(nearest, Reason.CHANGED, found, cause_of_change(self._matcher, nearest, recorded, found))

    def _differences(self, entry: Entry, reading: Reading, limit: int) -> list[Difference]:
        recorded = self._matcher.recorded(entry)
        excuses = self._matcher.compare(recorded.slots, entry.start, reading.slots).excuses
        found = differences(recorded.form, reading.form, excuses, limit=limit, known=self._compared)
        found += self._matcher.varied_headers(entry, reading)
        found += self._matcher.compare_secrets(recorded, reading).conflicts
        return [each for each in found if each.steps != ("format",)] or found


def _at(entry: Entry, reason: Reason, found: list[Difference], cause: Cause | None = None) -> Divergence:
    return Divergence(entry.seq, entry.kind, entry.operation, entry.source, reason, found, cause)


def _overtaken(early: Entry, awaited: Entry) -> Divergence:
    found = [Difference(("seq",), awaited.seq, early.seq)]
    if early.operation != awaited.operation:
        found.append(Difference(("operation",), awaited.operation, early.operation))
    return _at(awaited, Reason.OUT_OF_ORDER, found)


def _related(entry: Entry, request: Request, kind: Kind) -> bool:
    """Whether `request` may be this event's with one thing changed: an id in the path, the method or the host."""
    if entry.kind is not kind or request.origin.scheme == "retape":
        return False
    recorded = entry.request()
    old, new = recorded.path.split("/"), request.path.split("/")
    changed = sum(one != other for one, other in itertools.zip_longest(old, new))
    if changed and len(old) != len(new):
        return False
    return changed + (recorded.method != request.method) + (recorded.origin != request.origin) <= 1


def _content(message: Message) -> bytes:
    if message.type is MessageType.CLOSE:
        return b'{"close": %d}' % int.from_bytes(message.data[:2])
    return message.data
