"""A replay that pauses at chosen steps, or stops at its first divergence."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Collection

import psutil

from retape.errors import InputError
from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.route import Address
from retape.proxy.session import Passthrough
from retape.session.handlers import Handler
from retape.session.keyboard import Keyboard
from retape.session.replay import ReplaySession
from retape.session.replay_plan import ReplayPlan
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Ending, Headers, Origin, Role
from retape.terminal import one_line

_SHOWN_BYTES = 200
_SHOWN_PROCESSES = 8


def check_breakpoints(cassette: Cassette, steps: Collection[int]) -> None:
    served = {entry.seq for entry in cassette.entries if entry.role is not Role.KEPT}
    if wrong := set(steps) - served:
        raise InputError(f"no replay of {cassette.name} asks for a step {min(wrong)}. See: retape show {cassette.name}")


class DebugSession(ReplaySession):
    def __init__(self, plan: ReplayPlan, breakpoints: Collection[int], *, fail_fast: bool) -> None:
        super().__init__(plan)
        self.stopped = False
        """Whether Retape ended the agent."""
        self._fail_fast = fail_fast
        self.handler = _Watched(self.handler, _Breakpoints(self, breakpoints), self._check)
        self.passthrough = _WatchedPassthrough(self.passthrough, self._check)

    def stop(self) -> None:
        self.stopped = True
        self.stop_agent()

    def _check(self) -> None:
        if self._fail_fast and self.report.divergences and not self.stopped:
            self.stop()


class _Breakpoints:
    """While one answer is held, so is every other request and answer, and they go on in the order they came."""

    def __init__(self, session: DebugSession, steps: Collection[int]) -> None:
        self._session, self._steps, self._stepping = session, set(steps), False
        self._running, self._keyboard = asyncio.Lock(), Keyboard()

    async def reach(self, entry: Entry | None) -> None:
        async with self._running:
            if entry is not None and (self._stepping or entry.seq in self._steps) and not self._session.stopped:
                try:
                    await self._pause(entry)
                except asyncio.CancelledError:
                    if not self._session.over:
                        self._session.warn(
                            f"the agent gave up on step {entry.seq} while it was held. Raise its timeout."
                        )
                    raise

    async def _pause(self, entry: Entry) -> None:
        response, total = entry.response(), len(self._session.cassette.entries)
        lines = [f"holding the answer to step {entry.seq} of {total}: {entry.kind} {one_line(entry.operation)}"]
        if response is not None:
            start = next((chunk.data for chunk in response.body.chunks()), b"")[:_SHOWN_BYTES]
            lines.append(f"answer: {response.status} {one_line(start.decode(errors='replace'))}")
        lines.append(f"attach to pid {_processes()}")
        choices = "Enter: continue, s: stop at the next step, a number: stop at that step, q: end the run"
        reply = await self._keyboard.ask("\n  ".join([*lines, choices]))
        while reply and not reply.isdecimal() and reply not in ("c", "continue", "s", "step", "q", "quit"):
            reply = await self._keyboard.ask(choices)
        self._stepping = reply in ("s", "step")
        if reply in ("q", "quit"):
            self._session.stop()
        elif reply and reply.isdecimal():
            self._steps.add(int(reply[:18]))


class _Watched:
    def __init__(self, handler: Handler, breakpoints: _Breakpoints, check: Callable[[], None]) -> None:
        self._handler, self._breakpoints, self._check = handler, breakpoints, check

    async def handle(self, exchange: Exchange) -> None:
        await self._breakpoints.reach(None)
        exchange.tap = _HoldingTap(exchange, self._breakpoints)
        try:
            if unanswered := await self._handler.handle(exchange):
                await unanswered.refuse(exchange)
        finally:
            self._check()


class _HoldingTap:
    def __init__(self, exchange: Exchange, breakpoints: _Breakpoints) -> None:
        self._exchange, self._breakpoints, self._first = exchange, breakpoints, True

    def head(self, status: int, reason: str, headers: Headers, length: int | None) -> None:
        """The head goes out only with what follows it."""

    async def body(self, pieces: list[bytes]) -> None:
        first, self._first = self._first, False
        await self._breakpoints.reach(self._exchange.entry if first else None)

    async def end(self, pieces: list[bytes], trailers: Headers, ending: Ending, detail: str) -> Ending:
        await self.body(pieces)
        return ending


class _WatchedPassthrough:
    def __init__(self, passthrough: Passthrough, check: Callable[[], None]) -> None:
        self._passthrough, self._check = passthrough, check
        self.format, self.may_dial = passthrough.format, passthrough.may_dial

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        return await self._passthrough.prefers_http2(origin, address)

    async def carry(self, connection: Connection, address: Address, *, tls: bool) -> bool:
        carried = await self._passthrough.carry(connection, address, tls=tls)
        self._check()
        return carried

    def allows(self, protocol: str, host: str, port: int) -> bool:
        allowed = self._passthrough.allows(protocol, host, port)
        self._check()
        return allowed


def _processes() -> str:
    """The agent's processes, as this machine numbers them. Retape's supervisors are forks with its own command line."""
    own, found = psutil.Process(), []
    for process in own.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.cmdline() not in (own.cmdline(), []):
                found.append(f"{process.pid} ({one_line(process.name())})")
    return ", ".join(found[:_SHOWN_PROCESSES])
