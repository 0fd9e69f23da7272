"""While a command runs, the signals that would end Retape go to it instead, so that the run gets sealed."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, ClassVar


def _named(*names: str) -> frozenset[int]:
    return frozenset(getattr(signal, name) for name in names if hasattr(signal, name))


KEYBOARD = _named("SIGINT", "SIGQUIT", "SIGBREAK")
"""A terminal sends these to its whole foreground group."""
STOPPING = KEYBOARD | _named("SIGTERM", "SIGHUP")
FORWARDED = STOPPING | _named("SIGUSR1", "SIGUSR2")
SHUTDOWN = _named("SIGTERM", "SIGINT", "SIGBREAK")
"""These stop a service in good order. On Windows, Ctrl-Break is the one that another program can send it."""


class Forwarding:
    """Made before the command starts, since its first act may be to invite a signal."""

    # Handlers belong to the process, which may run several commands at once.
    _active: ClassVar[list["Forwarding"]] = []
    _replaced: ClassVar[dict[int, Any]] = {}

    def __init__(self) -> None:
        self.interrupted = False
        self._early: list[int] = []
        self._send: Callable[[int], None] = self._early.append
        self._active.append(self)
        if _may_handle():
            for number in FORWARDED - self._replaced.keys():
                # What `nohup` or `&` turned off stays off.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._replaced[number] = signal.signal(number, self._handle)

    def deliver_to(self, send: Callable[[int], None]) -> None:
        self._send = send
        while self._early:
            send(self._early.pop(0))

    def stop(self) -> None:
        self._active.remove(self)
        if not self._active and _may_handle():
            self._restore()

    @classmethod
    def _restore(cls) -> None:
        while cls._replaced:
            signal.signal(*cls._replaced.popitem())

    @classmethod
    def _handle(cls, number: int, _frame: FrameType | None) -> None:
        active = list(cls._active)
        for forwarding in active:
            forwarding.interrupted |= number in STOPPING
            forwarding._send(number)
        if not active:  # The last run ended in a thread that may not set handlers.
            cls._restore()
            signal.raise_signal(number)


def _may_handle() -> bool:
    return threading.current_thread() is threading.main_thread()
