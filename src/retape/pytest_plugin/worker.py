"""The proxy for one pytest process, in a process of its own: no mock, frozen clock or patched socket reaches it.

Its proxy port serves whichever run was begun last. Orders come on stdin and answers go to stdout, a JSON object a
line. It ends when stdin does.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import socket
import sys
import threading
from typing import TYPE_CHECKING, Any

from retape.errors import RetapeError, SettingsError
from retape.proxy.authority import Authority
from retape.proxy.exchange import Exchange
from retape.proxy.listener import Listener
from retape.proxy.session import ProxySession
from retape.pytest_plugin.steering import ConnectionRouter
from retape.pytest_plugin.worker_calls import RequestLog, recorded_calls
from retape.pytest_plugin.worker_network import WorkerNetwork
from retape.pytest_plugin.worker_runs import AcceptedRun, OpenRun, ReplayedRun, WorkerRun
from retape.service.ports import bind, leave_network
from retape.settings.schema import Isolate

if TYPE_CHECKING or sys.platform == "linux":
    from retape.pytest_plugin.watcher import Watcher


class _Worker:
    def __init__(self, open_run: OpenRun, authority: Authority, url: str, pytest: int, watcher: Watcher | None) -> None:
        self._open_run = open_run
        self._runs: list[tuple[WorkerRun, ConnectionRouter]] = []
        self._unfiltered: str | None = None
        """Why pytest's process could not be put under the filter."""
        self.listener = Listener(authority, router=self._route, unrouted=self._complain)
        self.network = WorkerNetwork(self.listener, authority, url, pytest, watcher)

    async def obey(self, order: dict[str, Any]) -> dict[str, Any]:
        for connection in order.get("used", ()):
            self.network.note_used(*connection)
        match order["verb"]:
            case "begin":
                return self._begin(order)
            case "filtered":
                self._note_filter(order["problem"], tell=order["tell"])
            case "pause":
                self.network.pause()
            case "resume":
                self.network.leave()
            case "hang_up":
                await self.network.hang_up()
            case "progress":
                await self._runs[-1][0].session.catch_up()
                return _progress(self._runs[-1][0])
            case "recorded":
                return {"calls": recorded_calls(order["cassette"])}
            case "check":
                run, router = self._account()
                return await run.check(router.newly_blocked(), passed=order["passed"])
            case _:
                return await self._finish(passed=order["passed"])
        return {}

    async def abandon(self) -> None:
        while self._runs:
            with contextlib.suppress(RetapeError):
                await self._finish(passed=False)

    def _begin(self, order: dict[str, Any]) -> dict[str, Any]:
        run = self._open_run(order)
        opening, session = run.opening(), run.session
        if order["flags"].get("requests"):
            session.handler = RequestLog(session.handler)
        router = self.network.begin(session, opening, order["environ"], run.dial)
        self._runs.append((run, router))
        self._refuse_weak_isolation()
        return opening | {
            "replays": router.replays,
            "http_ports": sorted(router.http_ports),
            "isolate": session.spec.settings.isolate,
            "variables": self.network.variables(order["environ"]),
        }

    def _note_filter(self, problem: str | None, *, tell: bool) -> None:
        self.network.filtered, self._unfiltered = problem is None, problem
        if problem and tell:
            weaker = "connections that C libraries and subprocesses open without the proxy are not seen"
            self._runs[-1][0].session.warn(f"{problem}, so {weaker}.")
        self._refuse_weak_isolation()

    def _refuse_weak_isolation(self) -> None:
        session = self._runs[-1][0].session
        if self._unfiltered and session.spec.settings.isolate == Isolate.STRICT:
            session.fail(
                SettingsError(f'isolate is "strict", but {self._unfiltered}. Set it to "auto" on this system.')
            )

    def _account(self) -> tuple[WorkerRun, ConnectionRouter]:
        run, router = self._runs[-1]
        router.outside.add_to(run.session)
        run.note_unrecorded({f"tcp://localhost:{port}" for port in router.databases})
        return run, router

    async def _finish(self, *, passed: bool) -> dict[str, Any]:
        try:
            await self._runs[-1][0].session.catch_up()
            run, router = self._account()
            return await run.finish(router.newly_blocked(), router.refused, passed=passed) | _progress(run)
        finally:
            self._runs.pop()
            self.network.leave()

    async def _route(self, exchange: Exchange, tunnel: ProxySession | None) -> ProxySession | None:
        """A request belongs to the run that is under way, even on a connection that a shared fixture opened."""
        if self._runs:
            return self._runs[-1][0].session
        await exchange.refuse("Retape: no marked test is running, so this request belongs to no run.")
        return None

    def _complain(self, error: Exception) -> None:
        if self._runs:
            self._runs[-1][0].session.fail(error)


def _progress(run: WorkerRun) -> dict[str, Any]:
    log = run.session.handler
    return {"requests": log.requests if isinstance(log, RequestLog) else [], "asked": run.asked()}


async def _serve(worker: _Worker, proxy: socket.socket, control: socket.socket, watcher: Watcher | None) -> None:
    loop, orders = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    def read() -> None:  # On a thread, since Windows's event loop cannot wait for this kind of pipe.
        with open(0, "rb", closefd=False) as stdin:
            for line in stdin:
                loop.call_soon_threadsafe(orders.put_nowait, line)
        loop.call_soon_threadsafe(orders.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    network = worker.network
    await worker.listener.serve(proxy)
    await network.serve(control)
    with watcher.calls.answering(network.answer_call, network.fail) if watcher else contextlib.nullcontext():
        while (line := await orders.get()).endswith(b"\n"):
            order = json.loads(line)
            try:
                answer = await worker.obey(order)
            except RetapeError as error:
                answer = {"error": str(error)}
            print(json.dumps(answer | {"number": order["number"]}), flush=True)
        await worker.abandon()


def main(open_run: OpenRun, pytest: int, handover: int, *, offline: bool) -> None:
    """`pytest` is that process's id. On Linux, `handover` is a socket on which it sends its seccomp listener."""
    try:
        authority = Authority.load()
    except RetapeError as error:
        print(json.dumps({"number": 0, "error": str(error)}), flush=True)
        return
    proxy, control = bind("127.0.0.1", 0), bind("127.0.0.1", 0)
    ports = {"port": proxy.getsockname()[1], "control": control.getsockname()[1]}
    watcher = Watcher(pytest, handover, ports.values()) if handover >= 0 else None
    greeting = {"certificate": str(authority.certificate), "filter": watcher and watcher.filter}
    print(json.dumps({"number": 0, **ports, **greeting}), flush=True)
    if offline:
        leave_network()
    worker = _Worker(open_run, authority, f"http://127.0.0.1:{ports['port']}", pytest, watcher)
    asyncio.run(_serve(worker, proxy, control, watcher))


if __name__ == "__main__":
    main(AcceptedRun if sys.argv[1] == "accept" else ReplayedRun, int(sys.argv[2]), int(sys.argv[3]), offline=True)
