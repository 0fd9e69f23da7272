"""The addon of a port whose every request is routed. It is only ever told of requests that cannot be read."""

from __future__ import annotations

from collections.abc import Callable

from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.refusals import refuse
from retape.proxy.route import Address
from retape.store.events import Origin


class Nobody:
    def __init__(self, complain: Callable[[Exception], None]) -> None:
        self._complain = complain

    async def exchange(self, exchange: Exchange) -> None:
        refuse(exchange, "Retape: this request belongs to no run.")

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        return False

    async def silent(self, link: Connection, address: Address, *, tls: bool) -> bool:
        link.reset()
        return True

    async def not_http(self, link: Connection, address: Address, *, tls: bool) -> None:
        link.reset()

    def foreign(self, protocol: str, host: str, port: int) -> bool:
        return False

    def warn(self, message: str) -> None:
        pass

    def fail(self, error: Exception) -> None:
        self._complain(error)
