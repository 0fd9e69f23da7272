"""Throw-away views of real folders: which folders a replay needs covered, and what becomes of its writes there.

A cassette's files are only ever written into a new, empty folder, by `build_rewound`. The real disk gets nothing but
what the agent itself wrote to a path that is let through.
"""

from __future__ import annotations

import contextlib
import fnmatch
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from retape.sandbox.areas import Areas, ancestors, is_cache, is_within
from retape.sandbox.file_log import below, differs, entries, read_state, with_content
from retape.store.snapshot import TOTAL_SIZE, Area, FileChange, FileState, FileType

type Rewound = Mapping[str, FileState | None]
"""What the agent is to find at each absolute path; None hides it. No path is below a file or a hidden one."""

OUTSIDE = "_outside"
"""The folder, among saved files, for those that were not in the working folder."""


@dataclass(frozen=True, slots=True)
class FilesSpec:
    areas: Areas
    watch: bool = False
    """Note which files the command changes."""
    contents: bool = False
    """And keep what they held."""
    rewound: Rewound = field(default_factory=dict)
    discard: bool = False
    """Throw all writes away. Otherwise only those to caches that have something hidden are."""
    writable: Sequence[str] = ()
    """Absolute paths or globs."""
    save_to: str | None = None
    alias: str | None = None
    """A second path for the project, under which the command is to run."""

    def is_writable(self, path: str) -> bool:
        return any(
            each == pattern or fnmatch.fnmatch(each, pattern)
            for pattern in self.writable
            for each in (path, *ancestors(path))
        )

    def lets_through(self, path: str) -> bool:
        if self.is_writable(path):
            return True
        if self.discard or path in self.areas.shared:
            return False
        # Bytecode and git's objects have no area, and go the way of the folder that holds them.
        nearest = next(filter(None, map(self.areas.locate, (path, *ancestors(path)))), None)
        return nearest is None or not is_cache(*nearest)

    def roots(self) -> list[str]:
        """The folders to cover, each before those inside it."""
        areas = self.areas
        wanted = {self._root_for(path) for path in self.rewound}
        if self.discard:
            wanted |= {areas.project, *(root for area, root in areas.roots.items() if area is not Area.ROOT)}
        return sorted(root for root in wanted if os.path.isdir(root))

    def left_real(self, root: str) -> list[str]:
        """The folders inside a covered one that stay the real ones, so that writes to them go through at once."""
        areas = self.areas
        found = [*self.writable, *areas.ignored]
        if not self.discard:
            needed = {each for path in self.rewound for each in (path, *ancestors(path))}
            folders = [entry.path for entry in entries(root) if root in areas.shared and not entry.is_symlink()]
            found += [folder for folder in (*folders, areas.project) if folder not in needed]
        return [path for path in found if path != root and is_within(path, root) and os.path.isdir(path)]

    def _root_for(self, path: str) -> str:
        """A program's own folder if that is there, and otherwise the folder in which it would be made."""
        above = ancestors(path)
        if is_within(path, self.areas.project) and self.discard:
            return self.areas.project
        shared = next((at for at, folder in enumerate(above) if folder in self.areas.shared), 0)
        return next(folder for folder in above[max(shared - 1, 0) :] if os.path.isdir(folder))


class FolderCover(ABC):
    """One covered folder. `real` leads to the folder as it is on disk, and `view` to what the agent sees."""

    def __init__(self, spec: FilesSpec, root: str, real: str, view: str) -> None:
        self.spec, self.root, self.real, self.view = spec, root, real, view
        self.rewound = {self.relative(path): state for path, state in spec.rewound.items() if is_within(path, root)}

    def relative(self, path: str) -> str:
        return path[len(self.root) + 1 :]

    @abstractmethod
    def touched(self) -> Iterable[str]:
        """The relative paths that the agent may have changed, apart from those inside a folder that it deleted."""

    def changes(self) -> Iterator[tuple[str, FileState | None, FileState | None]]:
        """Each relative path with its states before and after, parents first."""
        states = {path: self._before(path) for path in self.touched()}
        for path, before in list(states.items()):
            if before and before.type is FileType.FOLDER:
                after = read_state(os.path.join(self.view, path))
                gone = self._gone_from(path, whole=after is None or after.type is not FileType.FOLDER)
                states |= {each: self._before(each) for each in gone}
        for path in sorted(states):
            before, after = states[path], read_state(viewed := f"{self.view}{os.sep}{path}")
            if before and after and differs(before, after) and before.size == after.size:
                before = before if path in self.rewound else with_content(before, os.path.join(self.real, path))
                after = with_content(after, viewed)
            if differs(before, after):
                yield path, before, after

    def write_through(self, path: str, after: FileState | None) -> None:
        """Do on the real disk what the agent did in the view."""
        real, viewed = os.path.join(self.real, path), os.path.join(self.view, path)
        if after is not None and after.type is FileType.FOLDER:
            os.makedirs(real, after.mode, exist_ok=True)
            return
        if os.path.isdir(real) and not os.path.islink(real):
            shutil.rmtree(real)
        elif os.path.islink(real) or after is None or after.type is FileType.LINK:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(real)
        if after is not None:
            os.makedirs(os.path.dirname(real), exist_ok=True)
            shutil.copy2(viewed, real, follow_symlinks=False)

    def _before(self, path: str) -> FileState | None:
        if path in self.rewound:
            return self.rewound[path]
        for folder in ancestors(path) if self.rewound else ():
            if folder in self.rewound and (
                (state := self.rewound[folder]) is None or state.type is not FileType.FOLDER
            ):
                return None
        return read_state(os.path.join(self.real, path))

    def _gone_from(self, folder: str, *, whole: bool) -> Iterator[str]:
        real = os.path.join(self.real, folder)
        restored = [path for path in self.rewound if is_within(path, folder)]
        inside = below(real) if whole else (entry.name for entry in entries(real))
        for path in (*(os.path.join(folder, each) for each in inside), *restored):
            if not os.path.lexists(os.path.join(self.view, path)):
                yield path
                if not whole and not os.path.islink(deeper := os.path.join(self.real, path)):
                    yield from (os.path.join(path, each) for each in below(deeper))


def build_rewound(state: FileState, path: str) -> None:
    """Make one of a cassette's files. Nothing may be at `path`, and no folder above it may be a link."""
    if state.type is FileType.FOLDER:
        os.mkdir(path, state.mode | 0o700)
    elif state.type is FileType.LINK:
        os.symlink(os.fsdecode(state.content or b""), path)
    else:
        with open(path, "xb") as file:
            file.write(state.content or b"")
        os.chmod(path, state.mode)
        os.utime(path, ns=(state.modified, state.modified))


def settle(spec: FilesSpec, covers: Sequence[FolderCover], warnings: list[str]) -> list[FileChange]:
    """Once the agent has ended: carry out the writes that go through, save files, and list what was thrown away."""
    found, room = [], TOTAL_SIZE
    for cover in covers:
        for relative, before, after in cover.changes():
            path, viewed = f"{cover.root}{os.sep}{relative}", f"{cover.view}{os.sep}{relative}"
            try:
                if spec.lets_through(path):
                    cover.write_through(relative, after)
                elif spec.discard and (located := spec.areas.locate(path)):
                    change = FileChange(*located, before, after)
                    if change.is_output and after and after.size <= room:
                        change, room = FileChange(*located, before, with_content(after, viewed)), room - after.size
                    found.append(change)
                    _save(spec, covers, change, path, viewed)
            except OSError as error:
                warnings.append(f"cannot keep what the command wrote to {path}: {error.strerror}.")
    return found


def _save(spec: FilesSpec, covers: Sequence[FolderCover], change: FileChange, path: str, viewed: str) -> None:
    if spec.save_to is None or change.after is None or change.after.type is not FileType.FILE:
        return
    if not change.is_output and (change.area is Area.WORK or spec.areas.is_cache(path)):
        return
    inside = is_within(path, spec.areas.roots[Area.WORK])
    name = change.path if inside else os.path.join(OUTSIDE, os.path.splitdrive(path)[1].lstrip(os.sep))
    target = os.path.join(spec.save_to, name)
    if over := [cover for cover in covers if is_within(target, cover.root)]:
        cover = max(over, key=lambda each: len(each.root))
        target = os.path.join(cover.real, cover.relative(target))
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.copy(viewed, target)
