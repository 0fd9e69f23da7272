"""Keeping the answers to parallel calls apart.

Sending two answers in order is not enough: the agent's threads would race to use them, in the
recording as in the replay. So after one answer lands, the next waits until the agent has dealt
with it. Where the agent's processes can be watched, that is when all their threads sleep again;
elsewhere a short pause stands in.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable

_LEAST = 0.001
_BLIND_PAUSE = (0.003, 0.05)
_PATIENCE = (0.004, 0.5)
"""How long to wait for an agent to go idle. It shrinks for an agent that never does, and grows back."""


class Spacer:
    def __init__(self) -> None:
        self.idle: Callable[[], bool | None] = lambda: None
        self._lock = asyncio.Lock()
        self._patience = _PATIENCE[1]
        self._moment = -math.inf
        self._landed_at = 0.0

    def landed(self, moment: float) -> None:
        """An answer has just been delivered. `moment` is its time in the recording."""
        self._moment, self._landed_at = moment, time.monotonic()

    def crowds(self, start: float) -> bool:
        """Whether a call that began at `start` overlaps an answer that the agent may still be busy with."""
        return self._moment > start

    async def wait(self, start: float, moment: float = 0.0, *, in_company: bool = False) -> None:
        """The caller must deliver its answer, due at `moment` in the recording, without waiting again.

        `in_company` says that other calls are under way. The agent may then be starting more, and would take the
        answers that came meanwhile in any order, so even the first waits until it rests.
        """
        if in_company and not self.crowds(start) and (self.idle() is False or self.idle() is False):
            await self.settle()
        if self.crowds(start):
            async with self._lock:
                while self.crowds(start):
                    landed_at = self._landed_at
                    await self._settle(landed_at, moment - self._moment)
                    if self._landed_at == landed_at:
                        self._moment = -math.inf

    async def settle(self) -> None:
        """Give the agent time to act on all that it has been sent."""
        await self._settle(time.monotonic(), math.inf)

    async def _settle(self, since: float, recorded_gap: float) -> None:
        await asyncio.sleep(since + _LEAST - time.monotonic())
        # Twice, since one thread may wake another between the looks at the two.
        while not ((idle := self.idle()) and self.idle()):
            if idle is None:
                pause = min(max(recorded_gap, _BLIND_PAUSE[0]), _BLIND_PAUSE[1])
                await asyncio.sleep(since + pause - time.monotonic())
                return
            if time.monotonic() - since > self._patience:
                self._patience = max(self._patience * 0.7, _PATIENCE[0])
                return
            await asyncio.sleep(_LEAST)
        self._patience = min(self._patience * 2, _PATIENCE[1])
