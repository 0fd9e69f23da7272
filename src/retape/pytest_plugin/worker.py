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
from retape.proxy.authority import Authority
from retape.proxy.exchange import Exchange
from retape.proxy.listener import Listener
from retape.proxy.session import ProxySession
from retape.pytest_plugin.worker_runs import RecordedRun, ReplayedRun
from retape.service.ports import bind, leave_network


class _Worker:
    def __init__(self, mode: str) -> None:
        self._mode = mode
        self._runs: list[RecordedRun | ReplayedRun] = []
        self.listener = Listener(Authority.load(), router=self._route, unrouted=self._complain)

    async def obey(self, order: dict[str, Any]) -> dict[str, Any]:
        match order["verb"]:
            case "begin":
                run = RecordedRun(order) if self._mode == "record" else ReplayedRun(order)
                self._runs.append(run)
                return run.opening()
            case "check":
                return await self._runs[-1].check(order["blocked"], passed=order["passed"])
            case _:
                try:
                    return await self._runs[-1].finish(order["blocked"], order["refused"], passed=order["passed"])
                finally:
                    self._runs.pop()

    async def abandon(self) -> None:
        while self._runs:
            with contextlib.suppress(RetapeError):
                await self._runs.pop().finish([], [], passed=False)

    async def _route(self, exchange: Exchange, tunnel: ProxySession | None) -> ProxySession | None:
        """A request belongs to the run that is under way, even on a connection that a shared fixture opened."""
        if self._runs:
            return self._runs[-1].session
        await exchange.refuse("Retape: no marked test is running, so this request belongs to no run.")
        return None

    def _complain(self, error: Exception) -> None:
        if self._runs:
            self._runs[-1].session.fail(error)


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
