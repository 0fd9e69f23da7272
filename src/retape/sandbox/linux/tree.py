"""A process's descendants, read from /proc."""

import contextlib
import os
from collections.abc import Iterator

from retape.sandbox.linux.timers import timeout_of

_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def descendants(root: int) -> list[int]:
    parents = None if _LISTS_CHILDREN else _parents()
    found = [root]
    for pid in found:
        if parents is None:
            found += [int(child) for task in _tasks(pid) for child in _read(f"{task}/children").split()]
        else:
            found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def is_idle(root: int, timers: float = 0.0) -> bool:
    """Whether no thread below `root` is running, waiting for a core, or waiting for the disk.

    With `timers`, a thread that sleeps for at most so many seconds is at work too.
    """
    tasks = (task for pid in descendants(root) for task in _tasks(pid))
    return not any(_status(task)[:1] in ([b"R"], [b"D"]) or (timers and timeout_of(task) <= timers) for task in tasks)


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
