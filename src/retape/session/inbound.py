"""The request that a server was sent, as an event that a replay sends again.

It is kept as the event's response. The server receives it, as it does an API's answer, and redaction tells what an
agent receives from what it makes.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from retape.errors import CassetteError
from retape.jsontext.values import dig, parse_body, string
from retape.store.body import Body
from retape.store.cassette import Cassette
from retape.store.events import Headers, Kind, Request, Response, Role, header, without
from retape.store.inbound import INCOMPLETE, SERVER, inbound_entry

if TYPE_CHECKING:
    from retape.session.recorder import Recorder

LINGER = 2.0
"""A call that begins this soon after the response, or after the request's last call, is still the request's."""

ATTRIBUTION_FIX = (
    "Add Retape's middleware to the server, or OpenTelemetry. "
    "Put a call that neither follows in a boundary. List one that is no request's under [[background]]."
)
SHARED_WORKER_FIX = "If a worker or a batcher calls for several requests, put the hand-over in a boundary."

_URL = "retape-url"
"""The header that holds the path and query. They follow `_BASE`, so that redaction reads them as a URL."""
_BASE = "http://server/"


@dataclass(frozen=True, slots=True)
class InboundRequest:
    method: str
    target: str
    headers: Headers
    """Without hop-by-hop headers."""
    body: Body
    port: int
    """Where the server listens."""
    left_after: float | None = None
    """Seconds after which the client hung up, if it did so before the response was whole."""

    def write(self, recorder: Recorder) -> None:
        arguments = {"method": self.method, "port": self.port, "leftAfter": self.left_after}
        asked = {
            "kind": Kind.INPUT,
            "arguments": {name: value for name, value in arguments.items() if value is not None},
        }
        pending = recorder.open()
        event = pending.ask(Request("CALL", SERVER, "/request", [], Body.of(json.dumps(asked).encode())))
        pending.answer(Response(200, [(_URL, _BASE + self.target.removeprefix("/")), *without(self.headers, _URL)]))
        for chunk in self.body.chunks():
            pending.add(chunk.data)
        assert event.response is not None
        event.role, event.operation = Role.KEPT, f"{self.method} {_target(event.response).partition('?')[0]}"
        pending.close()


@dataclass(frozen=True, slots=True)
class Visit:
    """What a run against a per-request cassette does to its server."""

    request: InboundRequest
    tail: float
    """For how many seconds the recorded calls went on after the response."""
    incomplete: str | None

    @classmethod
    def read(cls, cassette: Cassette) -> Visit | None:
        """None for the cassette of a command that is no server."""
        entry = inbound_entry(cassette)
        if entry is None:
            return None
        asked, sent = parse_body(entry.request().body), entry.response()
        method = string(asked, "arguments", "method")
        port, left_after = dig(asked, "arguments", "port"), dig(asked, "arguments", "leftAfter")
        if sent is None or not method or type(port) is not int or not 0 < port < 65536:
            raise CassetteError(
                f"step {entry.seq} of {cassette.name} is no request that can be sent. Use the original."
            )
        left_after = float(left_after) if isinstance(left_after, int | float) else None
        request = InboundRequest(method, _target(sent), without(sent.headers, _URL), sent.body, port, left_after)
        answered = max(each.end for each in cassette.entries if each.origin == SERVER)
        tail = max(each.end for each in cassette.entries) - answered
        return cls(request, tail, cassette.header.labels.get(INCOMPLETE))


def _target(sent: Response) -> str:
    return "/" + (header(sent.headers, _URL) or "").removeprefix(_BASE)
