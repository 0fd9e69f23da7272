"""Finding the event that answers a request. Each event answers once, and lookup is by hash."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from retape.jsontext.canonical import plain
from retape.matching.clock import Now
from retape.matching.keys import Keyer, Reading
from retape.matching.noise import Slots
from retape.matching.report import Difference, Divergence, Report, Tolerated
from retape.matching.tolerance import Bindings, Comparison
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Keys, Request, Role


@dataclass(slots=True)
class Match:
    entry: Entry
    comparison: Comparison | None = None
    """None if the request was the recorded one, with nothing to tolerate or bind."""


class Matcher:
    def __init__(self, cassette: Cassette, keyer: Keyer, clock: Callable[[], float] = time.time) -> None:
        self.cassette, self.keyer = cassette, keyer
        self.report = Report(cassette.header.run_id, len(cassette.entries))
        self.bindings = Bindings()
        self._clock, self._began = clock, clock()
        self._tolerated: set[tuple[object, ...]] = set()
        self._slots: dict[int, Slots] = {}
        self._rekeyed: dict[int, Keys] = {}
        entries = [entry for entry in cassette.entries if entry.role is not Role.KEPT]
        self.steps = [entry for entry in entries if entry.role is Role.STEP]
        if cassette.header.normalisation != keyer.name:
            self._rekey(entries)
        self._by_raw: dict[bytes, list[Entry]] = {}
        self._waiting: dict[bytes, list[Entry]] = {}
        for entry in entries:
            keys = self.keys(entry)
            waiting = self._by_raw[keys.raw] = self._waiting.setdefault(keys.shape, [])
            waiting.append(entry)
        self.maybe_nested = [entry for entry in entries if entry.role is Role.OPTIONAL and entry.within is not None]
        self.asked: set[int] = set()

    def keys(self, entry: Entry) -> Keys:
        return self._rekeyed[entry.seq] if self._rekeyed else entry.keys

    def find_verbatim(self, raw: bytes) -> Match | None:
        """A request spelled exactly as a redacted one needs neither redacting nor normalising."""
        waiting = self._by_raw.get(raw)
        if not waiting or self.bindings.renamed:
            return None
        keys = self.keys(entry := waiting[0])
        return Match(entry) if keys.raw == raw and not keys.binds and entry.within is None else None

    def read(self, request: Request) -> Reading:
        """For a redacted request."""
        return self.keyer.read(self.bindings.as_recorded(request), raw=b"")

    def find(self, reading: Reading, is_early: Callable[[Entry], object] = lambda _: False) -> Match | None:
        """`is_early` tells whether an event is out of order if it is asked for now."""
        nested = None
        for entry in self._waiting.get(reading.keys.shape, ()):
            if self.keys(entry).normal == reading.keys.normal and not reading.keys.binds:
                match = Match(entry)
            elif (comparison := self.compare(self._recorded_slots(entry), entry.start, reading.slots)).holds:
                match = Match(entry, comparison)
            else:
                continue
            # A call made inside a boundary is not made again, and must not answer for a later, equal one.
            if entry.within not in self.asked:
                return nested if nested and is_early(entry) else match
            nested = nested or match
        return nested

    def was_recorded(self, reading: Reading) -> bool:
        """Whether the cassette held such a request, even if its answers are used up."""
        return reading.keys.shape in self._waiting

    def take(self, match: Match) -> None:
        entry = match.entry
        self._waiting[self.keys(entry).shape].remove(entry)
        self._slots.pop(entry.seq, None)
        self.asked.add(entry.seq)
        self.report.matched += 1
        if match.comparison is not None:
            self.accept(entry, match.comparison)

    def compare(self, recorded: Slots, moment: float, received: Slots) -> Comparison:
        """`moment` is when the recorded request was made, in seconds after its run began."""
        header = self.cassette.header
        then = Now(header.time, header.time + moment, header.utc_offset)
        now = Now(self._began, self._clock(), time.localtime().tm_gmtoff)
        return self.bindings.compare(recorded, then, received, now)

    def accept(self, entry: Entry, comparison: Comparison) -> None:
        self.bindings.commit(comparison)
        for steps, _, expected, received, rule in comparison.excuses:
            # A chat repeats its history, and with it each difference. It is reported where it first came.
            if (seen := (steps, repr(expected), repr(received))) not in self._tolerated:
                self._tolerated.add(seen)
                self.report.tolerated.append(
                    Tolerated(entry.seq, Difference(steps, plain(expected), plain(received)), rule)
                )

    def diverge(self, divergence: Divergence) -> Divergence:
        """Add a divergence to the report, with its values as the agent sent them."""
        differences = [
            replace(each, received=self.bindings.as_sent(each.received)) if isinstance(each.received, str) else each
            for each in divergence.differences
        ]
        self.report.divergences.append(divergence := replace(divergence, differences=differences))
        return divergence

    def _recorded_slots(self, entry: Entry) -> Slots:
        if entry.seq not in self._slots:
            self._slots[entry.seq] = self.keyer.slots(entry.request())
        return self._slots[entry.seq]

    def _rekey(self, entries: list[Entry]) -> None:
        """The rules are not those of the recording, so its keys do not hold."""
        optional = set()
        for entry in entries:
            request = entry.request()
            self._rekeyed[entry.seq] = self.keyer.keys(request)
            if self.keyer.is_optional(request):
                optional.add(entry.seq)
        self.steps = [entry for entry in self.steps if entry.seq not in optional]
