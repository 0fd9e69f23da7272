"""Drives a server under a per-request cassette: sends it the request, gives the session its response, and stops it."""

from __future__ import annotations

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable
from typing import Protocol, runtime_checkable

import h11

from retape.errors import CassetteError
from retape.proxy.connection import Connection, adopt
from retape.proxy.exchange import HOP_BY_HOP, Exchange, text_headers, wire_headers, wire_text
from retape.proxy.route import Route
from retape.sandbox.child import Child
from retape.session.handlers import Handler, Unanswered
from retape.session.inbound import ATTRIBUTION_FIX, LINGER, SHARED_WORKER_FIX, InboundRequest, Visit
from retape.session.recorder import Recorder
from retape.session.server_response import ServerResponse
from retape.session.session import Session
from retape.store.body import Body
from retape.store.events import Headers, Request, Response, Role, header, without
from retape.terminal import one_line

_LOOK_EVERY = 0.02
_SLOW_START = 15.0
_QUIET = 0.1
_SLACK = 0.5
_BUSY = 10.0
"""How long a server that never rests, or that keeps a stream open, gets for the calls after its response."""
_GRACE = 5.0


@runtime_checkable
class _Writing(Protocol):
    """A session that writes a cassette. It keeps today's response, where a replay compares it."""

    recorder: Recorder


class Driver:
    def __init__(self, child: Child, session: Session, visit: Visit, running: asyncio.Task[int]) -> None:
        """`running` ends when the server does."""
        self._child, self._session, self._visit, self._running = child, session, visit, running

    async def run(self) -> bool:
        """Returns once the server has ended: True if it took the request. Its own exit code then says nothing."""
        try:
            return await self._visit_server()
        except Exception as error:
            self._session.fail(error)
            return False
        finally:
            if not self._running.done() and not self._child.interrupted:
                self._child.signal(signal.SIGTERM)
                if (await asyncio.wait([self._running], timeout=_GRACE))[1]:
                    self._child.kill()

    async def _visit_server(self) -> bool:
        session, request = self._session, self._visit.request
        if self._visit.incomplete:
            lack = one_line(self._visit.incomplete)
            session.warn(f"this cassette may be incomplete: {lack}. {ATTRIBUTION_FIX} {SHARED_WORKER_FIX}")
        connection = await self._connect()
        if connection is None:
            return False
        recorder = session.recorder if isinstance(session, _Writing) else None
        if recorder is not None:
            request.write(recorder)
        with contextlib.closing(connection):
            response = await self._ask(connection, request)
        if self._child.interrupted:
            return False
        if request.left_after is not None:
            session.warn("the recorded client hung up before the response was whole, so the response is not compared.")
        if recorder is not None:
            response.write(recorder, Role.STEP if request.left_after is None else Role.KEPT)
            if request.left_after is None:
                session.note_response(response.as_request())
        elif request.left_after is None:
            await session.handle(_ResponseStep(connection, response.as_request()))
        answered, tail = time.monotonic(), self._visit.tail
        patience = min(tail, LINGER) + _SLACK if tail else _QUIET
        await self._until(
            lambda: min(session.quiet_for, time.monotonic() - answered) > patience and self._rests(), 2 * tail + _BUSY
        )
        session.handler = _Stopping(session.handler, session, header(request.headers, "traceparent") or "")
        return not self._child.interrupted

    async def _connect(self) -> Connection | None:
        port = next(iter(self._session.spec.settings.publish), self._visit.request.port)
        slow = time.monotonic() + _SLOW_START
        while not self._running.done():
            if sock := self._child.connect(port):
                return await adopt(sock)
            if time.monotonic() > slow:
                self._session.warn(f"the server does not listen on port {port} yet. If it uses another: --publish PORT")
            await asyncio.sleep(_LOOK_EVERY)
        self._session.warn(f"the command ended without listening on port {port}, so the request was not sent.")
        return None

    async def _ask(self, connection: Connection, request: InboundRequest) -> ServerResponse:
        client = h11.Connection(h11.CLIENT, max_incomplete_event_size=1 << 20)
        connection.write(_spelled(client, request))
        reading = asyncio.create_task(_read_response(client, connection))
        if request.left_after is not None:
            await asyncio.wait([reading], timeout=request.left_after + _SLACK)
            await self._until(lambda: reading.done() or self._rests(), _BUSY)
            connection.transport.abort()
        return await reading

    def _rests(self) -> bool:
        return self._session.agent_is_idle() is not False

    async def _until(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._running.done() and not condition() and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_EVERY)


def _spelled(client: h11.Connection, request: InboundRequest) -> bytes:
    headers = without(request.headers, *HOP_BY_HOP, "expect", "content-length")
    if header(headers, "host") is None:
        headers.insert(0, ("host", f"localhost:{request.port}"))
    if request.body.size or header(request.headers, "content-length"):
        headers.append(("content-length", str(request.body.size)))
    fields = [(name, value.strip()) for name, value in wire_headers(headers)]
    try:
        head = h11.Request(method=wire_text(request.method), target=wire_text(request.target), headers=fields)
        return b"".join(client.send(each) or b"" for each in (head, h11.Data(request.body.read()), h11.EndOfMessage()))
    except h11.LocalProtocolError as error:
        raise CassetteError(f"the cassette's request is not valid HTTP ({error}), so it cannot be sent.") from None


async def _read_response(client: h11.Connection, connection: Connection) -> ServerResponse:
    head, body = None, Body()
    with contextlib.suppress(h11.RemoteProtocolError):
        while not isinstance(event := client.next_event(), h11.ConnectionClosed):
            if event is h11.NEED_DATA:
                client.receive_data(await connection.inbox.read())
            elif isinstance(event, h11.Response):
                head = Response(event.status_code, text_headers(event.headers))
            elif isinstance(event, h11.Data):
                body.append(bytes(event.data))
            elif isinstance(event, h11.EndOfMessage):
                return ServerResponse(head, body, cut=False)
    return ServerResponse(head, body, cut=True)


class _ResponseStep(Exchange):
    """Brings the server's response to the session. Nobody waits for the answer."""

    def __init__(self, connection: Connection, request: Request) -> None:
        scheme, host, port = request.origin
        super().__init__(
            connection, Route(scheme, (host, port), False), request.method, request.target, request.headers
        )
        self.body = request.body
        self.inbox.close()

    def start(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        self.started = True

    def write(self, data: bytes) -> None:
        pass

    def end(self, data: bytes = b"", trailers: Headers | None = None) -> None:
        self.ended = True

    def abort(self, *, reset: bool) -> None:
        self.ended = True

    def detach(self) -> Connection:
        return self.connection


class _Stopping:
    """Refuses what a server calls as it shuts down, which no cassette holds. The request's own calls still count."""

    def __init__(self, handler: Handler, session: Session, traceparent: str) -> None:
        self._handler, self._session, self._trace = handler, session, traceparent[3:35]
        self._deadline = time.monotonic() + LINGER - min(session.quiet_for, LINGER)

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        if exchange.fields.get("traceparent", "")[3:35] == self._trace and time.monotonic() < self._deadline:
            return await self._handler.handle(exchange)
        self._session.warn(f"the server called {exchange.origin} as it stopped. That was refused, and not compared.")
        return Unanswered(lambda: "Retape: the recorded request is over.")
