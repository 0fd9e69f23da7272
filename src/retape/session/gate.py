"""Holding requests and answers until the recorded order lets them pass. Every wait is bounded."""

from __future__ import annotations

import asyncio
import time

from retape.matching.order import Order
from retape.proxy.inbox import Signal
from retape.session.spacing import Spacer
from retape.settings.schema import Settings
from retape.store.entry import Entry
from retape.store.events import Ending, Role

_LOOK_AGAIN = 0.05
_WAITS_FOR_BUSY = 4
_WAITS_FOR_THINKING = 15


class Gate:
    def __init__(self, order: Order, spacer: Spacer, settings: Settings) -> None:
        self._order, self.spacer = order, spacer
        self.wait, self.pace = settings.order_wait, settings.pace
        self._progress = Signal()

    def moved(self) -> None:
        self._progress.wake()

    def end(self, entry: Entry) -> None:
        self._order.end(entry)
        self.spacer.landed(entry.end)
        self._progress.wake()

    async def progress(self, within: float) -> bool:
        """Whether any event was asked for, or ended, in time. An agent that is still working gets longer."""
        moved = self._progress.wait()
        try:
            await asyncio.wait([moved], timeout=within)
            deadline = time.monotonic() + self.wait * _WAITS_FOR_BUSY
            while not moved.done() and self.spacer.idle() is False and time.monotonic() < deadline:
                await asyncio.wait([moved], timeout=_LOOK_AGAIN)
            if not moved.done():
                # The agent may have gone idle because it has just sent the request.
                await asyncio.wait([moved], timeout=_LOOK_AGAIN)
            return moved.done()
        finally:
            moved.cancel()

    def is_open(self, entry: Entry, moment: float, *, in_stream: bool = False) -> bool:
        order = self._order
        if self.pace or not order.enforced:
            return not self.pace
        return not (
            order.holds_back(moment, in_stream=in_stream)
            or self.spacer.crowds(entry.start)
            or order.ends_in_company(entry, moment)
        )

    async def until(self, entry: Entry, moment: float, asked_at: float, *, in_stream: bool = False) -> None:
        """Wait until the piece of `entry`'s answer that came at `moment` is due."""
        order = self._order
        if self.pace:
            await asyncio.sleep(asked_at + (moment - entry.start) * self.pace - time.monotonic())
        while awaited := order.holds_back(moment, in_stream=in_stream):
            if awaited.role is not Role.STEP and awaited.seq not in order.asked:
                # It may have come from inside a boundary. If the agent rests without asking, it did.
                await self.spacer.settle()
                if awaited.seq not in order.asked:
                    order.end(awaited)
            elif not await self.progress(self._patience(entry, awaited)):
                order.stop_waiting_before(moment)
                self.moved()
        if order.enforced:
            await self.spacer.wait(entry.start, moment, in_company=order.ends_in_company(entry, moment))

    def _patience(self, entry: Entry, awaited: Entry) -> float:
        """The agent's own pauses and time-outs run in real time, whatever the pace."""
        if awaited.seq not in self._order.asked:
            return self.wait + min(max(awaited.start - entry.start, 0.0), self.wait * _WAITS_FOR_THINKING)
        return self.wait + (awaited.end - awaited.start) * max(self.pace, float(awaited.ending is Ending.ABANDONED))
