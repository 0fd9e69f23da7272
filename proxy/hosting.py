"""Serving inside a stock mitmdump.

mitmproxy forwards a request when an addon's hook raises. So the addon takes each connection over
before mitmproxy has read a request from it, and first marks it as one that mitmproxy must close.
Whatever then goes wrong, mitmproxy has nothing to forward.
"""

from __future__ import annotations

import asyncio
from typing import Any

from mitmproxy import ctx
from mitmproxy.connection import Client
from mitmproxy.proxy.mode_specs import RegularMode

from retape.errors import SettingsError
from retape.proxy.connection import Connection
from retape.proxy.listener import Listener


async def take_over(client: Client, listener: Listener) -> None:
    """Serve `client` until it leaves."""
    if not isinstance(client.proxy_mode, RegularMode):
        raise SettingsError("Retape's addons need mitmdump's regular proxy mode. Remove --mode.")
    proxyserver: Any = ctx.master.addons.get("proxyserver")  # type: ignore[no-untyped-call]
    streams = next(each for each in proxyserver.connections.values() if each.client is client).transports[client]
    transport: asyncio.Transport = streams.writer.transport
    if transport.is_closing():
        return
    connection = Connection(listener.accept)
    transport.set_protocol(connection)
    connection.connection_made(transport)
    transport.resume_reading()
    streams.reader.feed_eof()
    if early := await streams.reader.read():
        connection.data_received(early)
    await connection.closed()
