"""What becomes of a UDP datagram from an isolated command: a DNS answer, a live host, or nothing."""

from __future__ import annotations

import asyncio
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


class Datagrams:
    def __init__(self, names: Names, session: ProxySession, recording: bool) -> None:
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
            if self._allows(target) and self._forwarder:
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

    def _allows(self, target: Endpoint) -> bool:
        if target not in self._allowed:
            self._allowed[target] = self._session.passthrough.allows("udp", *target)
        return self._allowed[target]

    async def _resolve(self, question: Question, reply: Reply) -> None:
        # A live agent's guard against private hosts must keep working.
        private = self._forwarder is not None and await self._forwarder.is_private(question.name)
        reply(question.answer(self._names.addresses(question.name, public=not private)))
