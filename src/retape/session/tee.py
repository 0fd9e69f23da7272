"""The handler that writes down what another handler answers."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial

from retape.dialects.streams import ends_stream
from retape.proxy.codings import Decoder, begins_as, decoder
from retape.proxy.dialling import Failure
from retape.proxy.exchange import Exchange, Framing
from retape.proxy.protocols.grpc import GrpcFraming
from retape.proxy.protocols.websocket import WebSocketFraming
from retape.session.boundary_calls import BoundaryCall
from retape.session.handlers import Handler
from retape.session.recorder import Recorder
from retape.session.scheduler import Scheduler
from retape.session.session import Session
from retape.session.waiting import decided, on_event_loop
from retape.store.body import Body
from retape.store.commands import is_setup
from retape.store.events import Ending, Event, Headers, Message, MessageType, Response, Role, Sender, header, without

_TAIL = 64 << 10
_NOT_REACHED = (Ending.DNS, Ending.REFUSED, Ending.UNREACHABLE, Ending.TLS)
_PRIVATE_CA = " If the host has a private CA, pass it with --upstream-ca."


class Tee:
    """Makes an event of each exchange, as the agent saw it. A refusal is an event too, so the cassette replays."""

    def __init__(self, handler: Handler, recorder: Recorder, session: Session) -> None:
        self._handler, self._recorder, self._session = handler, recorder, session
        self._scheduler = Scheduler(on_event_loop(session.agent_is_idle))

    async def handle(self, exchange: Exchange) -> None:
        exchange.tap = tap = _EventTap(exchange, self._recorder, self._scheduler, self._session)
        try:
            if unanswered := await self._handler.handle(exchange):
                await unanswered.refuse(exchange)
        except asyncio.CancelledError:
            if tap.error is None:
                raise
            raise tap.error from None
        finally:
            exchange.tap = exchange.inbox.watcher = None
            if self._session.error is None:
                tap.abandon()


class _EventTap:
    """Turns the bytes of one exchange into its event, and spaces its answer from those of parallel calls."""

    def __init__(self, exchange: Exchange, recorder: Recorder, scheduler: Scheduler, session: Session) -> None:
        self._exchange, self._scheduler, self._session = exchange, scheduler, session
        self._pending = recorder.open(exchange.protocol)
        self.error: Exception | None = None
        self._sent = Body()
        self._head: Response | None = None
        """The head, until enough of the body has come to tell whether it can be decoded."""
        self._streamed = self._delivered = self._said_goodbye = False
        self._decode: Decoder | None = None
        self._tail = b""
        """The last bytes of the content so far."""
        self._landed = 0.0
        """When the agent was given the stream's terminal event, if that is the last thing it was given."""
        self._heard: list[Message] = []
        self._from_client: Framing | None = None
        self._from_server: Framing | None = None
        caller = exchange.caller if isinstance(exchange, BoundaryCall) else None
        self._around = [
            (call.tap._pending, call.alone)
            for call in session.boundary_calls.running.values()
            if isinstance(call.tap, _EventTap) and (caller is None or call.caller != caller)
        ]
        if exchange.is_websocket:
            self._from_client = WebSocketFraming(Sender.CLIENT)
        elif exchange.is_grpc:
            self._from_client = GrpcFraming(Sender.CLIENT, exchange.fields.get("grpc-encoding"))
        self._skips_opening = exchange.is_grpc
        exchange.inbox.watch(partial(self._guarded, self._receive))

    # The request

    def _receive(self, data: bytes) -> None:
        exchange, pending = self._exchange, self._pending
        if pending.closed:
            return
        if self._from_client is not None:
            if data:
                self._heard += self._from_client.read(data, pending.elapsed())
            elif exchange.is_grpc:
                self._heard.append(Message(Sender.CLIENT, MessageType.CLOSE, b"", pending.elapsed()))
            if exchange.is_websocket or exchange.body is not None:
                self._ask()
        elif not data:
            # On the loop's next turn, so that the origin works on the request while it is being redacted.
            asyncio.get_running_loop().call_soon(self._guarded, self._ask)
        elif pending.event is None:
            self._sent.append(data)

    def _ask(self) -> Event:
        """Redact the request, if that has not been done, and write the client's messages so far."""
        exchange, event = self._exchange, self._pending.event
        if event is None:
            body = self._sent if exchange.body is None else exchange.body
            event = self._pending.ask(exchange.request(body))
            self._sent = Body()
            if not exchange.inbox.closed and self._from_client is None:
                event.role = Role.OPTIONAL  # a replay cannot match half a request
        if self._heard:
            # A gRPC call's first message is its request's body.
            skipped = self._skips_opening and exchange.body is not None and exchange.body.size > 0
            heard, self._heard, self._skips_opening = self._heard[skipped:], [], False
            self._note(heard)
        return event

    def _guarded(self, step: Callable[..., object], *arguments: bytes) -> None:
        """Run a step outside the handler's task. An error interrupts that task, which raises it."""
        try:
            step(*arguments)
        except Exception as error:
            self.error = error
            self._session.fail(error)
            if self._exchange.task is not None:
                self._exchange.task.cancel()

    # The answer

    def head(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        exchange = self._exchange
        self._label(self._ask())
        self._streamed = length is None
        sized = headers if length is None else [*headers, ("content-length", str(length))]
        self._head = Response(status, sized, reason=reason, at=self._pending.elapsed())
        if status == 101:
            self._from_server = WebSocketFraming(Sender.SERVER)
        elif exchange.is_grpc and (header(headers, "content-type") or "").startswith("application/grpc"):
            self._from_server = GrpcFraming(Sender.SERVER, header(headers, "grpc-encoding"))

    async def body(self, pieces: list[bytes]) -> None:
        self._delivered = True
        if not pieces and not self._streamed:
            return
        self._keep(pieces)
        self._pending.save_chunks()
        if pieces and self._from_server is None:
            self._landed = await self._land() if self._streamed and ends_stream(self._tail) else 0.0

    async def end(self, pieces: list[bytes], trailers: Headers, ending: Ending, detail: str) -> Ending:
        exchange, pending = self._exchange, self._pending
        self._label(event := self._ask())
        self._keep(pieces)
        if exchange.is_websocket and self._from_server is not None:
            if self._said_goodbye:
                ending, detail = Ending.COMPLETE, ""
            elif ending is Ending.COMPLETE:
                self._close(Ending.ABANDONED)
                return Ending.CUT
        if ending is not Ending.COMPLETE:
            await self._break_off(ending, detail)
            return ending
        try:
            end = self._landed if self._landed and not any(pieces) else await self._land()
        except asyncio.CancelledError:
            if isinstance(exchange, BoundaryCall):  # the agent has this result, even if it has left
                self._close()
            raise
        if not self._delivered and event.response is not None:
            event.response.at = end - pending.start  # the agent gets the head only now
        self._close(trailers=trailers, end=end)
        return ending

    def abandon(self) -> None:
        """Close the event of an exchange that did not get to its end."""
        if not self._pending.closed:
            self._label(self._ask())
            self._keep([])
            self._close(Ending.COMPLETE if self._landed else Ending.ABANDONED, end=self._landed)

    async def _break_off(self, ending: Ending, detail: str) -> None:
        exchange = self._exchange
        if ending in _NOT_REACHED and exchange.entry is None:
            # The agent cannot be shown more than a reset, so the user is told the cause.
            told = f"cannot reach {exchange.origin.authority} ({detail}). The failure is recorded."
            self._session.warn(told + (_PRIVATE_CA if "verify failed" in detail else ""))
        if exchange.started:
            await decided(self._scheduler.settle())  # a reset would destroy what the client has not read yet
        await self._land()
        self._close(ending, detail, end=self._landed)

    def _label(self, event: Event) -> None:
        event.source = self._exchange.source
        if (entry := self._exchange.entry) is not None:
            event.delay, event.accepted = entry.delay, entry.accepted
            if entry.role is Role.OPTIONAL and entry.within is None:
                event.role = Role.OPTIONAL

    def _keep(self, pieces: list[bytes]) -> None:
        pending = self._pending
        if self._head is not None:
            self._keep_head(self._head, pieces[0] if pieces else b"")
        if self._from_server is not None:
            for piece in pieces:
                self._note(self._from_server.read(piece, pending.elapsed()))
            return
        try:
            for piece in pieces:
                for number, content in enumerate(self._decode(piece) if self._decode else (piece,)):
                    if number:
                        pending.save_chunks()  # a piece that expands this much must not pile up in memory
                    if content:
                        pending.add(content)
                        self._tail = _extended(self._tail, content) if self._streamed else b""
        except ValueError as error:
            raise Failure(Ending.CUT, f"the answer's content coding is corrupt: {error}") from None

    def _keep_head(self, head: Response, first: bytes) -> None:
        self._head = None
        coding = (header(head.headers, "content-encoding") or "identity").strip().lower()
        if coding != "identity" and not self._exchange.has_no_body(head.status):
            if head.status != 206 and begins_as(coding, first):
                self._decode = decoder(coding)
                head.headers, head.coding = without(head.headers, "content-encoding"), coding
            else:
                origin = self._exchange.origin
                self._session.warn(f"cannot decode an answer from {origin} ({coding}), so it is kept as it came.")
        self._pending.answer(head)
        if self._from_server is not None:
            self._pending.save()

    def _note(self, messages: list[Message]) -> None:
        self._said_goodbye |= any(message.type is MessageType.CLOSE for message in messages)
        self._pending.add_messages(messages)

    async def _land(self) -> float:
        """Wait for this answer's turn, and return its time."""
        pending = self._pending
        if self._exchange.entry is not None:
            # An instant answer would make calls that the agent starts together look like a sequence.
            await decided(self._scheduler.settle())
        if pending.in_company or self._scheduler.has_landed_since(pending.start):
            await decided(self._scheduler.space(pending.start, in_company=pending.in_company))
        self._scheduler.landed(moment := pending.start + pending.elapsed())
        return moment

    def _close(
        self, ending: Ending = Ending.COMPLETE, detail: str = "", trailers: Headers | None = None, end: float = 0.0
    ) -> None:
        event = self._ask()
        # A connection that was set up inside a boundary may be used outside it.
        for around, alone in () if is_setup(event.request) else self._around:
            if not around.closed:
                event.within, event.role = around.seq, Role.KEPT if alone else Role.OPTIONAL
                break
        self._pending.close(ending, detail, trailers, end)


def _extended(tail: bytes, content: bytes) -> bytes:
    """The end of a stream after `content`. Of the text events before a new one, only the blank line matters."""
    if tail.endswith(b"\n\n") and content[0] not in b"\r\n" and b"\0" not in tail:
        tail = b"\n\n"
    return (tail + content[-_TAIL:])[-_TAIL:]
