"""Runs the scheduler's decisions on the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

from retape.session.scheduler import Decision, SchedulerHost, Wait

_sleepers: dict[Wait, asyncio.Future[None]] = {}


def on_event_loop(idle: Callable[[], bool | None], has_work: Callable[[float], bool] | None = None) -> SchedulerHost:
    return SchedulerHost(time.monotonic, idle, _wake, has_work)


async def decided[T](decision: Decision[T]) -> T:
    """Sleep through each wait that `decision` yields, and return its result."""
    loop = asyncio.get_running_loop()
    with contextlib.closing(decision):
        while True:
            try:
                wait = next(decision)
            except StopIteration as stop:
                result: T = stop.value
                return result
            _sleepers[wait] = loop.create_future()
            timer = None if wait.until == math.inf else loop.call_later(wait.until - time.monotonic(), _wake, wait)
            try:
                await _sleepers[wait]
            finally:
                del _sleepers[wait]
                if timer is not None:
                    timer.cancel()


def _wake(wait: Wait) -> None:
    if (sleeper := _sleepers.get(wait)) is not None and not sleeper.done():
        sleeper.set_result(None)
