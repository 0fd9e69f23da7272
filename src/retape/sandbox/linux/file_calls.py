"""The system calls that change files, read as the paths that they are about to change."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from retape.sandbox.linux.seccomp import Argument, SystemCall, Trap

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_WORKING_FOLDER = -100
_ENCODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
_NOT_FILES = ("/dev/", "/proc/", "/sys/")
_THROUGH_PROC = re.compile(r"/(?:dev|proc/(?:self|thread-self|(\d+)))/(fd/\d+|cwd)(?=/|$)")
_STANDARD_STREAMS = ("fd/0", "fd/1", "fd/2")


class _Operand(NamedTuple):
    """Which arguments name a file."""

    folder: int | None
    path: int | None
    follows_link: bool = False


_CALLS = {
    "open": [_Operand(None, 0, True)],
    "creat": [_Operand(None, 0, True)],
    "openat": [_Operand(0, 1, True)],
    "openat2": [_Operand(0, 1, True)],
    "truncate": [_Operand(None, 0, True)],
    "chmod": [_Operand(None, 0, True)],
    "fchmod": [_Operand(0, None)],
    "fchmodat": [_Operand(0, 1, True)],
    "fchmodat2": [_Operand(0, 1, True)],
    "mkdir": [_Operand(None, 0)],
    "mkdirat": [_Operand(0, 1)],
    "rmdir": [_Operand(None, 0)],
    "unlink": [_Operand(None, 0)],
    "unlinkat": [_Operand(0, 1)],
    "link": [_Operand(None, 1)],
    "linkat": [_Operand(2, 3)],
    "symlink": [_Operand(None, 1)],
    "symlinkat": [_Operand(1, 2)],
    "rename": [_Operand(None, 0), _Operand(None, 1)],
    "renameat": [_Operand(0, 1), _Operand(2, 3)],
    "renameat2": [_Operand(0, 1), _Operand(2, 3)],
}
_CONDITIONS = {"open": [Argument(1, _WRITES)], "openat": [Argument(2, _WRITES)]}
RENAMES = ("rename", "renameat", "renameat2")
ALL_CHANGES = tuple(_CALLS)


class Target(NamedTuple):
    path: str
    """Absolute, with links resolved as the call will resolve them."""
    from_root: bool
    """Whether the caller gave it as an absolute path."""
    is_new: bool
    """True if nothing is there yet. False if something is, or that has not been looked up."""


class FileCalls:
    """Calls `handler` with the one target of each change, or the two of a rename."""

    def __init__(self, handler: Callable[[SystemCall, list[Target]], None]) -> None:
        self._handler = handler
        self._folders: dict[str, str] = {}

    def traps(self, names: Iterable[str]) -> list[Trap]:
        return [
            Trap(name, self._open if name == "openat" else self._handle, _CONDITIONS.get(name, ())) for name in names
        ]

    def _open(self, call: SystemCall) -> None:
        """As `_handle`, with less work, since nearly all changes come this way."""
        if target := self._target(call, 0, 1, True):
            self._handler(call, [target])

    def _handle(self, call: SystemCall) -> None:
        if call.name == "openat2" and not int.from_bytes(call.read(call.arguments[2], 8), "little") & _WRITES:
            return
        targets = [target for operand in _CALLS[call.name] if (target := self._target(call, *operand))]
        if not call.name.startswith(("open", "mkdir")):  # It may change where a link leads.
            self._folders.clear()
        if len(targets) == len(_CALLS[call.name]):
            self._handler(call, targets)

    def _target(
        self, call: SystemCall, folder_at: int | None, path_at: int | None, follows_link: bool
    ) -> Target | None:
        path = "" if path_at is None else call.read_string(call.arguments[path_at]).decode(*_ENCODING)
        if not (from_root := path[:1] == "/"):
            path = f"{_folder(call, _WORKING_FOLDER if folder_at is None else call.integer(folder_at))}/{path}"
        elif (link := _THROUGH_PROC.match(path)) and link[2] not in _STANDARD_STREAMS:
            # A runtime without `openat` holds a folder open this way, so that no link can be slipped into its path.
            path, from_root = os.readlink(f"/proc/{link[1] or call.thread}/{link[2]}") + path[link.end() :], False
        if path[:1] != "/" or path.startswith(_NOT_FILES):
            return None
        folder, _, name = path.rstrip("/").rpartition("/")
        if name in (".", ".."):
            return Target(os.path.realpath(path), from_root, False)
        if (resolved := self._folders.get(folder)) is None:
            resolved = self._folders[folder] = os.path.realpath(folder or "/").rstrip("/")
        path = f"{resolved}/{name}"
        # The test for existence is the cheaper one, and most files that are opened for writing are new.
        is_new = follows_link and not os.access(path, os.F_OK, follow_symlinks=False)
        if follows_link and not is_new and os.path.islink(path):
            path = os.path.realpath(path)
        return Target(path, from_root, is_new)


def _folder(call: SystemCall, descriptor: int) -> str:
    if descriptor == _WORKING_FOLDER:
        return os.readlink(f"/proc/{call.thread}/cwd")
    try:
        return os.readlink(f"/proc/{call.thread}/fd/{descriptor}")
    except PermissionError:  # The caller has made itself undumpable.
        copy = call.copy_descriptor(descriptor)
        try:
            return os.readlink(f"/proc/self/fd/{copy}")
        finally:
            os.close(copy)
