"""Decides when a request may be matched and when an answer may go out. It never sleeps.

A decision that takes time is a generator, which yields each `Wait` and returns its result. `session.waiting`
drives these on the event loop, and tests drive them with a clock of their own. Every wait is bounded.

Asking     A request is due once every step that had ended before it began has been asked for.
Answering  A piece of an answer is due once every event that had ended before it came has ended. A later piece
           of a stream also waits for the requests that had begun before it came, since it may answer one of them.
Outlasting A tool's answer is held, for at most the time that it took, while the agent has work of its own that would
           have ended first: a local tool that runs, or sleeps on a timer.
Spacing    Answers to parallel calls go out one at a time, when recording too, or the agent's threads would race
           to use them. The next goes when all those threads sleep again, or after a pause if they cannot be seen.
"""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from retape.store.entry import Entry
from retape.store.events import Ending, Kind, Role

_LOOK_AGAIN = 0.05
_WAITS_FOR_BUSY = 4
_WAITS_FOR_THINKING = 15
_LEAST_PAUSE = 0.001
_SLOW_CALL = 0.1
_LOOK_AT_WORK = 0.01
_VAIN_HOLDS = 3
"""After so many holds in a row that ran their full time, the agent is taken to be one whose timers never stop."""
_CROWD = 32
"""With more calls open than this, one look that finds no local work serves them all. A look reads every thread."""
_BLIND_PAUSE = (0.003, 0.05)
_IDLE_PATIENCE = (0.004, 0.5)
"""How long to wait for an agent to go idle. It shrinks for an agent that never does, and grows back."""


@dataclass(slots=True, eq=False)
class Wait:
    """Resume the decision at the time `until`, or sooner if the scheduler passes this to `wake`."""

    until: float
    moment: float = 0.0
    """The time in the recording that is being held."""
    over: bool = False

    def __lt__(self, other: Wait) -> bool:
        return self.moment < other.moment


type Decision[T] = Generator[Wait, None, T]


class SchedulerHost(NamedTuple):
    """All that a scheduler knows of the world."""

    now: Callable[[], float]
    idle: Callable[[], bool | None]
    """Whether every thread of the agent is waiting. None if that cannot be seen."""
    wake: Callable[[Wait], None]
    has_work: Callable[[float], bool] | None = None
    """Whether a thread of the agent is running, or has a timer of at most so many seconds."""


class _Frontier:
    """The earliest event that is not yet `passed`, and the waits that it holds back."""

    def __init__(self, entries: Iterable[Entry], time: Callable[[Entry], float], passed: set[int]) -> None:
        self._left = sorted(entries, key=time, reverse=True)
        self._time, self._passed = time, passed
        self.held: list[Wait] = []

    def before(self, moment: float) -> Entry | None:
        left = self._left
        while left and left[-1].seq in self._passed:
            left.pop()
        return left[-1] if left and self._time(left[-1]) < moment else None

    def drop_before(self, moment: float) -> None:
        while self.before(moment):
            self._left.pop()

    def wake(self, wake: Callable[[Wait], None], *, everyone: bool) -> None:
        """Wake the waits that are free, and the first that is not, which watches the frontier for the rest."""
        while self.held:
            if not (wait := heapq.heappop(self.held)).over:
                wake(wait)
                if not everyone and self.before(wait.moment):
                    return


class Scheduler:
    def __init__(
        self,
        surroundings: SchedulerHost,
        steps: Sequence[Entry] = (),
        maybe_nested: Sequence[Entry] = (),
        asked: set[int] | None = None,
        *,
        strict: bool = True,
        order_wait: float = 0.0,
        pace: float = 0.0,
    ) -> None:
        """With no steps it only spaces answers. `maybe_nested` take their turn if asked for, but none is required.

        `asked` is the matcher's set of events that have been asked for. Call `moved` when it grows.
        """
        self.order_wait, self._pace, self._strict = order_wait, pace, strict
        self._now, self._idle, self._wake = surroundings.now, surroundings.idle, surroundings.wake
        self._has_work, self._vain_holds = surroundings.has_work, 0
        self._cleared: set[int] = set()
        """The open calls that need no look for local work."""
        self._asked = set() if asked is None else asked
        self._ended: set[int] = set()
        self._unasked_by_end = _Frontier(steps, attrgetter("end"), self._asked)
        self._unasked_by_start = _Frontier(steps, attrgetter("start"), self._asked)
        self._unended = _Frontier([*steps, *maybe_nested], attrgetter("end"), self._ended)
        self._frontiers = (self._unasked_by_end, self._unasked_by_start, self._unended)
        self._moves = 0
        self._queue: deque[Wait] = deque()
        """The answers that are being spaced, in order. Only the first is active."""
        self._idle_patience = _IDLE_PATIENCE[1]
        self._landed_moment, self._landed_at = -math.inf, 0.0

    # What has happened

    def moved(self) -> None:
        """An event was asked for, or has ended."""
        self._moves += 1
        for frontier in self._frontiers:
            if frontier.held:
                frontier.wake(self._wake, everyone=not self._strict)

    def ended(self, entry: Entry) -> None:
        self._ended.add(entry.seq)
        self.landed(max(entry.end, self._landed_moment))  # an optional event may be an old one, served again
        self.moved()

    def landed(self, moment: float) -> None:
        """An answer has just been delivered. `moment` is its time in the recording."""
        self._landed_moment, self._landed_at = moment, self._now()

    def relax(self) -> None:
        """Stop enforcing the order. After a divergence, waiting for it would only slow the failure."""
        self._strict = False
        self.moved()

    # What is known at once

    def missing_before(self, entry: Entry) -> Entry | None:
        """A step that must be asked for before `entry`, and has not been."""
        return self._unasked_by_end.before(entry.start) if self._strict and entry.role is Role.STEP else None

    def has_landed_since(self, start: float) -> bool:
        """If not, and no other call is under way, `space` would not wait."""
        return self._landed_moment > start

    def is_due(self, entry: Entry, moment: float, *, in_stream: bool = False) -> bool:
        """Whether `release` would not wait."""
        if self._pace or not self._strict:
            return not self._pace
        return not (
            self._holding(moment, in_stream)
            or self._landed_moment > entry.start
            or self._in_company(entry, moment)
            or self._may_overtake(entry, moment)
        )

    # Decisions

    def admit(self, entry: Entry) -> Decision[bool]:
        """Hold an early request. Returns True if it is worth matching again, and False if it is out of order."""
        return self._progress(self._unasked_by_end, entry.start, self.order_wait)

    def release(self, entry: Entry, moment: float, asked_at: float, *, in_stream: bool = False) -> Decision[None]:
        """Hold the piece of `entry`'s answer that came at `moment` until it is due."""
        if self._pace:
            yield Wait(asked_at + (moment - entry.start) * self._pace)
        while holding := self._holding(moment, in_stream):
            frontier, awaited = holding
            if awaited.role is not Role.STEP and awaited.seq not in self._asked:
                # It may have come from inside a boundary. If the agent rests without asking, it did.
                yield from self.settle()
                if awaited.seq not in self._asked:
                    self._ended.add(awaited.seq)
                    self.moved()
            elif not (yield from self._progress(frontier, moment, self._patience(entry, awaited))):
                self._unended.drop_before(moment)
                self._unasked_by_start.drop_before(moment)
                self.moved()
        if self._strict and self._may_overtake(entry, moment):
            yield from self._outlast_local_work(asked_at, entry.end - entry.start)
        if self._strict:
            yield from self.space(entry.start, moment, in_company=self._in_company(entry, moment))

    def space(self, start: float, moment: float = 0.0, *, in_company: bool = False) -> Decision[None]:
        """Hold the answer to a call that began at `start` while the agent is busy with one that overlapped it.

        The caller must then deliver it without waiting again. `in_company` says that other calls are under way: the
        agent may be starting more, and would take the answers that came meanwhile in any order.
        """
        if in_company and self._landed_moment <= start and self._rests() is False:
            yield from self.settle()
        if self._landed_moment <= start:
            return
        self._queue.append(turn := Wait(math.inf))
        try:
            while self._queue[0] is not turn:
                yield turn
            while self._landed_moment > start:
                landed_at = self._landed_at
                yield from self._settle(landed_at, moment - self._landed_moment)
                if self._landed_at == landed_at:
                    self._landed_moment = -math.inf
        finally:
            self._queue.remove(turn)
            if self._queue:
                self._wake(self._queue[0])

    def settle(self) -> Decision[None]:
        """Give the agent time to act on all that it has been sent."""
        return self._settle(self._now(), math.inf)

    def _settle(self, since: float, recorded_gap: float) -> Decision[None]:
        yield Wait(since + _LEAST_PAUSE)
        while not (rests := self._rests()):
            if rests is None:
                yield Wait(since + min(max(recorded_gap, _BLIND_PAUSE[0]), _BLIND_PAUSE[1]))
                return
            if self._now() - since > self._idle_patience:
                self._idle_patience = max(self._idle_patience * 0.7, _IDLE_PATIENCE[0])
                return
            yield Wait(self._now() + _LEAST_PAUSE)
        self._idle_patience = min(self._idle_patience * 2, _IDLE_PATIENCE[1])

    def _may_overtake(self, entry: Entry, moment: float) -> bool:
        if (
            self._has_work is None
            or self._vain_holds >= _VAIN_HOLDS
            or moment < entry.end
            or entry.seq in self._cleared
        ):
            return False
        return (
            entry.end - entry.start >= _SLOW_CALL and entry.kind is not Kind.MODEL and entry.ending is Ending.COMPLETE
        )

    def _outlast_local_work(self, asked_at: float, duration: float) -> Decision[None]:
        assert self._has_work is not None
        if self._now() >= (deadline := asked_at + duration):
            return
        # It looks twice, as `_rests` does.
        while self._strict and (self._has_work(duration) or self._has_work(duration)):
            if self._now() >= deadline:
                self._vain_holds += 1
                return
            yield Wait(min(self._now() + _LOOK_AT_WORK, deadline))
        self._vain_holds = 0
        if len(self._asked) - len(self._ended) > _CROWD:
            self._cleared = self._asked - self._ended

    def _rests(self) -> bool | None:
        """Look twice, since one thread may wake another between the looks at the two."""
        return self._idle() and self._idle()

    def _progress(self, frontier: _Frontier, moment: float, within: float) -> Decision[bool]:
        """Whether any event was asked for, or ended, in time. An agent that is still working gets longer."""
        moves = self._moves
        yield from self._hold(frontier, moment, within)
        deadline = self._now() + self.order_wait * _WAITS_FOR_BUSY
        while self._moves == moves and self._idle() is False and self._now() < deadline:
            yield from self._hold(frontier, moment, _LOOK_AGAIN)
        if self._moves == moves:
            # The agent may have gone idle because it has just sent the request.
            yield from self._hold(frontier, moment, _LOOK_AGAIN)
        return self._moves != moves

    def _hold(self, frontier: _Frontier, moment: float, seconds: float) -> Decision[None]:
        heapq.heappush(frontier.held, wait := Wait(self._now() + seconds, moment))
        try:
            yield wait
        finally:
            wait.over = True

    def _holding(self, moment: float, in_stream: bool) -> tuple[_Frontier, Entry] | None:
        if self._strict:
            if awaited := self._unended.before(moment):
                return self._unended, awaited
            if in_stream and (awaited := self._unasked_by_start.before(moment)):
                return self._unasked_by_start, awaited
        return None

    def _in_company(self, entry: Entry, moment: float) -> bool:
        """Whether `moment` is the end of `entry`, and other calls are open, or had begun by then."""
        return moment >= entry.end and (
            len(self._asked) - len(self._ended) > 1 or self._unasked_by_start.before(moment) is not None
        )

    def _patience(self, entry: Entry, awaited: Entry) -> float:
        """The agent's own pauses and time-outs run in real time, whatever the pace."""
        if awaited.seq not in self._asked:
            return self.order_wait + min(max(awaited.start - entry.start, 0.0), self.order_wait * _WAITS_FOR_THINKING)
        share = max(self._pace, float(awaited.ending is Ending.ABANDONED))
        return self.order_wait + (awaited.end - awaited.start) * share
