"""Gives a captured run to a recorder, event by event, with the times at which it happened."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from retape.errors import LimitError
from retape.production.capture import CapturedCall, CapturedRun
from retape.proxy.codings import begins_as, decoded_request, decoder
from retape.proxy.exchange import HOP_BY_HOP, Framing
from retape.proxy.protocols.grpc import GrpcFraming
from retape.proxy.protocols.websocket import WebSocketFraming
from retape.session.inbound import InboundRequest
from retape.session.recorder import PendingEvent, Recorder
from retape.session.server_response import ServerResponse
from retape.store.body import WHOLE_LIMIT, Body, Chunk
from retape.store.events import Ending, Message, MessageType, Request, Response, Role, Sender, header, without

_TICK = 1e-5


def write_run(run: CapturedRun, port: int, recorder: Recorder) -> None:
    """The calls from before the request come first, squeezed into the run's first moments."""
    inbound = run.inbound
    own = {call.start for call in run.calls}
    needed = [*run.startup, *(source for call in (*run.startup, *run.calls) for source in call.needs)]
    earlier = sorted({call.start: call for call in needed if call.start not in own}.items())
    for number, (start, call) in enumerate(earlier):
        _write_call(call, recorder, _Clock(start, number * _TICK, speed=0), Role.OPTIONAL)
    clock = _Clock(inbound.start, len(earlier) * _TICK)
    answered = math.inf if inbound.end is None else inbound.end
    last = max(_last_moment(call) for call in (inbound, *run.calls))
    left = inbound.ending in (Ending.ABANDONED, Ending.INTERRUPTED)

    recorder.moment = clock(inbound.start)
    _inbound_request(inbound, port, min(answered, last) - inbound.start if left else None).write(recorder)
    # A token that was renewed during this request is fetched only once by a server that has just started.
    fetched = {(call.method, call.origin, call.target) for call in needed if call.start < inbound.start}
    renewed = {each.start for call in run.calls for each in call.needs if _endpoint(each) in fetched}
    boundaries: list[tuple[CapturedCall, int]] = []
    for call in sorted([*run.calls, inbound], key=lambda each: answered if each is inbound else each.start):
        if call is inbound:
            recorder.moment = clock(min(answered, last))
            response = ServerResponse(call.head, Body(call.received), cut=call.ending is not Ending.COMPLETE)
            response.write(recorder, Role.KEPT if left else Role.STEP)
            continue
        # A connection that was set up inside a boundary may be used outside it.
        enclosing = [] if call.is_setup else boundaries
        within = next((seq for around, seq in enclosing if _is_inside(call, around)), None)
        seq = _write_call(call, recorder, clock, Role.OPTIONAL if within or call.start in renewed else None, within)
        if call.caller is not None:
            boundaries.append((call, seq))
    recorder.moment = clock(last)


class _Clock:
    """Turns a captured time into the cassette's: `zero` becomes `offset`."""

    def __init__(self, zero: float, offset: float, speed: float = 1) -> None:
        self._zero, self._offset, self._speed = zero, offset, speed

    def __call__(self, moment: float) -> float:
        return self._offset + (moment - self._zero) * self._speed


def _endpoint(call: CapturedCall) -> object:
    return call.method, call.origin, call.target


def _is_inside(call: CapturedCall, boundary: CapturedCall) -> bool:
    """Calls that name one caller are never inside each other, however they overlap."""
    same_caller = bool(call.caller) and call.caller == boundary.caller
    return not same_caller and boundary.start < call.start and _last_moment(call) < (boundary.end or math.inf)


def _last_moment(call: CapturedCall) -> float:
    if call.end is None:
        return max([call.start, call.head.at if call.head else 0, *(chunk.at for chunk in call.received[-1:])])
    # The agent went on at a stream's terminal event, whenever the stream itself closed.
    return call.received[-1].at if call.ending is Ending.COMPLETE and call.was_read_through else call.end


def _inbound_request(call: CapturedCall, port: int, left_after: float | None) -> InboundRequest:
    sent, headers = Body(call.sent), without(call.headers, *HOP_BY_HOP)
    body = decoded_request(sent, header(headers, "content-encoding"))
    headers = headers if body is sent else without(headers, "content-encoding")
    return InboundRequest(call.method, call.target, headers, body, port, left_after and round(left_after, 3))


def _write_call(
    call: CapturedCall, recorder: Recorder, clock: _Clock, role: Role | None, within: int | None = None
) -> int:
    """Returns the event's number."""
    converses = call.is_websocket or call.opening is not None
    if converses:
        body = Body.of(call.opening or b"")
    else:
        body = decoded_request(Body(call.sent), header(call.headers, "content-encoding"))
    recorder.moment = clock(call.start)
    pending = recorder.open(call.protocol)
    event = pending.ask(Request(call.method, call.origin, call.target, call.headers, body))
    event.within = within
    if role is not None or not (call.sent_all or converses):  # A replay cannot match half a request.
        event.role = role or Role.OPTIONAL
    ending = Ending.ABANDONED if call.end is None else call.ending
    if (head := call.head) is not None:
        head = replace(head, at=clock(head.at) - pending.start)
        if framings := _framings(call, head):
            pending.answer(head)
            ending = _write_messages(call, pending, clock, framings, ending)
        else:
            head, chunks = _decoded(head, call.received)
            pending.answer(head)
            for data, at in chunks:
                recorder.moment = clock(at)
                pending.add(data)
    recorder.moment = clock(_last_moment(call))
    pending.close(ending, call.detail if ending is call.ending else "", head.trailers if head else None)
    return pending.seq


def _decoded(head: Response, chunks: list[Chunk]) -> tuple[Response, list[Chunk]]:
    """Undo the content coding, so that redaction can read the body."""
    coding = (header(head.headers, "content-encoding") or "").strip().lower()
    decode = decoder(coding)
    if decode is None or not chunks or head.status == 206 or not begins_as(coding, chunks[0].data):
        return head, chunks
    decoded, size = [], 0
    for data, at in chunks:
        for piece in decode(data):
            if (size := size + len(piece)) > WHOLE_LIMIT:
                raise LimitError(f"a compressed answer grows past the limit of {WHOLE_LIMIT >> 20} MB.")
            decoded.append(Chunk(piece, at))
    return replace(head, headers=without(head.headers, "content-encoding"), coding=coding), decoded


def _framings(call: CapturedCall, head: Response) -> tuple[Framing, Framing] | None:
    """The client's and the server's, if the call is a conversation."""
    if head.status == 101:
        return WebSocketFraming(Sender.CLIENT), WebSocketFraming(Sender.SERVER)
    if call.opening is not None and (header(head.headers, "content-type") or "").startswith("application/grpc"):
        return (
            GrpcFraming(Sender.CLIENT, header(call.headers, "grpc-encoding")),
            GrpcFraming(Sender.SERVER, header(head.headers, "grpc-encoding")),
        )
    return None


def _write_messages(
    call: CapturedCall, pending: PendingEvent, clock: _Clock, framings: tuple[Framing, Framing], ending: Ending
) -> Ending:
    """Returns how the conversation ended."""

    def read(framing: Framing, chunks: Iterable[Chunk]) -> Iterator[Message]:
        for data, at in chunks:
            yield from framing.read(data, clock(at) - pending.start)

    # A gRPC call's first message is its request's body.
    sent = list(read(framings[0], call.sent))[bool(call.opening) :]
    if call.opening is not None and call.sent_all:
        at = clock(call.sent[-1].at) - pending.start if call.sent else 0.0
        sent.append(Message(Sender.CLIENT, MessageType.CLOSE, b"", at))
    messages = sorted([*sent, *read(framings[1], call.received)], key=lambda message: message.at)
    pending.save()
    pending.add_messages(messages)
    if not call.is_websocket:
        return ending
    if any(message.type is MessageType.CLOSE for message in messages):
        return Ending.COMPLETE
    return Ending.ABANDONED if ending is Ending.COMPLETE else ending
