"""One live call: passed between agent and origin as it flows, and written down on the way."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import replace

from retape.dialects.streams import ends_stream
from retape.proxy.codings import Decoder, begins_as, decoded_request, decoder
from retape.proxy.dialling import Failure
from retape.proxy.exchange import HOP_BY_HOP, Exchange
from retape.proxy.live import UpstreamCall
from retape.proxy.messages import Framing, GrpcFraming, WebSocketFraming
from retape.proxy.upstream import Upstream
from retape.session.journal import PendingEvent
from retape.session.openings import read_opening
from retape.session.run import Run
from retape.store.body import Body
from retape.store.events import Ending, Message, MessageType, Response, Role, Sender, header, without

_TAIL = 64 << 10
_FORGOTTEN = 0.02
"""A client that leaves this soon did not time out: it never meant to wait."""

_DUPLEX = 1.0
"""An HTTP/2 request that is still open this long after its answer began is a two-way stream."""

_ADVICE = dict.fromkeys((Ending.DNS, Ending.REFUSED, Ending.UNREACHABLE), "") | {
    Ending.TLS: " If the host has a private CA, pass it with --upstream-ca."
}


class Tee:
    def __init__(self, run: Run, upstream: Upstream, exchange: Exchange, take: PendingEvent) -> None:
        self._run, self._upstream, self._exchange, self._take = run, upstream, exchange, take
        self._sent = Body()
        self._call: UpstreamCall | None = None
        self._uploading: asyncio.Task[None] | None = None
        self._landed = 0.0
        """When the agent was given the stream's terminal event, if that is the last thing it was given."""
        self._said_goodbye = False

    async def record(self) -> None:
        try:
            await self._relay()
        except Failure as failure:
            await self._fail(failure)
        except asyncio.CancelledError:
            self._abandon()
            raise
        finally:
            if self._uploading is not None:
                self._uploading.cancel()
            if self._call is not None:
                self._call.close()

    async def _relay(self) -> None:
        exchange = self._exchange
        if exchange.is_grpc:
            self._sent = Body.of(await read_opening(exchange))
            self._ask()
        self._call = call = await self._dial()
        if exchange.is_grpc:
            framing = GrpcFraming(Sender.CLIENT, exchange.fields.get("grpc-encoding"))
            self._uploading = asyncio.create_task(self._pass_messages(call, framing, skip=bool(self._sent.size)))
        else:
            await self._send_request(call)
        head = await call.head()
        if call.upgraded:
            self._start(head, None)
            self._uploading = asyncio.create_task(self._pass_messages(call, WebSocketFraming(Sender.CLIENT)))
            await self._converse(call, head, WebSocketFraming(Sender.SERVER))
        elif exchange.is_grpc and (header(head.headers, "content-type") or "").startswith("application/grpc"):
            self._start(head, None)
            await self._converse(call, head, GrpcFraming(Sender.SERVER, header(head.headers, "grpc-encoding")))
        else:
            await self._download(call, head)

    async def _dial(self) -> UpstreamCall:
        try:
            return await self._upstream.call(self._exchange)
        except asyncio.CancelledError:
            # Without a proxy, a request that is sent and forgotten would have arrived.
            if self._exchange.hung_up and self._exchange.inbox.closed and self._take.elapsed() < _FORGOTTEN:
                with contextlib.suppress(Failure, TimeoutError):
                    async with asyncio.timeout(_DUPLEX):
                        self._call = await self._upstream.call(self._exchange)
                        await self._upload(self._call)
            raise

    def _ask(self) -> None:
        if self._take.event is None:
            coding = self._exchange.fields.get("content-encoding")
            self._take.ask(self._exchange.request(decoded_request(self._sent, coding)))
            self._sent = self._sent if self._exchange.is_grpc else Body()

    async def _upload(self, call: UpstreamCall | None) -> None:
        inbox = self._exchange.inbox
        while not self._exchange.is_websocket and not inbox.exhausted:
            if (data := await inbox.read()) and self._take.event is None:
                self._sent.append(data)
            if data and call is not None:
                await call.send(data)
        if call is not None:
            call.finish()

    async def _send_request(self, call: UpstreamCall) -> None:
        exchange = self._exchange
        if exchange.inbox.closed or exchange.protocol != "h2" or "content-length" in exchange.fields:
            await self._upload(call)
        else:
            self._uploading = asyncio.create_task(self._upload(call))
            while not (await asyncio.wait([self._uploading], timeout=_DUPLEX))[0]:
                if call.response is not None and not call.inbox.closed:
                    self._take.role = Role.OPTIONAL
                    self._run.warn(f"a two-way stream to {exchange.origin} is not gRPC, so it cannot be replayed.")
                    break
        self._ask()

    def _start(self, head: Response, coding: str | None) -> int | None:
        """Set the agent's answer and the cassette's on their way. Gives the length, unless it is a stream."""
        chunked = header(head.headers, "transfer-encoding") is not None
        headers = without(head.headers, *HOP_BY_HOP, "content-length" if chunked else "")
        declared = (header(headers, "content-length") or "").partition(",")[0]
        length = int(declared) if declared.isdecimal() else None
        kept = without(headers, "content-encoding") if coding else headers
        self._take.answer(replace(head, headers=kept, coding=coding or ""))
        self._exchange.start(head.status, head.reason, without(headers, "content-length"), length)
        return length

    async def _download(self, call: UpstreamCall, head: Response) -> None:
        exchange, take = self._exchange, self._take
        coding = (header(head.headers, "content-encoding") or "identity").strip().lower()
        coded = coding != "identity" and not exchange.has_no_body(head.status)
        if coded and header(head.headers, "content-length"):
            await call.inbox.ready()
        decodes = coded and head.status != 206 and begins_as(coding, call.inbox.peek())
        if coded and not decodes:
            self._run.warn(f"cannot decode an answer from {exchange.origin} ({coding}), so it is kept as it came.")
        decode = decoder(coding) if decodes else None
        streamed = self._start(head, coding if decodes else None) is None
        if not call.inbox and not call.inbox.closed:
            if streamed:
                take.save()
            exchange.write(b"")
        tail, whole = b"", call.inbox.closed
        while True:
            await call.inbox.ready()
            pieces, over = call.inbox.take(), call.inbox.closed
            tail = self._keep(pieces, decode, tail)
            if over and call.failure is None:
                await self._finish(head, pieces, whole=whole)
                return
            take.save_chunks()
            if pieces:
                self._landed = await self._land() if streamed and ends_stream(tail) else 0.0
            for piece in pieces:
                exchange.write(piece)
            await exchange.drain()
            if over and call.failure is not None:
                raise call.failure

    def _keep(self, pieces: list[bytes], decode: Decoder | None, tail: bytes) -> bytes:
        """Gives the last bytes of the content so far."""
        try:
            for piece in pieces:
                for number, content in enumerate(decode(piece) if decode else (piece,)):
                    if number:
                        self._take.save_chunks()  # a piece that expands this much must not pile up in memory
                    if content:
                        self._take.add(content)
                        tail = tail[len(content) - _TAIL :] + content if len(content) < _TAIL else content[-_TAIL:]
        except ValueError as error:
            raise Failure(Ending.CUT, f"the answer's content coding is corrupt: {error}") from None
        return tail

    async def _land(self) -> float:
        await self._run.spacer.wait(self._take.start, in_company=self._take.in_company)
        self._run.spacer.landed(moment := self._take.start + self._take.elapsed())
        return moment

    async def _finish(self, head: Response, pieces: list[bytes], *, whole: bool = False) -> None:
        end = self._landed if self._landed and not pieces else await self._land()
        if whole and self._take.event and self._take.event.response:
            self._take.event.response.at = end - self._take.start  # the agent gets the head only now
        self._take.close(trailers=head.trailers, end=end)
        for piece in pieces[:-1]:
            self._exchange.write(piece)
        self._exchange.end(b"".join(pieces[-1:]), head.trailers)

    def _note(self, messages: list[Message]) -> None:
        self._said_goodbye |= any(message.type is MessageType.CLOSE for message in messages)
        self._take.add_messages(messages)

    async def _pass_messages(self, call: UpstreamCall, framing: Framing, *, skip: bool = False) -> None:
        """The client's side of a conversation. With `skip`, its first message is already the request's body."""
        try:
            while data := await self._exchange.inbox.read():
                if messages := framing.read(data, self._take.elapsed()):
                    self._note(messages[skip:])
                    skip = False
                await call.send(data)
            if self._exchange.is_grpc:
                self._note([Message(Sender.CLIENT, MessageType.CLOSE, b"", self._take.elapsed())])
                call.finish()
                return
        except Exception as error:
            self._run.fail(error)
        call.close()

    async def _converse(self, call: UpstreamCall, head: Response, framing: Framing) -> None:
        exchange, take = self._exchange, self._take
        take.save()
        if not call.inbox.exhausted or head.trailers:
            exchange.write(b"")
        while data := await call.inbox.read():
            self._note(framing.read(data, take.elapsed()))
            exchange.write(data)
            await exchange.drain()
        if call.failure is not None and not (call.upgraded and self._said_goodbye):
            raise call.failure
        if call.upgraded and not self._said_goodbye:
            take.close(Ending.ABANDONED)
            exchange.abort(reset=False)
        else:
            await self._finish(head, [])

    async def _fail(self, failure: Failure) -> None:
        exchange, take = self._exchange, self._take
        if failure.ending in _ADVICE:
            # The agent cannot be shown more than a reset, so the user is told the cause.
            told = f"cannot reach {exchange.origin.authority} ({failure}). The failure is recorded."
            self._run.warn(told + _ADVICE[failure.ending])
        try:
            if take.event is None:
                await self._upload(None)
                self._ask()
            if exchange.started:
                await self._run.spacer.settle()
            await self._land()
        except asyncio.CancelledError:
            self._abandon()
            raise
        take.close(failure.ending, str(failure), end=self._landed)
        exchange.fail(failure.ending, str(failure))

    def _abandon(self) -> None:
        inbox = self._exchange.inbox
        if self._take.event is None:
            for data in inbox.take():
                self._sent.append(data)
            if not inbox.closed and not self._exchange.is_websocket:
                self._take.role = Role.OPTIONAL  # a replay cannot match half a request
            self._ask()
        if not self._take.closed:
            self._take.close(Ending.COMPLETE if self._landed else Ending.ABANDONED, end=self._landed)
