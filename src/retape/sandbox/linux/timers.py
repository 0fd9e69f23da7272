"""Whether a thread of the command sleeps on a timer, read from the system call that it is blocked in."""

from __future__ import annotations

import math
import os
import struct
import time

_MILLISECONDS, _TIMESPEC, _TIMEVAL, _CLOCK_SLEEP, _FUTEX = range(5)
_CALLS = {
    # By number: how the call gives its timeout, and in which argument.
    "x86_64": {
        7: (_MILLISECONDS, 2), 23: (_TIMEVAL, 4), 35: (_TIMESPEC, 0), 202: (_FUTEX, 3), 230: (_CLOCK_SLEEP, 2),
        232: (_MILLISECONDS, 3), 270: (_TIMESPEC, 4), 271: (_TIMESPEC, 2), 281: (_MILLISECONDS, 3), 441: (_TIMESPEC, 3),
    },
    "aarch64": {
        22: (_MILLISECONDS, 3), 72: (_TIMESPEC, 4), 73: (_TIMESPEC, 2), 98: (_FUTEX, 3), 101: (_TIMESPEC, 0),
        115: (_CLOCK_SLEEP, 2), 441: (_TIMESPEC, 3),
    },
}.get(os.uname().machine, {})  # fmt: skip
_TIMER_ABSTIME = 1
_FUTEX_COMMAND, _FUTEX_WAIT, _FUTEX_WAIT_BITSET, _FUTEX_CLOCK_REALTIME = 0x7F, 0, 9, 0x100


def timeout_of(task: str) -> float:
    """At most how many seconds a thread, given by its folder in /proc, will still wait. Infinite if unknown."""
    try:
        with open(f"{task}/syscall", "rb", buffering=0) as file:
            number, *arguments = (int(word, 0) for word in file.readall().split())
        return _timeout(task, *_CALLS[number], arguments)
    except (OSError, ValueError, LookupError, OverflowError, struct.error):  # it runs, has ended, or may not be read
        return math.inf


def _timeout(task: str, style: int, place: int, arguments: list[int]) -> float:
    value = arguments[place]
    if style == _MILLISECONDS:
        return math.inf if value & 0x8000_0000 else (value & 0x7FFF_FFFF) / 1000
    absolute, monotonic = False, True
    if style == _CLOCK_SLEEP:
        absolute, monotonic = bool(arguments[1] & _TIMER_ABSTIME), arguments[0] == time.CLOCK_MONOTONIC
    elif style == _FUTEX:
        if (command := arguments[1] & _FUTEX_COMMAND) not in (_FUTEX_WAIT, _FUTEX_WAIT_BITSET):
            return math.inf
        absolute, monotonic = command == _FUTEX_WAIT_BITSET, not arguments[1] & _FUTEX_CLOCK_REALTIME
    if not value or (absolute and not monotonic):
        return math.inf
    with open(f"{task}/mem", "rb", buffering=0) as memory:
        seconds, part = struct.unpack("qq", os.pread(memory.fileno(), 16, value))
    return float(seconds + part / (1e6 if style == _TIMEVAL else 1e9) - (time.monotonic() if absolute else 0))
