"""Wires a running command's sockets to the proxy, for the length of its run."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from retape.proxy.listener import Listener
from retape.sandbox.loopback import Loopback
from retape.sandbox.names import Names
from retape.sandbox.process import Process, Sockets
from retape.sandbox.servers import OwnServers

if TYPE_CHECKING:
    from retape.proxy.authority import Authority
    from retape.proxy.session import ProxySession


@contextlib.asynccontextmanager
async def serving(
    process: Process,
    sockets: Sockets,
    loopback: Loopback,
    authority: Authority,
    session: ProxySession,
) -> AsyncIterator[None]:
    names = Names()

    def destination(connection: socket.socket) -> tuple[str, int]:
        address, port, *_ = connection.getsockname()
        return names.host(address), port

    servers = OwnServers(process, loopback, sockets.proxy.getsockname()[1])
    listener = Listener(authority, session, local=servers.claim, rename=names.host if process.network else None)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(servers.close)
        stack.push_async_callback(listener.close)
        await listener.serve(sockets.proxy)
        if network := process.network:
            stack.enter_context(network.steering(loopback, names, session))
            for listening in network.transparent:
                await listener.serve(listening, destination=destination)
        for listening in sockets.published:
            servers.publish(listening)
        yield
    for host, port in loopback.unexplained():
        session.passthrough.allows("tcp", host, port)
