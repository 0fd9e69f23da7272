"""Finding the event that answers a request. Lookup is by hash, and each event answers once unless it is optional."""

from __future__ import annotations

import functools
import time
from bisect import insort
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from retape.jsontext.canonical import plain
from retape.matching.clock import Now, find_moments
from retape.matching.headers import differing, holds_issued_credential, varied_by
from retape.matching.keys import Keyer, Reading, tool_output_rules
from retape.matching.noise import Slots, may_hold_tool_result
from retape.matching.normalise import Form
from retape.matching.places import Places
from retape.matching.repeats import Repeats
from retape.matching.report import ABSENT, Difference, Divergence, Report, Tolerated
from retape.matching.secrets import (
    GUESSED_SECRET,
    RACED_LOGIN,
    SecretBindings,
    SecretComparison,
    are_interchangeable,
    interchangeable_tokens,
)
from retape.matching.tolerance import Bindings, Comparison, Excuse
from retape.matching.unkeyed import Unkeyed
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Keys, Request, Response, Role

_TIES = 64
"""Among how many equal requests the one with the nearest headers is sought, if none has the same."""


@dataclass(slots=True)
class Match:
    entry: Entry
    comparison: Comparison | None = None
    """None if the request was the recorded one, with nothing to tolerate or bind."""
    on_take: Callable[[], None] | None = None


class Matcher:
    def __init__(
        self,
        cassette: Cassette,
        keyer: Keyer,
        present: Callable[[], Now] | None = None,
        places: Mapping[str, str] | None = None,
    ) -> None:
        """`present` and `places` are what the agent sees in this replay: by default the real clock, and no move."""
        self.cassette, self.keyer = cassette, keyer
        self.report = Report(cassette.header.run_id, len(cassette.entries))
        self.bindings = Bindings(keyer.standard)
        self.secrets = SecretBindings()
        self.asked: set[int] = set()
        self.asked_shapes: set[bytes] = set()
        self.on_take: Callable[[Entry], None] = lambda _: None
        self.repeats = Repeats(
            (each for each in cassette.entries if each.role is not Role.KEPT), keyer.optional, self.asked
        )
        began = time.time()
        self._present = present or (lambda: Now(began, time.time(), time.localtime().tm_gmtoff))
        self._places = Places(cassette.header.places, places or {})
        self._has_reserve = bool(self._places.pairs or keyer.standard.tool_output)
        self._tolerated: set[tuple[object, ...]] = set()
        self._reported: dict[int, Excuse] = {}
        self._latest: tuple[Entry, Reading] | None = None
        self._slots: dict[int, Slots] = {}
        self._other_headers: dict[int, dict[str, str]] = {}
        self._rekeyed: dict[int, Keys] = {}
        self._unkeyed = Unkeyed()
        entries = self.repeats.entries
        self.steps = [entry for entry in entries if entry.role is Role.STEP]
        if cassette.header.normalisation != keyer.name:
            background = self._rekey(entries)
            self.steps = [entry for entry in self.steps if entry.seq not in background]
        self._by_raw: dict[bytes, list[Entry]] = {}
        self._waiting: dict[bytes, list[Entry]] = {}
        self._repeating: set[bytes] = set()
        for entry in entries:
            self._index(entry)
        self.maybe_nested = [entry for entry in entries if entry.role is Role.OPTIONAL and entry.within is not None]

    def keys(self, entry: Entry) -> Keys:
        return self._rekeyed.get(entry.seq, entry.keys) if self._rekeyed else entry.keys

    def forget_chats(self) -> None:
        self._slots, self._latest = {}, None
        self.keyer.forget_chats()
        self.bindings.forget_chats()

    def recorded(self, entry: Entry) -> Reading:
        if self._latest is None or self._latest[0] is not entry:
            self._latest = entry, self.keyer.read(entry.request(), raw=b"")
        return self._latest[1]

    def find_verbatim(self, raw: bytes) -> Match | None:
        """A request spelled exactly as a redacted one needs neither redacting nor normalising."""
        waiting = self._by_raw.get(raw)
        if not waiting or self.keys(entry := waiting[0]).raw != raw:
            return None
        return Match(entry) if self.is_next_plain(entry) else None

    def is_next_plain(self, entry: Entry) -> bool:
        """Whether this event is the first in line for requests like its own, and there is no id to bind or put back."""
        if self.bindings.renamed:
            return False
        keys = self._current_keys(entry)
        waiting = self._waiting.get(keys.shape)
        if not waiting or waiting[0] is not entry or keys.binds:
            return False
        return entry.within is None and (len(waiting) == 1 or keys.shape not in self._repeating)

    def read(self, request: Request) -> Reading:
        """For a redacted request. It may replace `keyer`, after which earlier readings do not hold."""
        reading = self.keyer.read(request := self.bindings.as_recorded(request), raw=b"")
        may_need_reserve = self._has_reserve and not self._waiting.get(reading.keys.shape)
        if may_need_reserve and (self._places.are_named_in(reading.text) or may_hold_tool_result(reading.text)):
            self._use_reserve()
            return self.keyer.read(request, raw=b"")
        return reading

    def find(self, reading: Reading, is_early: Callable[[Entry], object] = lambda _: False) -> Match | None:
        """`is_early` tells whether an event is out of order if it is asked for now."""
        self._key_like(reading.form)
        nested, held, candidates = None, reading.held, self._candidates(reading)
        if held and len(candidates) > 1 and self._secret_distance(candidates[0], reading):
            nearest = sorted(candidates[:_TIES], key=lambda entry: self._secret_distance(entry, reading))
            candidates = [*nearest, *candidates[_TIES:]]
        for entry in candidates:
            comparison = None
            if self.keys(entry).normal != reading.keys.normal or reading.keys.binds:
                comparison = self.compare(self._recorded_slots(entry), entry.start, reading.slots)
                if not comparison.holds:
                    continue
            if changed := self._changed_headers(entry, reading):
                if self.varied_headers(entry, reading):
                    continue
                comparison = comparison or Comparison()
                comparison.excuses += map(_excuse, changed)
            if held:
                comparison = comparison or Comparison()
                comparison.secrets = self.compare_secrets(self.recorded(entry), reading)
                if comparison.secrets.conflicts:
                    continue
            match = Match(entry, comparison)
            # A call made inside a boundary is not made again, and must not answer for a later, equal one.
            if entry.within not in self.asked:
                return nested if nested and is_early(entry) else match
            nested = nested or match
        return nested

    def varied_headers(self, entry: Entry, reading: Reading) -> list[Difference]:
        """The differences in the headers that count for this event although they are no part of its keys.

        Its answer's `Vary` names them, or they hold a credential that an answer issued.
        """
        changed = self._changed_headers(entry, reading)
        names = varied_by(entry.response()) if changed else ()
        counted = [each for each in changed if each.steps[1] in names or _is_other_credential(each)]
        return [each for each in counted if not (_is_other_credential(each) and are_interchangeable(each, self._raced))]

    @functools.cached_property
    def _raced(self) -> dict[bytes, bytes]:
        return interchangeable_tokens(self.repeats.entries)

    def was_recorded(self, reading: Reading) -> bool:
        """Whether the cassette held such a request, even if its answers are used up."""
        return reading.keys.shape in self._waiting or reading.keys.shape in self.asked_shapes

    def take(self, match: Match) -> None:
        entry = match.entry
        self.asked_shapes.add(shape := self._current_keys(entry).shape)
        if entry.seq not in self.repeats.rules:
            self._waiting[shape].remove(entry)
            self._slots.pop(entry.seq, None)
            self._other_headers.pop(entry.seq, None)
        self.repeats.took(entry)
        self.report.matched += entry.seq not in self.asked
        self.asked.add(entry.seq)
        self.on_take(entry)
        if match.comparison is not None:
            self.accept(entry, match.comparison)
        if match.on_take is not None:
            match.on_take()

    def notice_answer(self, response: Response) -> None:
        """Bind the folders that a recorded answer names, as a tool's may before any request has."""
        for old, new in self._places.folders_in(response):
            self.bindings.move(old, new)

    def compare(self, recorded: Slots, moment: float, received: Slots) -> Comparison:
        """`moment` is when the recorded request was made, in seconds after its run began."""
        header = self.cassette.header
        then = Now(header.time, header.time + moment, header.utc_offset)
        return self.bindings.compare(recorded, then, received, self._present())

    def compare_secrets(self, recorded: Reading, received: Reading) -> SecretComparison:
        if not received.held:
            return SecretComparison()
        ignored = {place[0] for place in received.slots if place[1] is None}
        return self.secrets.compare(recorded.holding_secrets(), received.holding_secrets(), received.held, ignored)

    def accept(self, entry: Entry, comparison: Comparison) -> None:
        self.bindings.commit(comparison)
        if comparison.secrets is not None:
            self.secrets.commit(comparison.secrets)
            self.report.tolerated += [Tolerated(entry.seq, each, GUESSED_SECRET) for each in comparison.secrets.changes]
        # A chat repeats its history, and with it each difference. It is reported where it first came.
        for excuse in [each for each in comparison.excuses if id(each) not in self._reported]:
            steps, expected, received, rule = excuse.steps, excuse.expected, excuse.received, excuse.rule
            if len(comparison.excuses) > 2:
                self._reported[id(excuse)] = excuse
            if (seen := (steps, repr(expected), repr(received))) not in self._tolerated:
                self._tolerated.add(seen)
                self.report.tolerated.append(
                    Tolerated(entry.seq, Difference(steps, plain(expected), plain(received)), rule)
                )

    def diverge(self, divergence: Divergence) -> Divergence:
        """Add a divergence to the report, with its values as the agent sent them."""
        if self.bindings.renamed:
            divergence = replace(divergence, differences=[*map(self._as_sent, divergence.differences)])
        self.report.divergences.append(divergence)
        return divergence

    def _as_sent(self, difference: Difference) -> Difference:
        if (
            not isinstance(received := difference.received, str)
            or (sent := self.bindings.as_sent(received)) == received
        ):
            return difference
        return replace(difference, received=sent)

    def _recorded_slots(self, entry: Entry) -> Slots:
        if entry.seq not in self._slots:
            self._slots[entry.seq] = self.recorded(entry).slots
        return self._slots[entry.seq]

    def _candidates(self, reading: Reading) -> list[Entry]:
        """The events with this request's shape, the likeliest first."""
        entries = self._waiting.get(reading.keys.shape, [])
        if reading.keys.shape in self._repeating:
            entries = self.repeats.in_turn(entries)
        if len(entries) < 2 or not self._distance(entries[0], reading):
            return entries
        same = [entry for entry in entries if self._recorded_headers(entry) == reading.other_headers]
        return [*same, *sorted(entries[:_TIES], key=lambda entry: self._distance(entry, reading)), *entries[_TIES:]]

    def _distance(self, entry: Entry, reading: Reading) -> int:
        """How many other headers differ. One that holds the time says nothing about which event is meant."""
        return sum(not find_moments(str(each.received)) for each in self._changed_headers(entry, reading))

    def _secret_distance(self, entry: Entry, reading: Reading) -> int:
        comparison = self.compare_secrets(self.recorded(entry), reading)
        return len(comparison.changes) + len(comparison.conflicts)

    def _changed_headers(self, entry: Entry, reading: Reading) -> list[Difference]:
        if not self.keyer.standard.compares_other_headers:
            return []
        old, new = self._recorded_headers(entry), reading.other_headers
        pairs = {name: (old.get(name, ABSENT), new.get(name, ABSENT)) for name in differing(old, new)}
        return [Difference(("headers", name), *pair, whole=pair) for name, pair in pairs.items()]

    def _recorded_headers(self, entry: Entry) -> dict[str, str]:
        if entry.seq not in self._other_headers:
            self._other_headers[entry.seq] = self.keyer.headers.others(entry.request().headers)
        return self._other_headers[entry.seq]

    def _use_reserve(self) -> None:
        """Bring in the rules for places and tools' output. Recordings, and replays that match, never pay for them."""
        self._has_reserve = False
        self.forget_chats()
        self.keyer = self.keyer.widened([*self._places.rules(), *tool_output_rules(self.keyer.format)])
        left = [entry for entries in self._waiting.values() for entry in entries]
        self._by_raw, self._waiting, self._repeating = {}, {}, set()
        for entry in left:
            if not self._unkeyed.add(entry, self.keyer):
                self._key_with_reserve(entry)

    def _current_keys(self, entry: Entry) -> Keys:
        if entry.seq in self._unkeyed.numbers:
            self._key_like(self.recorded(entry).form)
        return self.keys(entry)

    def _key_like(self, form: Form) -> None:
        for entry in self._unkeyed.take_like(form) if self._unkeyed.numbers else ():
            self._key_with_reserve(entry)

    def _key_with_reserve(self, entry: Entry) -> None:
        self._rekeyed[entry.seq] = self.recorded(entry).keys._replace(raw=self.keys(entry).raw)
        self._index(entry)

    def _rekey(self, entries: list[Entry]) -> set[int]:
        """Derive keys under rules that are not those of the recording. Returns the events that are now background."""
        background = set()
        for entry in entries:
            self._rekeyed[entry.seq] = self.keyer.keys(request := entry.request())
            if self.keyer.is_optional(request):
                background.add(entry.seq)
        return background

    def _index(self, entry: Entry) -> None:
        keys = self.keys(entry)
        waiting = self._by_raw[keys.raw] = self._waiting.setdefault(keys.shape, [])
        insort(waiting, entry, key=lambda each: each.seq)
        if entry.seq in self.repeats.rules:
            self._repeating.add(keys.shape)


def _is_other_credential(header: Difference) -> bool:
    name, values = str(header.steps[1]), (header.expected, header.received)
    return any(isinstance(value, str) and holds_issued_credential(name, value) for value in values)


def _excuse(header: Difference) -> Excuse:
    uncounted = f'a header that does not count, unless match_headers = ["{header.steps[1]}"]'
    rule = RACED_LOGIN if _is_other_credential(header) else uncounted
    return Excuse(header.steps, True, header.expected, header.received, rule)
