"""Replaying a WebSocket or gRPC conversation: the server's messages follow the client's that came before."""

from __future__ import annotations

import asyncio
import itertools
from collections import deque
from collections.abc import Iterable

from retape.addons.playback import Playback, split_framing
from retape.matching.matcher import Matcher
from retape.matching.misses import Misses
from retape.matching.rebinding import rebound_messages
from retape.matching.redaction.redactor import Redactor
from retape.matching.report import Divergence
from retape.matching.wording import miss_message
from retape.proxy.messages import Framing, GrpcFraming, WebSocketFraming, websocket_accept, websocket_frame
from retape.proxy.refusals import grpc_refusal
from retape.store.events import Ending, Message, MessageType, Response, Sender, without

_POLICY_VIOLATION = 1008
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
        self._half_closed = False
        self._last_heard_at = 0.0

    async def play(self, response: Response) -> None:
        exchange, entry = self._exchange, self._entry
        headers = split_framing(without(response.headers, "sec-websocket-accept", "sec-websocket-extensions"))[0]
        if self._websocket:
            headers.append(("Sec-WebSocket-Accept", websocket_accept(exchange.fields.get("sec-websocket-key", ""))))
        script = _until_server_closes(entry.messages())
        exchange.start(response.status, response.reason, headers, None)
        if self._websocket or response.trailers or entry.ending is not Ending.COMPLETE:
            exchange.write(b"")
        for sender, turn in itertools.groupby(enumerate(script), lambda numbered: numbered[1].sender):
            if sender is Sender.SERVER:
                await self._say([message for _, message in turn])
            elif divergence := await self._listen(turn):
                await self._break_off(divergence)
                return
        if self._websocket and entry.ending is Ending.ABANDONED:
            if extra := await self._hear(entry.end - entry.start):
                self._misses.check_message(entry, len(script), None, extra)
            exchange.abort(reset=False)
            return
        if self._websocket and entry.ending is Ending.COMPLETE:
            await self._await_goodbye(script)
        await self._playback.finish(b"", response.trailers)

    async def _say(self, messages: list[Message]) -> None:
        for message in rebound_messages(messages, self._matcher.bindings):
            await self._playback.until(message.at, in_stream=True)
            self._exchange.write(websocket_frame(message) if self._websocket else message.data)
            await self._exchange.drain()

    async def _listen(self, turn: Iterable[tuple[int, Message]]) -> Divergence | None:
        for number, recorded in turn:
            heard = None
            try:
                heard = await self._hear(recorded.at - self._last_heard_at)
            except asyncio.CancelledError:
                if recorded.type is not MessageType.CLOSE:
                    self._misses.check_message(self._entry, number, recorded, None)
                raise
            self._last_heard_at = recorded.at
            if heard is None and recorded.type is MessageType.CLOSE:
                continue
            if divergence := self._misses.check_message(self._entry, number, recorded, heard):
                return divergence
        return None

    async def _hear(self, recorded_gap: float) -> Message | None:
        """The client's next message, redacted. None if it has left, or stays silent."""
        try:
            async with asyncio.timeout(recorded_gap + _WAITS_FOR_MESSAGE * max(self._playback.gate.wait, 1)):
                while not self._heard and (data := await self._exchange.inbox.read()):
                    if messages := self._framing.read(data, 0.0):
                        self._heard += messages[self._skip :]
                        self._skip = False
        except TimeoutError:
            return None
        if self._heard:
            return self._redactor.message(self._heard.popleft())
        if self._websocket or self._half_closed:
            return None
        self._half_closed = True
        return Message(Sender.CLIENT, MessageType.CLOSE, b"")

    async def _await_goodbye(self, script: list[Message]) -> None:
        """Closing on a client that is about to answer the close frame would reset it."""
        closes = [message.sender for message in script if message.type is MessageType.CLOSE]
        if Sender.SERVER not in closes:
            return
        while Sender.CLIENT not in closes and (heard := await self._hear(0.0)):
            if heard.type is MessageType.CLOSE:
                return

    async def _break_off(self, divergence: Divergence) -> None:
        self._playback.gate.moved()
        if self._websocket:
            reason = f"Retape: replay diverged at step {divergence.seq} ({divergence.reason})"
            close = Message(Sender.SERVER, MessageType.CLOSE, _POLICY_VIOLATION.to_bytes(2) + reason.encode())
            self._exchange.write(websocket_frame(close))
            await self._await_goodbye([close])
        self._exchange.end(trailers=None if self._websocket else grpc_refusal(miss_message(divergence)))


def _until_server_closes(messages: list[Message]) -> list[Message]:
    """What a client sent after the server's close frame was only on its way by chance."""
    for number, message in enumerate(messages):
        if message.sender is Sender.SERVER and message.type is MessageType.CLOSE:
            return messages[: number + 1]
    return messages
