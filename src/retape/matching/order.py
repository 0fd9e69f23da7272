"""The recorded order, as two rules. Each says what is being waited for; the caller bounds the wait.

Asking     A request is due once every step that had ended before it began has been asked for.
Answering  A piece of an answer is due once every event that had ended before it came has ended.
           A later piece of a stream also waits for the requests that had begun before it came,
           since it may be the answer to one of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter

from retape.store.entry import Entry
from retape.store.events import Role


class _Frontier:
    """The earliest event that is not yet `passed`, found in amortised constant time."""

    def __init__(self, entries: Iterable[Entry], time: Callable[[Entry], float], passed: set[int]) -> None:
        self._left = sorted(entries, key=time, reverse=True)
        self._time, self._passed = time, passed

    def before(self, moment: float) -> Entry | None:
        left = self._left
        while left and left[-1].seq in self._passed:
            left.pop()
        return left[-1] if left and self._time(left[-1]) < moment else None

    def drop(self) -> None:
        self._left.pop()


class Order:
    def __init__(self, steps: list[Entry], maybe_nested: list[Entry]) -> None:
        """`maybe_nested` take their turn if they are asked for, but nothing insists on them."""
        self.asked: set[int] = set()
        self.enforced = True
        self._ended: set[int] = set()
        self._unasked_by_end = _Frontier(steps, attrgetter("end"), self.asked)
        self._unasked_by_start = _Frontier(steps, attrgetter("start"), self.asked)
        self._unended = _Frontier(steps + maybe_nested, attrgetter("end"), self._ended)

    def end(self, entry: Entry) -> None:
        self._ended.add(entry.seq)

    def must_be_asked_before(self, entry: Entry) -> Entry | None:
        return self._unasked_by_end.before(entry.start) if self.enforced and entry.role is Role.STEP else None

    def holds_back(self, moment: float, *, in_stream: bool) -> Entry | None:
        if not self.enforced:
            return None
        return self._unended.before(moment) or (self._unasked_by_start.before(moment) if in_stream else None)

    def ends_in_company(self, entry: Entry, moment: float) -> bool:
        """Whether `moment` is the end of `entry`, and other calls are open, or had begun by then."""
        return moment >= entry.end and (
            len(self.asked) - len(self._ended) > 1 or self._unasked_by_start.before(moment) is not None
        )

    def stop_waiting_before(self, moment: float) -> None:
        for frontier in (self._unended, self._unasked_by_start):
            while frontier.before(moment):
                frontier.drop()
