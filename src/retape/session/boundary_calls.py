"""The HTTP exchange by which a function that is a boundary is recorded and replayed.

    POST …/calls/NAME   {"kind", "version", "arguments"}
        replay:  {"result": …} or {"error": …}
        record:  {"call": N}; the client runs the function, and reports
    POST …/results/N    {"result": …} or {"error": …}

docs/boundaries.md specifies it for other languages.
"""

from __future__ import annotations

import asyncio
import json
import re
from typing import Any

from retape.errors import InputError
from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.route import Route
from retape.store.events import BOUNDARY, Headers, Kind, Request, Response

PREFIX = "/_retape/"
JSON: Headers = [("content-type", "application/json")]

_PATH = re.compile(r"/_retape/(calls|results)/([^?]+)(?:\?(.*))?")


class BoundaryCall(Exchange):
    """A call of a function, as the request `CALL retape://boundary/NAME`. `carrier` is the POST that brought it."""

    def __init__(self, carrier: Exchange, name: str, query: str, sent: Request) -> None:
        super().__init__(
            carrier.connection, Route(BOUNDARY.scheme, (BOUNDARY.host, BOUNDARY.port), False), "CALL", f"/{name}", JSON
        )
        self.carrier: Exchange | None = carrier
        """None once the agent has been told to run the function, as it then has the answer itself."""
        self.body = sent.body
        self.inbox.close()
        self.alone = "alone=true" in query.split("&")
        """Nothing else in the agent is running, so all calls during this one are its own."""
        self.caller = found[1] if (found := re.search(r"(?:^|&)caller=([^&]+)", query)) else None
        """Calls that name one caller are never inside each other, however they overlap."""
        self.returned = asyncio.Event()

    def start(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        self.started = True
        if self.carrier is not None:
            # A recorded exception has the status 500, and is an answer like any other to the client that asked.
            self.carrier.start(200 if status == 500 else status, reason, headers, length)

    def write(self, data: bytes) -> None:
        if self.carrier is not None:
            self.carrier.write(data)

    def end(self, data: bytes = b"", trailers: Headers | None = None) -> None:
        self.ended = True
        if self.carrier is not None:
            self.carrier.end(data, trailers)

    def abort(self, *, reset: bool) -> None:
        self.ended = True
        if self.carrier is not None:
            self.carrier.abort(reset=reset)

    def detach(self) -> Connection:
        raise _bad_call("it cannot take over its connection")


class BoundaryCalls:
    """A run's end of the exchange."""

    def __init__(self) -> None:
        self.running: dict[int, BoundaryCall] = {}
        """The calls whose functions the agent is running."""
        self._count = 0

    async def receive(self, exchange: Exchange) -> BoundaryCall | None:
        """Return the call that `exchange` brings. If it brings a result, finish that call with it."""
        found = _PATH.fullmatch(exchange.target)
        if found is None or exchange.method != "POST":
            raise _bad_call("the routes are POST calls/NAME and POST results/NUMBER")
        route, name, sent = found[1], found[2], await exchange.read_request()
        document = _document(sent)
        if route == "calls":
            if document.get("kind") not in list(Kind) or "arguments" not in document:
                raise _bad_call(f"a call needs 'arguments', and a 'kind' out of: {', '.join(Kind)}")
            return BoundaryCall(exchange, name, found[3] or "", sent)
        if ("result" in document) == ("error" in document):
            raise _bad_call("a result needs either 'result' or 'error'")
        call = self.running.get(int(name)) if name.isdecimal() else None
        if call is None or call.started:
            raise _bad_call(f"no call {name[:20]} is open")
        try:
            await call.respond(Response(500 if "error" in document else 200, JSON, sent.body))
        finally:
            call.returned.set()
        exchange.answer(204, [], b"")
        return None

    async def run(self, call: BoundaryCall) -> None:
        """Go live: tell the agent to run the function, and wait until it has reported the result."""
        assert call.carrier is not None
        self._count = number = self._count + 1
        self.running[number] = call
        carrier, call.carrier = call.carrier, None
        carrier.answer(200, JSON, b'{"call": %d}' % number)
        try:
            await call.returned.wait()
        finally:
            del self.running[number]


def _document(sent: Request) -> dict[str, Any]:
    try:
        document = None if sent.body.is_large else json.loads(sent.body.read())
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise _bad_call("its body must be a JSON object of at most 32 MB")
    return document


def _bad_call(problem: str) -> InputError:
    return InputError(f"a boundary call is malformed: {problem}. See docs/boundaries.md.")
