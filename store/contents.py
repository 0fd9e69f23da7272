"""Putting records together. A record of an unknown type is skipped, like an unknown field."""

from __future__ import annotations

from typing import Any

from retape.store.cassette import Header, Seal
from retape.store.entry import Entry, Parts
from retape.store.events import Ending, Origin
from retape.store.framing import Damage
from retape.store.records import Record, from_plain_record, typed
from retape.store.spool import Spool

# Replay seldom needs a recorded request, only its keys, so requests leave memory first.
_REQUEST_BUDGET = 4 << 20
_RESPONSE_BUDGET = 8 << 20


class Contents:
    def __init__(self) -> None:
        self.header: Header | None = None
        self.seal: Seal | None = None
        self._entries: dict[int, Entry] = {}
        self._parts: dict[int, Parts] = {}
        self._origins: dict[tuple[Any, ...], Origin] = {}
        self._requests = Spool(_REQUEST_BUDGET)
        self._responses = Spool(_RESPONSE_BUDGET)

    def add(self, record: Record) -> None:
        type_ = record["type"]
        if (self.header is None) != (type_ == "header"):
            raise Damage("its header is out of place")
        if self.seal is not None:
            raise Damage("records follow its seal")
        match type_:
            case "event":
                self._add_event(record)
            case "part":
                parts = self._parts.get(seq := record["seq"]) or self._parts.setdefault(seq, Parts())
                parts.add(record, self._requests if "request" in record else self._responses)
            case "end":
                self._entries[record["seq"]].close(record)
            case "header":
                self.header = from_plain_record(Header, record)
                if abs(self.header.utc_offset) >= 86400:
                    raise ValueError("not an offset from UTC")
            case "seal":
                self.seal = from_plain_record(Seal, record)

    def entries(self) -> list[Entry]:
        for seq, parts in self._parts.items():
            if entry := self._entries.get(seq):
                entry.parts = parts
                if entry.ending is Ending.INTERRUPTED:
                    entry.end = max(entry.end, entry.start + parts.latest)
        return [self._entries[seq] for seq in sorted(self._entries)]

    def _add_event(self, record: Record) -> None:
        origin = self._origins.get(spelled := tuple(record["origin"]))
        if origin is None:
            scheme, host, port = spelled
            origin = self._origins[spelled] = Origin(typed(scheme, str), typed(host, str), typed(port, int))
        entry = Entry(record, origin, self._requests, self._responses)
        if self._entries.setdefault(entry.seq, entry) is not entry:
            raise Damage(f"event {entry.seq} appears twice")
        if "end" in record:
            entry.close(record)
