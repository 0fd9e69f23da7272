"""Builds events from records. Lookup keys are read at once; requests and responses are unpacked on demand."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from retape.store.body import Body, Kept, Spool, fetch
from retape.store.events import (
    Ending,
    Event,
    Headers,
    Keys,
    Kind,
    Message,
    MessageType,
    Origin,
    Request,
    Response,
    Role,
    Sender,
    Source,
)
from retape.store.framing import Damage, UnsoundError
from retape.store.items import ItemTable, JoinedBody
from retape.store.metadata import Header, Seal
from retape.store.records import (
    ADDED_FIELDS,
    MALFORMED,
    Record,
    added_fields,
    from_plain_record,
    seconds,
    typed,
    unpack,
)

_NOTHING_ADDED: Mapping[str, Any] = {}
_KINDS = {kind.value: kind for kind in Kind}

# Replay seldom needs a recorded request, only its keys, so requests leave memory first.
_REQUEST_BUDGET = 4 << 20
_RESPONSE_BUDGET = 8 << 20


class Parts:
    """What came in `part` records: segments of large bodies, chunks of streams, messages."""

    __slots__ = ("latest", "messages", "pieces", "request", "response")

    def __init__(self) -> None:
        self.request, self.response, self.latest = Body(), Body(), 0.0
        self.messages: list[tuple[Sender, MessageType, list[Kept], float]] = []
        self.pieces: list[Kept] = []  # of a message that is not complete yet

    def add(self, record: Record, spool: Spool) -> None:
        for side, body in (("request", self.request), ("response", self.response)):
            for at, data in record.get(side, ()):
                body.refer(spool.keep(typed(data, bytes)), len(data), at := seconds(at))
                self.latest = max(self.latest, at)
        if "message" in record:
            at, sender, type_, data = record["message"]
            self.pieces.append(spool.keep(typed(data, bytes)))
            if not record.get("more"):
                self.messages.append((Sender(sender), MessageType(type_), self.pieces, at := seconds(at)))
                self.pieces, self.latest = [], max(self.latest, at)


class Entry:
    """An event of an open cassette. `added` has the values that were stored for `records.ADDED_FIELDS`."""

    __slots__ = (
        "_joined", "_request", "_response", "_trailers", "added", "delay", "detail", "end", "ending", "keys", "kind",
        "model", "operation", "origin", "parts", "protocol", "role", "seq", "source", "start", "within",
    )  # fmt: skip

    def __init__(self, record: Record, origin: Origin, requests: Spool, responses: Spool, items: ItemTable) -> None:
        self.seq: int = record["seq"]
        self.kind = _KINDS[record["kind"]]
        self.operation = sys.intern(record["operation"])
        self.model = sys.intern(record["model"]) if "model" in record else None
        self.origin = origin
        self.protocol = sys.intern(record["protocol"])
        self.source = Source(record["source"]) if "source" in record else Source.CASSETTE
        self.role = Role(record["role"]) if "role" in record else Role.STEP
        normal, raw, request, response = record["hash"], record["raw"], record["request"], record.get("response", b"")
        shape = record.get("shape", normal)
        if not (type(normal) is type(raw) is type(shape) is type(request) is type(response) is bytes):
            raise TypeError("not bytes")
        if type(self.seq) is not int:
            raise TypeError("not a step")
        self.keys = tuple.__new__(Keys, (normal, raw, shape, record.get("binds") is True))  # twice as fast as Keys()
        self.start = seconds(record["start"])
        self.end = self.start
        self.delay = seconds(record["delay"]) if "delay" in record else 0.0
        self.ending = Ending.INTERRUPTED
        self.detail = ""
        self.within: int | None = None
        self.parts: Parts | None = None
        self.added = added_fields(record) if ADDED_FIELDS and record.keys() & ADDED_FIELDS else _NOTHING_ADDED
        self._trailers: bytes | None = None
        self._request = requests.keep(request)
        self._joined = (items, typed(record["joined"], int)) if "joined" in record else None
        self._response = responses.keep(response) if response else None

    @property
    def accepted(self) -> bool:
        return self.added.get("accepted") is True

    @property
    def joined_size(self) -> int:
        """The size of the request's body if that is stored by its items, and otherwise 0."""
        return self._joined[1] if self._joined else 0

    def close(self, record: Record) -> None:
        self.end = seconds(record["end"])
        self.ending = Ending(record["ending"]) if "ending" in record else Ending.COMPLETE
        if "detail" in record:
            self.detail = typed(record["detail"], str)
        if "within" in record:
            self.within = typed(record["within"], int)
        if "trailers" in record:
            self._trailers = typed(record["trailers"], bytes)
        if "role" in record:
            self.role = Role(record["role"])
        if ADDED_FIELDS and record.keys() & ADDED_FIELDS:
            self.added = {**self.added, **added_fields(record)}

    def request(self) -> Request:
        try:
            fields = unpack(fetch(self._request))
            if self._joined:
                body: Body = JoinedBody(fields["pieces"], *self._joined)
            else:
                body = _body(fields["chunks"], self.parts.request if self.parts else None)
            method, target = typed(fields["method"], str), typed(fields["target"], str)
            return Request(method, self.origin, target, _headers(fields["headers"]), body)
        except MALFORMED:
            raise self._malformed() from None

    def response(self) -> Response | None:
        if self._response is None:
            return None
        try:
            fields = unpack(fetch(self._response))
            return Response(
                typed(fields["status"], int),
                _headers(fields["headers"]),
                _body(fields["chunks"], self.parts.response if self.parts else None),
                typed(fields["reason"], str),
                _headers(unpack(self._trailers)) if self._trailers else [],
                typed(fields["coding"], str),
                seconds(fields["at"]),
            )
        except MALFORMED:
            raise self._malformed() from None

    def messages(self) -> list[Message]:
        kept = self.parts.messages if self.parts else ()
        return [Message(sender, type_, b"".join(map(fetch, pieces)), at) for sender, type_, pieces, at in kept]

    def event(self) -> Event:
        return Event(
            seq=self.seq,
            kind=self.kind,
            operation=self.operation,
            request=self.request(),
            response=self.response(),
            keys=self.keys,
            start=self.start,
            end=self.end,
            ending=self.ending,
            detail=self.detail,
            model=self.model,
            source=self.source,
            role=self.role,
            within=self.within,
            protocol=self.protocol,
            messages=self.messages(),
            delay=self.delay,
            **self.added,
        )

    def _malformed(self) -> UnsoundError:
        return UnsoundError(f"the cassette is damaged: event {self.seq} is malformed. Record the run again.")


def _headers(pairs: Any) -> Headers:
    headers = [(name, value) for name, value in pairs if type(name) is type(value) is str]
    if len(headers) < len(pairs):
        raise TypeError("not text")
    return headers


def _body(inline: Any, parts: Body | None) -> Body:
    if parts is not None and not inline:
        return parts
    body = Body()
    for at, data in inline:
        body.refer(typed(data, bytes), len(data), seconds(at))
    return body


class Contents:
    """Collects a cassette's records in order. Unknown record types and unknown fields are ignored."""

    def __init__(self, format_: int) -> None:
        self._format = format_
        self.header: Header | None = None
        self.seal: Seal | None = None
        self._entries: dict[int, Entry] = {}
        self._parts: dict[int, Parts] = {}
        self._origins: dict[tuple[Any, ...], Origin] = {}
        self._requests = Spool(_REQUEST_BUDGET)
        self._responses = Spool(_RESPONSE_BUDGET)
        self._items = ItemTable()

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
            case "items":
                self._items.add(record)
            case "end":
                self._entries[record["seq"]].close(record)
            case "header":
                self.header = from_plain_record(Header, record | {"format": self._format})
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
        entry = Entry(record, origin, self._requests, self._responses, self._items)
        if self._entries.setdefault(entry.seq, entry) is not entry:
            raise Damage(f"event {entry.seq} appears twice")
        if "end" in record:
            entry.close(record)
