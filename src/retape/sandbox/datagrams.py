"""What becomes of a UDP datagram from an isolated command: a DNS answer, a live host, or nothing."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from retape.sandbox.addresses import NAMESERVER
from retape.sandbox.names import ADDRESS_TYPES, OPTIONAL_TYPES, Names, Question, parse_question

if TYPE_CHECKING:
    from retape.proxy.session import ProxySession
    from retape.sandbox.forwarding import Forwarder

type Endpoint = tuple[str, int]
type Reply = Callable[[bytes], None]

_DNS_PORT = 53
_MOST_FLOWS = 256


class Datagrams:
    def __init__(
        self,
        names: Names,
        session: ProxySession,
        recording: bool,
        local: Callable[[str, int], socket.socket | None] = lambda host, port: None,
    ) -> None:
        """`local` connects to a port that the `local` setting lists."""
        self._local = local
        self._local_flows: dict[tuple[Endpoint, Endpoint], socket.socket] = {}
        self._names = names
        self._session = session
        self._allowed: dict[Endpoint, bool] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._forwarder: Forwarder | None = None
        if recording:
            from retape.sandbox import forwarding

            self._forwarder = forwarding.Forwarder()

    def receive(self, data: bytes, source: Endpoint, destination: Endpoint, reply: Reply) -> None:
        address, port = destination
        question = parse_question(data) if port == _DNS_PORT else None
        if question is None:
            target = self._names.host(address), port
            if flow := self._local_flow(source, target, reply):
                with contextlib.suppress(OSError):  # UDP promises no delivery.
                    flow.send(data)
            elif self._allows(target) and self._forwarder:
                self._forwarder.send(data, source, target, reply)
        elif question.type in ADDRESS_TYPES:
            task = asyncio.create_task(self._resolve(question, reply))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        # MX, SRV, TXT and the like are data from a live host, as any other protocol's is.
        elif question.type not in OPTIONAL_TYPES and self._allows((question.name, port)) and self._forwarder:
            server = self._forwarder.nameserver() if address == NAMESERVER else self._names.host(address)
            self._forwarder.send(data, source, (server, port), reply)
        else:
            reply(question.answer())

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._forwarder:
            self._forwarder.close()
        while self._local_flows:
            self._close_oldest_flow()

    def _local_flow(self, source: Endpoint, target: Endpoint, reply: Reply) -> socket.socket | None:
        def read(flow: socket.socket) -> None:
            with contextlib.suppress(OSError):
                reply(flow.recv(1 << 16))

        if (source, target) not in self._local_flows and (flow := self._local(*target)):
            if len(self._local_flows) >= _MOST_FLOWS:
                self._close_oldest_flow()
            flow.setblocking(False)
            asyncio.get_running_loop().add_reader(flow, read, flow)
            self._local_flows[source, target] = flow
        return self._local_flows.get((source, target))

    def _close_oldest_flow(self) -> None:
        with self._local_flows.pop(next(iter(self._local_flows))) as flow:
            asyncio.get_running_loop().remove_reader(flow)

    def _allows(self, target: Endpoint) -> bool:
        if target not in self._allowed:
            self._allowed[target] = self._session.passthrough.allows("udp", *target)
        return self._allowed[target]

    async def _resolve(self, question: Question, reply: Reply) -> None:
        # A live agent's guard against private hosts must keep working.
        private = self._forwarder is not None and await self._forwarder.is_private(question.name)
        reply(question.answer(self._names.addresses(question.name, public=not private)))
