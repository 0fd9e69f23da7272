"""An event as the reader holds it: what lookup needs is at hand, and the rest is unpacked on demand."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any

from retape.errors import CassetteError
from retape.store.body import Body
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
from retape.store.records import Record, unpack
from retape.store.spool import Kept, Spool, fetch

MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)
"""What reading a record of the wrong shape raises."""

_KINDS = {kind.value: kind for kind in Kind}


@dataclass(slots=True)
class Parts:
    """What came in `part` records: segments of large bodies, chunks of streams, messages."""

    request: Body = field(default_factory=Body)
    response: Body = field(default_factory=Body)
    messages: list[tuple[Sender, MessageType, Kept, float]] = field(default_factory=list)
    latest: float = 0.0

    def add(self, record: Record, spool: Spool) -> None:
        for side, body in (("request", self.request), ("response", self.response)):
            for at, data in record.get(side, ()):
                body.refer(spool.keep(data), len(data), at / 1e6)
                self.latest = max(self.latest, at / 1e6)
        if "message" in record:
            at, sender, type_, data = record["message"]
            self.messages.append((Sender(sender), MessageType(type_), spool.keep(data), at / 1e6))
            self.latest = max(self.latest, at / 1e6)


class Entry:
    __slots__ = (
        "_request", "_response", "_trailers", "detail", "end", "ending", "keys", "kind", "model", "operation",
        "origin", "parts", "protocol", "role", "seq", "source", "start", "within",
    )  # fmt: skip

    def __init__(self, record: Record, origin: Origin, requests: Spool, responses: Spool) -> None:
        self.seq: int = record["seq"]
        self.kind = _KINDS[record["kind"]]
        self.operation = sys.intern(record["operation"])
        self.model = sys.intern(record["model"]) if "model" in record else None
        self.origin = origin
        self.protocol = sys.intern(record["protocol"])
        self.source = Source(record["source"]) if "source" in record else Source.CASSETTE
        self.role = Role(record["role"]) if "role" in record else Role.STEP
        self.keys = Keys(
            record["hash"], record["raw"], record.get("shape", record["hash"]), "binds" in record
        )
        self.start: float = record["start"] / 1e6
        self.end = self.start
        self.ending = Ending.INTERRUPTED
        self.detail = ""
        self.within: int | None = None
        self.parts: Parts | None = None
        self._trailers: list[list[str]] | None = None
        self._request = requests.keep(record["request"])
        self._response = responses.keep(record["response"]) if "response" in record else None

    def close(self, record: Record) -> None:
        self.end = record["end"] / 1e6
        self.ending = Ending(record["ending"]) if "ending" in record else Ending.COMPLETE
        self.detail = record.get("detail", "")
        self.within = record.get("within")
        self._trailers = record.get("trailers")
        if "role" in record:
            self.role = Role(record["role"])

    def request(self) -> Request:
        try:
            fields = unpack(fetch(self._request))
            body = _body(fields["chunks"], self.parts and self.parts.request)
            return Request(fields["method"], self.origin, fields["target"], _headers(fields["headers"]), body)
        except MALFORMED:
            raise self._malformed() from None

    def response(self) -> Response | None:
        if self._response is None:
            return None
        try:
            fields = unpack(fetch(self._response))
            return Response(
                fields["status"],
                _headers(fields["headers"]),
                _body(fields["chunks"], self.parts and self.parts.response),
                fields["reason"],
                _headers(self._trailers) if self._trailers else [],
                fields["coding"],
                fields["at"] / 1e6,
            )
        except MALFORMED:
            raise self._malformed() from None

    def messages(self) -> list[Message]:
        kept = self.parts.messages if self.parts else ()
        return [Message(sender, type_, fetch(data), at) for sender, type_, data, at in kept]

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
        )

    def _malformed(self) -> CassetteError:
        return CassetteError(f"the cassette is damaged: event {self.seq} is malformed. Record the run again.")


def _headers(pairs: Any) -> Headers:
    return [(name, value) for name, value in pairs]


def _body(inline: Any, parts: Body | None) -> Body:
    if parts is not None and not inline:
        return parts
    body = Body()
    for at, data in inline:
        body.refer(data, len(data), at / 1e6)
    return body
