"""The system calls that Python's `os` lacks."""

import ctypes
import os

_SET_CHILD_SUBREAPER = 36
_DETACH = 2
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000

_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    _check(_libc.prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def keep_mounts_private() -> None:
    """The host's later mounts still show here, and ours do not show there."""
    _check(_libc.mount(None, b"/", None, ctypes.c_ulong(_RECURSIVE | _SLAVE), None))


def cover(target: str, source: str) -> None:
    _check(_libc.mount(os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(_BIND), None))


def bind(target: str, source: str) -> None:
    """As `cover`, along with all that is mounted inside `source`."""
    _check(_libc.mount(os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(_BIND | _RECURSIVE), None))


def mount(kind: str, target: str, options: str) -> None:
    _check(_libc.mount(b"retape", os.fsencode(target), kind.encode(), ctypes.c_ulong(0), options.encode()))


def unmount(target: str) -> None:
    _check(_libc.umount2(os.fsencode(target), _DETACH))


def held(folder: str) -> str:
    """A path that leads to `folder` even once it is covered, and has no character that a mount option minds."""
    return f"/proc/self/fd/{os.open(folder, os.O_PATH | os.O_DIRECTORY)}"


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
