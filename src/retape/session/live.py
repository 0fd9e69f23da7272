"""All that a run sends to live hosts. Replay never imports this module."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import time
from functools import partial

from retape.matching.keys import Keyer
from retape.proxy.connection import Connection, splice
from retape.proxy.dialling import Dialler, Failure
from retape.proxy.exchange import FRAMING, Exchange
from retape.proxy.pooling import UpstreamCall
from retape.proxy.protocols.calls import Call, CallServer, LiveSide
from retape.proxy.protocols.foreign import foreign_protocol
from retape.proxy.protocols.grpc import read_opening
from retape.proxy.protocols.table import SMTP, SMTP_GREETING, by_opening, first_bytes
from retape.proxy.route import Address
from retape.proxy.upstream import Upstream
from retape.session.boundary_calls import BoundaryCall
from retape.session.session import Session
from retape.store.body import Body
from retape.store.events import Origin, Source, header
from retape.store.framing import NEW_FORMAT

_FORGOTTEN = 0.02
"""A client that leaves this soon did not time out: it never meant to wait."""

_DUPLEX = 1.0
"""An HTTP/2 request that is still open this long after its answer began is a two-way stream."""

_GOODBYE_SIZE = 64
"""A reply of at most this many bytes may be no more than the answer to a client that is closing."""

_LAST_CHANCE = 2.0
"""How long a silent client gets to speak, if its server cannot be reached."""


class Live:
    """The handler that passes a request to its host, and the answer back as it flows."""

    def __init__(self, upstream: Upstream, session: Session, source: Source = Source.CASSETTE) -> None:
        """`source` is what a cassette is to say of these answers. In a plain recording they are the original."""
        self._upstream, self._session, self._source = upstream, session, source

    async def handle(self, exchange: Exchange) -> None:
        exchange.source = self._source
        if isinstance(exchange, BoundaryCall):
            await self._session.boundary_calls.run(exchange)
            return
        self._session.report.live_calls += exchange.tap is not None
        try:
            if isinstance(exchange, Call):
                passthrough = self._session.passthrough
                if (
                    exchange.method == "STARTTLS"
                    and isinstance(passthrough, LivePassthrough)
                    and passthrough.in_boundary
                ):
                    exchange.server.tunnel = partial(
                        passthrough.tunnel, exchange.connection, exchange.address, exchange.server.name
                    )
                await _relay_for(exchange.server, self._upstream.dialler).answer(exchange)
                return
            if exchange.is_grpc and exchange.body is None:
                exchange.body = Body.of(await read_opening(exchange))
            call = await self._dial(exchange)
            senders: list[asyncio.Task[None]] = []
            try:
                await self._relay(exchange, call, senders)
            finally:
                for sender in senders:
                    sender.cancel()
                call.close()
        except Failure as failure:
            if not exchange.started and not exchange.is_grpc:
                await _upload(exchange, None)  # the event needs the whole request
            await exchange.finish([], [], failure.ending, str(failure))

    async def _relay(self, exchange: Exchange, call: UpstreamCall, senders: list[asyncio.Task[None]]) -> None:
        """Tasks that go on sending the client's side are added to `senders`."""
        if exchange.is_grpc:
            senders.append(asyncio.create_task(_pass_messages(exchange, call)))
        elif exchange.inbox.closed or exchange.protocol != "h2" or "content-length" in exchange.fields:
            await _upload(exchange, call)
        else:
            senders.append(uploading := asyncio.create_task(_upload(exchange, call)))
            while not (await asyncio.wait([uploading], timeout=_DUPLEX))[0]:
                if call.response is not None and not call.inbox.closed:
                    self._session.warn(f"a two-way stream to {exchange.origin} is not gRPC, so it cannot be replayed.")
                    break
        head = await call.head()
        chunked = header(head.headers, "transfer-encoding") is not None
        declared = "" if chunked else (header(head.headers, "content-length") or "").partition(",")[0]
        headers = [pair for pair in head.headers if pair[0].lower() not in FRAMING]
        exchange.begin(head.status, head.reason, headers, int(declared) if declared.isdecimal() else None)
        if call.upgraded:
            senders.append(asyncio.create_task(_pass_messages(exchange, call)))
        # A gRPC status among the headers is only valid if nothing follows them.
        if not call.inbox and (not call.inbox.closed or (exchange.is_grpc and head.trailers)):
            await exchange.deliver([])
        while True:
            await call.inbox.ready()
            pieces, over = call.inbox.take(), call.inbox.closed
            if over and call.failure is None and not call.upgraded:
                await exchange.finish(pieces, head.trailers)
                return
            await exchange.deliver(pieces)
            if over:
                break
        if call.failure is not None:
            raise call.failure
        await exchange.finish([], [])

    async def _dial(self, exchange: Exchange) -> UpstreamCall:
        began = time.monotonic()
        try:
            return await self._upstream.call(exchange)
        except asyncio.CancelledError:
            # Without a proxy, a request that is sent and forgotten would have arrived.
            if exchange.hung_up and exchange.inbox.closed and time.monotonic() - began < _FORGOTTEN:
                with contextlib.suppress(Failure, TimeoutError):
                    async with asyncio.timeout(_DUPLEX):
                        with contextlib.closing(await self._upstream.call(exchange)) as call:
                            await _upload(exchange, call)
            raise


def _relay_for(server: CallServer, dialler: Dialler) -> LiveSide:
    """Each protocol's `relay` module is imported when a connection first needs it."""
    if server.relay is None:
        server.relay = importlib.import_module(f"retape.proxy.protocols.{server.scheme}.relay").open_relay(
            server, dialler
        )
    assert server.relay is not None
    return server.relay


async def _upload(exchange: Exchange, call: UpstreamCall | None) -> None:
    """Send the request's body. With no call, only read it."""
    if call is not None and exchange.body is not None:
        for chunk in exchange.body.chunks():
            await call.send(chunk.data)
    while not exchange.is_websocket and (data := await exchange.inbox.read()):
        if call is not None:
            await call.send(data)
    if call is not None:
        call.finish()


async def _pass_messages(exchange: Exchange, call: UpstreamCall) -> None:
    """Send the client's side of a WebSocket or gRPC conversation."""
    while data := await exchange.inbox.read():
        await call.send(data)
    if exchange.is_grpc:
        call.finish()
    else:
        call.close()


class LivePassthrough:
    """Lets traffic that cannot be an event through to its host, and warns that the run cannot replay whole."""

    format, may_dial = NEW_FORMAT, False
    spares_boundaries = True

    def __init__(
        self, dialler: Dialler, upstream: Upstream, keyer: Keyer, session: Session, unrecorded: set[str]
    ) -> None:
        self._dialler, self._upstream, self._keyer, self._session = dialler, upstream, keyer, session
        self._unrecorded = unrecorded

    @property
    def in_boundary(self) -> bool:
        """Whether traffic is taken to be a boundary's own, which a replay will not make."""
        return self.spares_boundaries and bool(self._session.boundary_calls.running)

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        # An origin with background traffic may never be called, and must not be dialled just to ask.
        if self._session.over or self._session.error or self._keyer.is_background_host(origin):
            return False
        return await self._upstream.speaks_http2(origin, address)

    async def carry(self, connection: Connection, address: Address, *, tls: bool) -> bool:
        silent = not connection.inbox
        if silent and (address[1] in (80, 443) or self._session.over):
            await connection.inbox.ready()
            return False
        name = None if silent else foreign_protocol(address[1], connection.inbox.peek())
        server = await self._dial(address, tls=tls) if silent or self.allows("tcp", *address, name) else None
        try:
            if silent:
                await _first_word(connection, server)
                if connection.inbox or (server is not None and await _turns_out_smtp(connection, server)):
                    return False
                name = foreign_protocol(address[1], server.inbox.peek() if server else b"")
                self.allows("tcp", *address, name)
            if server is None:
                connection.reset()
            else:
                await self.tunnel(connection, address, name, server)
            return True
        finally:
            if server is not None:
                server.close()

    async def tunnel(self, client: Connection, address: Address, name: str | None, server: Connection) -> None:
        """Copy both ways. A connection that a boundary opened is warned of if the agent goes on to use it outside."""
        asked = False

        def from_client(data: bytes) -> None:
            nonlocal asked
            asked = bool(data) and not self.in_boundary

        def from_server(data: bytes) -> None:
            if asked and len(data) > _GOODBYE_SIZE and not self.in_boundary:
                client.inbox.watcher = server.inbox.watcher = None
                self._note_unrecorded(
                    Origin("tcp", *address),
                    f"({name or 'TCP'}) is on a connection that a boundary opened, but is used outside that boundary",
                )

        if self.in_boundary:
            client.inbox.watcher, server.inbox.watcher = from_client, from_server
        await splice(client, server)

    def allows(self, protocol: str, host: str, port: int, name: str | None = None) -> bool:
        if not self.in_boundary:
            what = (
                f"looks like {name}, which Retape does not record" if name else "is not HTTP, Postgres, Redis or SMTP"
            )
            self._note_unrecorded(Origin(protocol, host, port), what)
        return not self._session.over

    def _note_unrecorded(self, origin: Origin, what: str) -> None:
        self._unrecorded.add(str(origin))
        self._session.warn(
            f"traffic to {origin} {what}. It passes through unrecorded, so this run cannot replay whole."
        )

    async def _dial(self, address: Address, *, tls: bool) -> Connection | None:
        try:
            connection = await self._dialler.open_raw(address)
            if tls:
                await self._dialler.secure(connection, address[0])
        except Failure:
            return None
        return connection


async def _turns_out_smtp(client: Connection, server: Connection) -> bool:
    """If the server greets as SMTP's does, pass that on, and tell by the client's reply."""
    if not server.inbox.peek().startswith(SMTP_GREETING[:3]):
        return False
    while not client.inbox and not client.inbox.closed and not server.inbox.exhausted:
        client.write(b"".join(server.inbox.take()))
        await _first_word(client, server)
    return bool(client.inbox) and by_opening(await first_bytes(client)) is SMTP


async def _first_word(client: Connection, server: Connection | None) -> None:
    """Wait until either side speaks or leaves."""
    waits = [asyncio.create_task(connection.inbox.ready()) for connection in (client, server) if connection is not None]
    try:
        await asyncio.wait(waits, timeout=None if server else _LAST_CHANCE, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
