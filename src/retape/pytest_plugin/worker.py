"""The proxy for one pytest process, in a process of its own: no mock, frozen clock or patched socket reaches it.

It has one port, which serves whichever run was begun last. Orders come on stdin and answers go to stdout, a JSON
object a line. It ends when stdin does.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import socket
import sys
from typing import Any

from retape.errors import RetapeError
from retape.proxy.addon import Addon
from retape.proxy.authority import Authority
from retape.proxy.exchange import Exchange
from retape.proxy.listener import Listener
from retape.proxy.refusals import refuse
from retape.pytest_plugin.takes import RecordedTake, ReplayedTake, Take
from retape.pytest_plugin.worker_client import CAPTURED
from retape.service.nobody import Nobody
from retape.service.ports import bind, leave_network


class _Worker:
    def __init__(self, mode: str) -> None:
        self._mode = mode
        self._takes: list[Take] = []
        self._authority = Authority.load()
        self.listener = Listener(self._authority, Nobody(self._complain), self._route)

    async def obey(self, order: dict[str, Any]) -> dict[str, Any]:
        match order["verb"]:
            case "begin":
                take = (RecordedTake if self._mode == "record" else ReplayedTake)(order, self._authority)
                self._takes.append(take)
                return take.opening()
            case "check":
                return await self._takes[-1].check(order["blocked"], passed=order["passed"])
            case _:
                try:
                    return await self._takes[-1].finish(order["blocked"], order["refused"], passed=order["passed"])
                finally:
                    self._takes.pop()

    async def abandon(self) -> None:
        while self._takes:
            with contextlib.suppress(RetapeError):
                await self._takes.pop().finish([], [], passed=False)

    async def _route(self, exchange: Exchange) -> Addon | None:
        if not self._takes:
            refuse(exchange, "Retape: no marked test is running, so this request belongs to no run.")
            return None
        served = self._takes[-1].served
        if exchange.method == "CONNECT":
            served.links.add(exchange.link)
            if CAPTURED in exchange.fields:
                link, address = exchange.detach(), exchange.address
                link.write(b"HTTP/1.1 200 OK\r\n\r\n")
                self._takes[-1].listener.accept(link, lambda _: address)
                return None
        return served

    def _complain(self, error: Exception) -> None:
        if self._takes:
            self._takes[-1].served.fail(error)


async def _serve(mode: str, sock: socket.socket) -> None:
    worker, orders = _Worker(mode), asyncio.StreamReader(limit=64 << 20)
    await worker.listener.serve(sock)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    while (line := await orders.readline()).endswith(b"\n"):
        order = json.loads(line)
        try:
            answer = await worker.obey(order)
        except RetapeError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer | {"number": order["number"]}), flush=True)
    await worker.abandon()


def main(mode: str) -> None:
    sock = bind("127.0.0.1", 0)
    print(json.dumps({"number": 0, "port": sock.getsockname()[1]}), flush=True)
    if mode == "replay":
        leave_network()
    asyncio.run(_serve(mode, sock))


if __name__ == "__main__":
    main(sys.argv[1])
