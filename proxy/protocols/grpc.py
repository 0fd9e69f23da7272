"""A gRPC call is looked up by its head and its first message; the rest of it is a conversation."""

from __future__ import annotations

import asyncio
import contextlib

from retape.proxy.exchange import Exchange
from retape.proxy.messages import GrpcFraming
from retape.store.events import Sender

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
