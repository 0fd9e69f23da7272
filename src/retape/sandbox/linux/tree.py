"""A process's descendants, read from /proc."""

import contextlib
import os
import time
from collections.abc import Iterator

from retape.sandbox.linux.timers import timeout_of

_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
_MANY_THREADS = 48
_THREAD_COST, _PAUSE = 50e-6, 500e-6
"""In seconds: about how long one thread takes to read, and the wait between looks at the whole machine."""


def descendants(root: int) -> list[int]:
    parents = None if _LISTS_CHILDREN else _parents()
    found = [root]
    for pid in found:
        if parents is None:
            found += [int(child) for task in _tasks(pid) for child in _read(f"{task}/children").split()]
        else:
            found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


class Activity:
    """Tells whether the processes below `root` are at work."""

    def __init__(self, root: int) -> None:
        self._root, self._threads = root, 0

    def is_idle(self, timers: float = 0.0) -> bool:
        """Whether no thread is running, waiting for a core, or waiting for the disk.

        With `timers`, a thread that sleeps for at most so many seconds is at work too.
        """
        # Reading each of many threads for each of their answers takes quadratic time. If nothing on the machine
        # is at work, they are not; that is worth waiting for as long as reading them would take.
        if self._threads > _MANY_THREADS and not timers and _machine_rests(within=self._threads * _THREAD_COST):
            return True
        tasks = [task for pid in descendants(self._root) for task in _tasks(pid)]
        self._threads = len(tasks)
        return not any(
            _status(task)[:1] in ([b"R"], [b"D"]) or (timers and timeout_of(task) <= timers) for task in tasks
        )


def _machine_rests(within: float) -> bool:
    """Whether the caller is, or soon becomes, the only thread that the kernel counts as running or blocked."""
    with contextlib.suppress(OSError):
        if os.stat("/proc/stat").st_dev != os.stat("/proc/self").st_dev:
            return False  # a container's imitation
        deadline = time.monotonic() + within
        while b"\nprocs_running 1\nprocs_blocked 0\n" not in _read("/proc/stat"):
            if time.monotonic() > deadline:
                return False
            time.sleep(_PAUSE)
        return True
    return False


def open_files(root: int) -> Iterator[str]:
    """What the descendants' file descriptors lead to."""
    for pid in descendants(root):
        for path in _entries(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                yield os.readlink(path)


def _parents() -> dict[int, int]:
    statuses = {int(name): _status(f"/proc/{name}") for name in os.listdir("/proc") if name.isdigit()}
    return {pid: int(status[1]) for pid, status in statuses.items() if status}


def _status(folder: str) -> list[bytes]:
    """The state, the parent and the rest. They follow the name, which may hold anything."""
    return _read(f"{folder}/stat").rpartition(b")")[2].split(maxsplit=2)


def _tasks(pid: int) -> list[str]:
    return _entries(f"/proc/{pid}/task")


# A process may end at any moment, and then reads as empty.


def _entries(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:
        return []


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
