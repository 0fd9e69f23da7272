"""While recording: traffic that goes to its host without becoming an event."""

from __future__ import annotations

import asyncio
import contextlib

from retape.proxy.connection import Connection
from retape.proxy.dialling import Dialler, Failure
from retape.proxy.exchange import HOP_BY_HOP, Exchange
from retape.proxy.route import Address
from retape.proxy.upstream import Upstream
from retape.store.events import without

_LAST_CHANCE = 2.0


async def dial(dialler: Dialler, address: Address, *, tls: bool) -> Connection | None:
    try:
        link = await dialler.open_raw(address)
        if tls:
            await dialler.secure(link, address[0])
    except Failure:
        return None
    return link


async def first_word(client: Connection, server: Connection | None) -> None:
    """Wait until either side speaks or leaves. With no server, the client gets a little longer."""
    waits = [asyncio.create_task(link.inbox.ready()) for link in (client, server) if link is not None]
    try:
        await asyncio.wait(waits, timeout=None if server else _LAST_CHANCE, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


async def forward(upstream: Upstream, exchange: Exchange) -> None:
    try:
        with contextlib.closing(await upstream.call(exchange)) as call:
            while data := await exchange.inbox.read():
                await call.send(data)
            call.finish()
            head = await call.head()
            exchange.start(head.status, head.reason, without(head.headers, *HOP_BY_HOP, "content-length"), None)
            while data := await call.inbox.read():
                exchange.write(data)
                await exchange.drain()
            if call.failure is not None:
                raise call.failure
            exchange.end(trailers=head.trailers)
    except Failure as failure:
        exchange.fail(failure.ending, str(failure))
