"""One run among many on a listener. It knows what is going on in its name, and ends that when it ends."""

from __future__ import annotations

import asyncio
import contextlib
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from retape.matching.report import Report
from retape.proxy.addon import Addon
from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.route import Address
from retape.store.events import Origin

_LAST_WORDS = 0.1
"""How long calls that are under way get to show how they ended."""

_TURNS_TO_READ = 10


class Ending(NamedTuple):
    keep: bool = True
    """Whether a forced recording replaces the old cassette."""
    exit_code: int | None = None
    refused: tuple[int, ...] = ()


class Ended(NamedTuple):
    report: Report
    location: str


class Served(ABC):
    """An `Addon`, by way of the recorder or replayer within."""

    def __init__(self, addon: Addon, run_id: str, location: str, placeholders: Mapping[str, str]) -> None:
        self.addon, self.id, self.location, self.placeholders = addon, run_id, location, placeholders
        self.links: weakref.WeakSet[Connection] = weakref.WeakSet()
        """Connections that can serve no other run."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._seen = time.monotonic()

    @property
    @abstractmethod
    def report(self) -> Report:
        """As it stands."""

    @abstractmethod
    def tell(self, listener: Callable[[str], None]) -> None:
        """Say where warnings go as they arise."""

    @abstractmethod
    async def _conclude(self, ending: Ending) -> Ended: ...

    @property
    def idle_for(self) -> float:
        return 0.0 if self._tasks else time.monotonic() - self._seen

    async def catch_up(self) -> None:
        """An agent may send a request and ask for its verdict at once."""
        for _ in range(_TURNS_TO_READ):
            await asyncio.sleep(0)

    async def finish(self, ending: Ending) -> Ended:
        """Raises if Retape itself failed during the run."""
        await self.catch_up()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_LAST_WORDS)
        for link in list(self.links):
            link.transport.abort()
        await asyncio.sleep(0)  # in which their sockets close
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        return await self._conclude(ending)

    async def exchange(self, exchange: Exchange) -> None:
        with self._working():
            try:
                await self.addon.exchange(exchange)
            except asyncio.CancelledError:
                if not exchange.ended and not exchange.hung_up:
                    exchange.abort(reset=True)
                raise

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        return await self.addon.prefers_http2(origin, address)

    async def silent(self, link: Connection, address: Address, *, tls: bool) -> bool:
        return await self.addon.silent(link, address, tls=tls)

    async def not_http(self, link: Connection, address: Address, *, tls: bool) -> None:
        with self._working():
            await self.addon.not_http(link, address, tls=tls)

    def foreign(self, protocol: str, host: str, port: int) -> bool:
        return self.addon.foreign(protocol, host, port)

    def warn(self, message: str) -> None:
        self.addon.warn(message)

    def fail(self, error: Exception) -> None:
        self.addon.fail(error)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task is not None
        self._tasks.add(task)
        try:
            yield
        finally:
            self._tasks.discard(task)
            self._seen = time.monotonic()
