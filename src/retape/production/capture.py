"""Copies of traffic as it crossed the wire. They are not redacted, so they never leave memory."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from retape.dialects.streams import ends_stream
from retape.proxy.codings import decoder
from retape.proxy.exchange import Exchange
from retape.session.boundary_calls import BoundaryCall
from retape.store import commands
from retape.store.body import Chunk
from retape.store.events import Ending, Headers, Origin, Request, Response, header

SMALL = 32 << 10
"""A call up to this size is copied even if no cassette wants it, since it may turn out to fetch a token."""

_CALL_WEIGHT, _HEADER_WEIGHT, _CHUNK_WEIGHT = 1024, 160, 128
"""What the objects take in memory, besides their content."""
_CONTROL = b"\x88\x89\x8a"


@dataclass(slots=True, eq=False)
class CapturedCall:
    """One exchange. Its times, and those of its chunks, are `time.monotonic()`."""

    method: str
    origin: Origin
    target: str
    headers: Headers
    protocol: str = "http/1.1"
    start: float = field(default_factory=time.monotonic)
    sent: list[Chunk] = field(default_factory=list)
    sent_all: bool = False
    head: Response | None = None
    received: list[Chunk] = field(default_factory=list)
    end: float | None = None
    ending: Ending = Ending.INTERRUPTED
    detail: str = ""
    is_websocket: bool = False
    opening: bytes | None = None
    """The first message, if this is a gRPC call."""
    caller: str | None = None
    """Who called, if this is a boundary call."""
    size: int = 0
    truncated: bool = False
    needs: list[CapturedCall] = field(default_factory=list)
    """The calls that fetched the tokens in this one's headers."""

    @classmethod
    def of(cls, exchange: Exchange) -> CapturedCall:
        call = cls(exchange.method, exchange.origin, exchange.target, exchange.headers, exchange.protocol)
        call.is_websocket, call.opening = exchange.is_websocket, b"" if exchange.is_grpc else None
        call.caller = (exchange.caller or "") if isinstance(exchange, BoundaryCall) else None
        return call

    @property
    def succeeded(self) -> bool:
        return self.head is not None and self.head.status < 300 and self.ending is Ending.COMPLETE

    @property
    def is_setup(self) -> bool:
        """Whether a driver or a pool has sent this command of its own accord."""
        return commands.is_setup(Request(self.method, self.origin, self.target))

    @property
    def is_streamed(self) -> bool:
        return self.head is not None and header(self.head.headers, "content-length") is None

    @property
    def was_read_through(self) -> bool:
        """Whether the last chunk was a stream's terminal event, after which SDKs hang up."""
        return self.is_streamed and ends_stream(b"".join(chunk.data for chunk in self.received[-8:]))

    @property
    def last_sent(self) -> float:
        """When the client last had something to say. A WebSocket's close and ping frames say nothing."""
        said = (chunk.at for chunk in reversed(self.sent) if not self.is_websocket or chunk.data[0] not in _CONTROL)
        return next(said, self.start)

    def content(self, limit: int) -> bytes:
        """The start of the answer, without its content coding."""
        content = b"".join(chunk.data for chunk in self.received)
        if self.head and (decode := decoder((header(self.head.headers, "content-encoding") or "").strip().lower())):
            with contextlib.suppress(ValueError):
                content = next(decode(content), b"")
        return content[:limit]


@dataclass(slots=True, eq=False)
class CapturedRun:
    """An inbound request, and all that its cassette is to hold."""

    key: str
    trace_id: str
    inbound: CapturedCall
    time: float = field(default_factory=time.time)
    calls: list[CapturedCall] = field(default_factory=list)
    startup: list[CapturedCall] = field(default_factory=list)
    doubts: Counter[str] = field(default_factory=Counter)
    """The hosts of calls that may be this request's, and are not among `calls`."""
    mark: str | None = None
    """Why the agent wants the run kept."""
    unrecorded: list[str] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)
    size: int = 0

    @property
    def failure(self) -> str | None:
        inbound = self.inbound
        if inbound.head is not None and inbound.head.status >= 500:
            return "5xx"
        if inbound.ending is not Ending.COMPLETE:
            return "abandoned" if inbound.ending is Ending.ABANDONED else "cut"
        return None if self.mark is None else "marked"


class CaptureTap:
    """Copies an exchange into `call`. It only appends to lists: it neither raises nor holds an answer back."""

    def __init__(self, exchange: Exchange, call: CapturedCall, reserve: Callable[[int], bool]) -> None:
        """`reserve` is told of each growth in bytes, and says whether a cassette still wants the call."""
        self._exchange, self._call, self._reserve = exchange, call, reserve
        self._grow(_CALL_WEIGHT + len(call.target) + _weight(call.headers))
        exchange.tap = self
        if exchange.body is None:
            exchange.inbox.watch(self._hear)
        else:
            self._copy(call.sent, [chunk.data for chunk in exchange.body.chunks()])
            call.sent_all = True

    def head(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        sized = [*headers] if length is None else [*headers, ("content-length", str(length))]
        self._call.head = Response(status, sized, reason=reason, at=time.monotonic())
        self._grow(_weight(headers))

    async def body(self, pieces: list[bytes]) -> None:
        self._copy(self._call.received, pieces)

    async def end(self, pieces: list[bytes], trailers: Headers, ending: Ending, detail: str) -> Ending:
        call = self._call
        self._copy(call.received, pieces)
        call.end, call.ending, call.detail = time.monotonic(), ending, detail
        if call.head is not None:
            call.head.trailers = trailers
        return ending

    def close(self) -> None:
        """Call this when the handler has returned, or was cancelled because the client left."""
        exchange, call = self._exchange, self._call
        exchange.tap = exchange.inbox.watcher = None
        if call.opening is not None and exchange.body is not None:
            call.opening = exchange.body.read()
        if call.end is None:
            call.end = time.monotonic()
            call.ending = Ending.COMPLETE if call.was_read_through else Ending.ABANDONED

    def _hear(self, data: bytes) -> None:
        self._call.sent_all = not data
        self._copy(self._call.sent, [data])

    def _copy(self, chunks: list[Chunk], pieces: list[bytes]) -> None:
        for piece in pieces:
            if piece and self._grow(len(piece) + _CHUNK_WEIGHT):
                chunks.append(Chunk(piece, time.monotonic()))

    def _grow(self, size: int) -> bool:
        call = self._call
        call.size += size
        if not self._reserve(size) and call.size > SMALL:
            call.truncated = True
            call.sent.clear()
            call.received.clear()
        return not call.truncated


def _weight(headers: Headers) -> int:
    return sum(len(value) for _, value in headers) + _HEADER_WEIGHT * len(headers)
