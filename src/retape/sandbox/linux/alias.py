"""Shows the project under a second path, in the command's mount namespace. Nothing is made on the real disk."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable

from retape.sandbox.areas import ancestors, is_within
from retape.sandbox.linux import libc

_MOST_ENTRIES = 5_000


class Alias:
    """If `path` is missing, it is made in a stand-in for the nearest folder above it, which has the same entries."""

    def __init__(self, project: str, path: str) -> None:
        """Raises OSError if the kernel refuses."""
        self.project, self.path = project, path
        self.stand_in = None if os.path.isdir(path) else next(filter(os.path.isdir, ancestors(path)))
        self._real, self._names = "", set[str]()
        if self.stand_in is not None:
            self._make_stand_in(self.stand_in)
        libc.bind(path, project)

    def to_real(self, path: str) -> str:
        return self.project + path[len(self.path) :] if is_within(path, self.path) else path

    def to_alias(self, path: str) -> str:
        return self.path + path[len(self.project) :] if is_within(path, self.project) else path

    def finish(self, is_kept: Callable[[str], bool]) -> None:
        """Move what the command made in the stand-in to the folder itself. Raises OSError."""
        if self.stand_in is None:
            return
        for name in set(os.listdir(self.stand_in)) - self._names:
            if is_kept(made := os.path.join(self.stand_in, name)):
                shutil.move(made, f"{self._real}/{name}")
        if self.stand_in != "/":
            libc.unmount(self.stand_in)

    def _make_stand_in(self, folder: str) -> None:
        self._real = libc.held(folder)
        entries = list(os.scandir(self._real))
        if len(entries) > _MOST_ENTRIES:
            raise OSError(errno.E2BIG, f"{folder} has over {_MOST_ENTRIES:,} entries")
        below = os.path.relpath(self.path, folder)
        self._names = {below.partition("/")[0], *(entry.name for entry in entries)}
        if len(self._names) == len(entries):
            raise OSError(errno.ENOTDIR, "a file is in the way")
        libc.mount("tmpfs", folder, f"mode={stat.S_IMODE(os.stat(folder).st_mode):o}")
        top = "/.." if folder == "/" else folder  # Only this spelling leads to what is mounted on the root.
        try:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    _show(entry, f"{top}/{entry.name}")
            os.makedirs(f"{top}/{below}")
            if folder == "/":
                os.chroot(top)
        except OSError:
            libc.unmount(top)
            raise


def _show(entry: os.DirEntry[str], path: str) -> None:
    if entry.is_symlink():
        os.symlink(os.readlink(entry.path), path)
        return
    os.mkdir(path) if entry.is_dir() else os.mknod(path)
    libc.bind(path, entry.path)
