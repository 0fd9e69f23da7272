"""Replaying a WebSocket or gRPC conversation: the server's messages follow the client's that came before."""

from __future__ import annotations

import asyncio
import itertools
from collections import deque
from operator import attrgetter

from retape.matching.matcher import Matcher
from retape.matching.misses import Misses
from retape.matching.rebinding import rebound_messages
from retape.matching.report import Divergence
from retape.matching.wording import miss_message
from retape.proxy.exchange import Framing, grpc_refusal
from retape.proxy.protocols.grpc import GrpcFraming
from retape.proxy.protocols.websocket import WebSocketFraming, websocket_accept, websocket_frame
from retape.redaction.redactor import Redactor
from retape.session.playback import Playback, split_framing
from retape.session.waiting import decided
from retape.store.events import Ending, Message, MessageType, Response, Sender, without

_POLICY_VIOLATION = 1008
_READ_AHEAD = 1000
_WAITS_FOR_MESSAGE = 5
"""A client's message may come this many order waits later than it did when recorded."""


class Conversation:
    def __init__(self, playback: Playback, matcher: Matcher, misses: Misses, redactor: Redactor, opened: bool) -> None:
        """`opened`: the client's first message was the request's body, and has been matched."""
        self._playback, self._matcher, self._misses, self._redactor = playback, matcher, misses, redactor
        self._exchange, self._entry = playback.exchange, playback.entry
        self._websocket = self._exchange.is_websocket
        self._framing: Framing = (
            WebSocketFraming(Sender.CLIENT, self._exchange.write)
            if self._websocket
            else GrpcFraming(Sender.CLIENT, self._exchange.fields.get("grpc-encoding"))
        )
        self._heard: deque[Message] = deque()
        self._skip = opened
        self._said_goodbye = False
        """The client has sent its close frame, or has half-closed its gRPC stream."""
        self._last_heard_at = 0.0
        self._script, self._crossed = _until_server_closes(self._entry.messages())
        self._expected = deque(pair for pair in enumerate(self._script) if pair[1].sender is Sender.CLIENT)

    async def play(self, response: Response) -> None:
        exchange, entry = self._exchange, self._entry
        headers = split_framing(without(response.headers, "sec-websocket-accept", "sec-websocket-extensions"))[0]
        if self._websocket:
            headers.append(("Sec-WebSocket-Accept", websocket_accept(exchange.fields.get("sec-websocket-key", ""))))
        exchange.begin(response.status, response.reason, headers, None)
        if self._websocket or response.trailers or entry.ending is not Ending.COMPLETE:
            await exchange.deliver([])
        try:
            divergence = await self._take_turns()
        except asyncio.CancelledError:
            self._check_what_came()
            raise
        if divergence is not None:
            await self._break_off(divergence)
        elif self._websocket and entry.ending is Ending.ABANDONED:
            if extra := await self._hear(entry.end - entry.start):
                self._compare(len(self._script), None, extra)
            exchange.abort(reset=False)
        else:
            if self._websocket and entry.ending is Ending.COMPLETE:
                await self._see_off()
            await self._playback.finish(b"", response.trailers)

    async def _take_turns(self) -> Divergence | None:
        for sender, turn in itertools.groupby(self._script, attrgetter("sender")):
            if sender is Sender.SERVER:
                await self._say(list(turn))
                continue
            for recorded in turn:
                heard = await self._hear(recorded.at - self._last_heard_at)
                self._last_heard_at = recorded.at
                if divergence := self._check(heard):
                    return divergence
        return None

    async def _say(self, messages: list[Message]) -> None:
        for message in self._redactor.restorer.messages(rebound_messages(messages, self._matcher.bindings)):
            if not self._playback.is_due(message.at):
                await self._listening_until(message.at)
            if message.type is MessageType.CLOSE and self._crossed:
                # Or the client's last send would fail, as it did not then.
                await decided(self._playback.scheduler.settle())
            await self._exchange.deliver([websocket_frame(message) if self._websocket else message.data])

    async def _listening_until(self, at: float) -> None:
        """A client whose pings go unanswered through a long pause would hang up."""
        reading = asyncio.create_task(self._read(_READ_AHEAD))
        try:
            await self._playback.until(at, in_stream=True)
        finally:
            if not reading.cancel():
                reading.result()

    def _check(self, heard: Message | None) -> Divergence | None:
        number, recorded = self._expected.popleft()
        if heard is None and recorded.type is MessageType.CLOSE:
            return None
        return self._compare(number, recorded, heard)

    def _compare(self, number: int, recorded: Message | None, heard: Message | None) -> Divergence | None:
        if divergence := self._misses.check_message(self._entry, number, recorded, heard):
            self._playback.scheduler.relax()
        return divergence

    def _check_what_came(self) -> None:
        """The client has left, or the run is over, before the conversation's end."""
        self._parse(b"".join(self._exchange.inbox.take()))
        while self._expected and self._check(self._next()) is None:
            pass

    def _parse(self, data: bytes) -> None:
        if messages := self._framing.read(data, 0.0):
            self._heard += messages[self._skip :]
            self._skip = False

    async def _read(self, count: int) -> None:
        while len(self._heard) < count and (data := await self._exchange.inbox.read()):
            self._parse(data)

    def _next(self) -> Message | None:
        if not self._heard:
            return None
        self._said_goodbye = self._heard[0].type is MessageType.CLOSE
        return self._redactor.message(self._heard.popleft())

    async def _hear(self, recorded_gap: float) -> Message | None:
        """The client's next message, redacted. None if it has left, or stays silent."""
        if self._said_goodbye:
            return None
        try:
            async with asyncio.timeout(recorded_gap + _WAITS_FOR_MESSAGE * max(self._playback.scheduler.order_wait, 1)):
                await self._read(1)
        except TimeoutError:
            return None
        if not self._heard and not self._websocket:
            self._heard.append(Message(Sender.CLIENT, MessageType.CLOSE, b""))
        return self._next()

    async def _see_off(self) -> None:
        closes = [message.sender for message in self._script if message.type is MessageType.CLOSE]
        if closes == [Sender.SERVER] and (extra := await self._await_goodbye()) and not self._crossed:
            self._compare(len(self._script), None, extra)

    async def _await_goodbye(self) -> Message | None:
        """Closing on a client that is about to answer the close frame would reset it. Gives what else it said."""
        first = None
        while (heard := await self._hear(0.0)) and heard.type is not MessageType.CLOSE:
            first = first or heard
        return first

    async def _break_off(self, divergence: Divergence) -> None:
        if self._websocket:
            reason = f"Retape: replay diverged at step {divergence.seq} ({divergence.reason})"
            close = Message(Sender.SERVER, MessageType.CLOSE, _POLICY_VIOLATION.to_bytes(2) + reason.encode())
            await self._exchange.deliver([websocket_frame(close)])
            await self._await_goodbye()
        await self._exchange.finish([], [] if self._websocket else grpc_refusal(miss_message(divergence)))


def _until_server_closes(messages: list[Message]) -> tuple[list[Message], bool]:
    """The script, and whether messages of the client's crossed the server's close frame. How many did is chance."""
    for number, message in enumerate(messages):
        if message.sender is Sender.SERVER and message.type is MessageType.CLOSE:
            return messages[: number + 1], any(each.type is not MessageType.CLOSE for each in messages[number:])
    return messages, False
