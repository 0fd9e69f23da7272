"""A gRPC call is looked up by its head and its first message; the rest of it is a conversation."""

from __future__ import annotations

import asyncio
import contextlib

from retape.proxy.codings import decoder
from retape.proxy.exchange import Exchange, check_message_size
from retape.store.events import Message, MessageType, Sender

PATIENCE = 0.5
"""A client that has sent no message by now is waiting for the server to speak first."""

_LONGEST = 10.0


async def read_opening(exchange: Exchange, patience: float | None = PATIENCE) -> bytes:
    """The first message, or nothing. What was read stays in the inbox. With no `patience`, one is expected."""
    framing = GrpcFraming(Sender.CLIENT, exchange.fields.get("grpc-encoding"))
    read = bytearray()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(patience or _LONGEST):
            await exchange.inbox.ready()
    try:
        while (read or exchange.inbox) and (data := await exchange.inbox.read()):
            read += data
            if messages := framing.read(data, 0.0):
                return messages[0].data
        return b""
    finally:
        exchange.inbox.put_back(bytes(read))


class GrpcFraming:
    """Each message is given with its five-byte prefix, and uncompressed."""

    def __init__(self, sender: Sender, coding: str | None) -> None:
        self._sender, self._coding = sender, coding or ""
        self._buffer = bytearray()

    def read(self, data: bytes, at: float) -> list[Message]:
        self._buffer += data
        messages = []
        while len(self._buffer) >= 5:
            check_message_size(size := int.from_bytes(self._buffer[1:5]))
            if len(self._buffer) < 5 + size:
                break
            framed = bytes(self._buffer[: 5 + size])
            del self._buffer[: 5 + size]
            messages.append(Message(self._sender, MessageType.BINARY, self._uncompressed(framed), at))
        return messages

    def _uncompressed(self, framed: bytes) -> bytes:
        decode = decoder(self._coding) if framed[0] else None
        if decode is None:
            return framed
        content = bytearray()
        try:
            for piece in decode(framed[5:]):
                content += piece
                check_message_size(len(content))
        except ValueError:
            return framed
        return b"\0" + len(content).to_bytes(4) + content
