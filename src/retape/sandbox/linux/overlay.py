"""Covers folders with overlayfs, in the command's mount namespace. Each keeps its path.

From the top, an overlay is: the agent's writes, the cassette's rewound files, the real folder. The first two are in
memory, and go when the namespace does.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import stat
from collections.abc import Iterable, Sequence

from retape.sandbox.areas import ancestors, is_within
from retape.sandbox.covers import FilesSpec, FolderCover, build_rewound
from retape.sandbox.file_log import below
from retape.sandbox.linux import libc
from retape.store.snapshot import FileType


class Overlay(FolderCover):
    def __init__(self, spec: FilesSpec, root: str, scratch: str, left_real: Iterable[str]) -> None:
        """`scratch` is a new folder in memory. Raises OSError if the kernel refuses."""
        super().__init__(spec, root, libc.held(root), root)
        self._upper, rewound, work = (f"{scratch}/{name}" for name in ("upper", "rewound", "work"))
        for folder in (scratch, rewound, work):
            os.mkdir(folder)
        self._folder_like("", self._upper)
        self._rewind(rewound)
        options = f"lowerdir={rewound}:{self.real},upperdir={self._upper},workdir={work},userxattr"
        libc.mount("overlay", root, options)
        self.left_real: list[str] = []
        for path in sorted(set(left_real)):
            if (
                path != root
                and is_within(path, root)
                and not any(is_within(path, each) for each in self.left_real[-1:])
            ):
                with contextlib.suppress(OSError):  # It is hidden, or has just gone.
                    # A rewound link could lead the mount elsewhere.
                    if os.path.realpath(path) == path:
                        libc.bind(path, f"{self.real}/{self.relative(path)}")
                        self.left_real.append(path)

    def touched(self) -> Iterable[str]:
        return below(self._upper)

    def _rewind(self, layer: str) -> None:
        made = {""}
        for path, state in sorted(self.rewound.items()):
            if state is None and not os.path.lexists(f"{self.real}/{path}"):
                continue
            for folder in reversed(ancestors(path)):
                if folder not in made:
                    self._folder_like(folder, f"{layer}/{folder}")
                    made.add(folder)
            if state is None:
                os.mknod(f"{layer}/{path}", stat.S_IFCHR, 0)  # which is how overlayfs marks a deleted file
            else:
                build_rewound(state, f"{layer}/{path}")
                if state.type is FileType.FOLDER:
                    made.add(path)

    def _folder_like(self, path: str, made: str) -> None:
        """The topmost layer that has a folder decides its owner and mode."""
        os.mkdir(made)
        with contextlib.suppress(OSError):  # It is not there, or its owner is unknown in this namespace.
            real = os.stat(f"{self.real}/{path}")
            os.chmod(made, stat.S_IMODE(real.st_mode))
            os.chown(made, real.st_uid, real.st_gid)


class Overlays:
    def __init__(self, spec: FilesSpec, mount_point: str, sockets: Sequence[str]) -> None:
        """A connection cannot pass through an overlay, so the `sockets` that are bound on the host stay real."""
        self.covers: list[Overlay] = []
        self._spec, self._sockets = spec, sockets
        self.foreign = mount_points()
        """Other file systems. One that is inside a covered folder is not covered with it."""
        os.makedirs(mount_point, exist_ok=True)
        libc.mount("tmpfs", mount_point, "mode=700")
        self._scratch = libc.held(mount_point)
        self._count = 0
        self._mounts: dict[str, bool] = {}
        """For each folder that has been mounted here, whether it is an overlay."""

    def add(self, root: str) -> None:
        """Raises OSError if the kernel refuses, as it does to a user if another file system is mounted inside."""
        if root == "/":
            raise OSError(errno.EINVAL, "the root folder cannot be covered")
        self._count += 1
        left_real = [*self._spec.left_real(root), *self._sockets, *self.foreign, *(each.root for each in self.covers)]
        self.covers.append(cover := Overlay(self._spec, root, f"{self._scratch}/{self._count}", left_real))
        self._mounts = dict.fromkeys(cover.left_real, False) | self._mounts | {root: True}

    def mount_of(self, path: str) -> str | None:
        """The nearest folder above `path` that has been mounted here."""
        while path and path not in self._mounts:
            path = path.rpartition("/")[0]
        return path or None

    def hold(self, path: str) -> bool:
        """Whether a write to `path` lands in an overlay."""
        return self._mounts.get(self.mount_of(path) or "", False)

    def rename(self, source: str, target: str) -> bool:
        """Carry out a rename that only the overlays would make fail. False for any other. Raises its OSError."""
        is_folder = os.path.isdir(source) and not os.path.islink(source)
        if self.mount_of(source) == self.mount_of(target) and not (is_folder and self.hold(source)):
            return False
        try:
            os.rename(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            os.lstat(source)
            if os.path.lexists(target):
                os.rmdir(target) if is_folder else os.unlink(target)
            shutil.move(source, target)
        return True


def mount_points() -> list[str]:
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split()[4] for line in table]
    return [os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), each)) for each in escaped]


def bound_sockets() -> list[str]:
    """The paths of the Unix sockets in this network namespace."""
    with contextlib.suppress(OSError), open("/proc/self/net/unix", "rb") as table:
        paths = {line.rstrip(b"\n").split(maxsplit=7)[-1] for line in table}
        return [os.path.realpath(os.fsdecode(path)) for path in paths if path.startswith(b"/")]
    return []
