"""Bytes that have arrived and wait for their reader, with back-pressure on the sender."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

_HIGH_WATER = 1 << 20

_PATIENCE = 1.0
"""How long to wait for the rest of what may be the start of a message."""


class Signal:
    """Wakes whoever waits. Unlike asyncio.Event it has no state, and costs nothing while unused."""

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        return waiter

    def wake(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop()).done():
                waiter.set_result(None)


class Inbox:
    __slots__ = ("_pieces", "_signal", "_size", "_throttle", "closed", "watcher")

    def __init__(self, throttle: Callable[[bool], None]) -> None:
        """`throttle(True)` asks the sender to stop, and `throttle(False)` to go on."""
        self._throttle = throttle
        self._pieces: list[bytes] = []
        self._size = 0
        self._signal = Signal()
        self.closed = False
        self.watcher: Callable[[bytes], None] | None = None
        """Is shown each piece as it arrives, and no bytes at the end."""

    def __bool__(self) -> bool:
        return bool(self._pieces)

    @property
    def exhausted(self) -> bool:
        return self.closed and not self._pieces

    def put(self, data: bytes) -> None:
        if data and not self.closed:
            self._pieces.append(data)
            self._grow(len(data))
            if self.watcher is not None:
                self.watcher(data)

    def put_back(self, data: bytes) -> None:
        if data:
            self._pieces.insert(0, data)
            self._grow(len(data))

    def close(self) -> None:
        watcher, self.watcher, self.closed = self.watcher, None, True
        self._signal.wake()
        if watcher is not None:
            watcher(b"")

    def watch(self, watcher: Callable[[bytes], None]) -> None:
        """Set `watcher`, and show it what is waiting already."""
        for piece in self._pieces:
            watcher(piece)
        if self.closed:
            watcher(b"")
        else:
            self.watcher = watcher

    def peek(self) -> bytes:
        return self._pieces[0] if self._pieces else b""

    def take(self) -> list[bytes]:
        pieces, throttled = self._pieces, self._size > _HIGH_WATER
        self._pieces, self._size = [], 0
        if throttled:
            self._throttle(False)
        return pieces

    async def ready(self) -> None:
        while not self._pieces and not self.closed:
            await self._signal.wait()

    async def read(self) -> bytes:
        """All that has arrived, once anything has. Empty at the end."""
        await self.ready()
        return b"".join(self.take())

    async def preview(self, unfinished: Callable[[bytes], bool]) -> bytes:
        """Wait for bytes, and briefly for more while they are `unfinished`. They stay in the inbox."""
        data = await self.read()
        with contextlib.suppress(TimeoutError):
            while unfinished(data) and not self.exhausted:
                async with asyncio.timeout(_PATIENCE):
                    data += await self.read()
        self.put_back(data)
        return data

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > _HIGH_WATER:
            self._throttle(True)
        self._signal.wake()
