"""Giving the agent one recorded answer as it came: its chunks, its timing if asked, and its failure."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

from retape.dialects.streams import ends_stream
from retape.proxy.codings import Encoder, accepts, encoder
from retape.proxy.exchange import FRAMING, Exchange
from retape.session.scheduler import Scheduler
from retape.session.waiting import decided
from retape.store.body import Body
from retape.store.entry import Entry
from retape.store.events import Ending, Headers, Response, header

_CHECKSUMS = ("content-digest", "content-md5", "digest", "repr-digest", "x-amz-checksum-", "x-amz-crc32", "x-goog-hash")
_CODED_WHOLE = 1 << 20
_HANG_UP_GRACE = 5.0
_ROUNDING = 2e-6


class Playback:
    def __init__(self, exchange: Exchange, entry: Entry, scheduler: Scheduler) -> None:
        self.exchange, self.entry, self.scheduler = exchange, entry, scheduler
        self._asked_at = time.monotonic()

    async def play(self, response: Response | None, revise: Callable[[bytes], bytes] | None = None) -> None:
        """`revise` may change each chunk of a stream as it is released."""
        exchange, entry = self.exchange, self.entry
        if response is None:
            await self.finish(b"", [])
            return
        body, encode, sized = self._start(response)
        left, last = body.chunk_count, b""
        if left <= 1 and sized and entry.ending is Ending.COMPLETE and self.scheduler.is_due(entry, entry.end):
            await exchange.finish([body.read()], response.trailers)  # as nearly every answer goes: whole, and at once
            return
        in_stream = False
        for data, at in body.chunks():
            left -= 1
            # The piece after which the agent takes the call as done is the one that keeps the order.
            if not left and entry.ending is Ending.COMPLETE and (sized or (not revise and self._lands_with_end(data))):
                last = data
                break
            await self.until(at, head_at=response.at, in_stream=in_stream)
            if revise and not sized:
                data = revise(data)
            await exchange.deliver([encode(data, False) if encode else data])
            in_stream = not sized
        if encode and entry.ending is Ending.COMPLETE:
            last = encode(last, True)
        await self.finish(last, response.trailers, head_at=response.at if body.size or not sized else None)

    def is_due(self, at: float) -> bool:
        """For a later piece of a stream."""
        return self.scheduler.is_due(self.entry, min(self.entry.start + at, self.entry.end), in_stream=True)

    async def until(self, at: float, *, head_at: float | None = None, in_stream: bool = False) -> None:
        """Wait for what came `at` seconds into the event. A head that came earlier goes out meanwhile."""
        entry, scheduler = self.entry, self.scheduler
        moment = min(entry.start + at, entry.end)
        if not scheduler.is_due(entry, moment, in_stream=in_stream):
            if head_at is not None and entry.start + head_at < moment - _ROUNDING:
                await decided(scheduler.release(entry, entry.start + head_at, self._asked_at))
                await self.exchange.deliver([])
            await decided(scheduler.release(entry, moment, self._asked_at, in_stream=in_stream))

    async def finish(self, last: bytes, trailers: Headers, *, head_at: float | None = None) -> None:
        exchange, entry = self.exchange, self.entry
        if entry.ending is Ending.COMPLETE:
            await self.until(entry.end, head_at=head_at)
            await exchange.finish([last], trailers)
            return
        if exchange.started:
            await exchange.deliver([])
        if entry.ending is Ending.ABANDONED:
            # The client gave up, by a clock of its own. Hanging up cancels this wait.
            await asyncio.sleep((entry.end - entry.start) * 2 + _HANG_UP_GRACE)
        elif exchange.started:
            await decided(self.scheduler.settle())  # a reset would destroy what the client has not read yet
        await self.until(entry.end)
        await exchange.finish([], [], entry.ending, entry.detail)

    def _lands_with_end(self, data: bytes) -> bool:
        return self.scheduler.is_due(self.entry, self.entry.end) or ends_stream(data)

    def _start(self, response: Response) -> tuple[Body, Encoder | None, bool]:
        """Set the head. Gives the body, how to code it, and whether its length was told."""
        exchange, body, complete = self.exchange, response.body, self.entry.ending is Ending.COMPLETE
        headers, declared = split_framing(response.headers)
        encode = None
        if response.coding:
            # They are of the coded bytes, which were not kept. SDKs that find one check it.
            headers = [pair for pair in headers if not pair[0].lower().startswith(_CHECKSUMS)]
        if response.coding and self._wants(response.coding):
            headers.append(("content-encoding", response.coding))
            encode = encoder(response.coding)
            if declared is not None and complete and body.size <= _CODED_WHOLE:
                body, encode = Body.of(encode(body.read(), True)), None
        length = None
        if exchange.has_no_body(response.status):
            length = declared
        elif declared is not None and encode is None and not (response.trailers and exchange.protocol != "h2"):
            length = body.size if complete else max(declared, body.size + 1)
        exchange.begin(response.status, response.reason, headers, length)
        return body, encode, length is not None or exchange.has_no_body(response.status)

    def _wants(self, coding: str) -> bool:
        """A client that asks as the recorded one did gets what that one got, whether it asked for it or not."""
        accepted = self.exchange.fields.get("accept-encoding")
        if accepts(accepted or "", coding):
            return True
        return accepts(coding, coding) and header(self.entry.request().headers, "accept-encoding") == accepted


def split_framing(recorded: Headers) -> tuple[Headers, int | None]:
    """The headers to pass on, and the length that was declared."""
    headers, declared = [], None
    for pair in recorded:
        if (name := pair[0].lower()) not in FRAMING:
            headers.append(pair)
        elif name == "content-length" and pair[1].isdecimal():
            declared = int(pair[1])
    return headers, declared
