"""Notes what files were before a run changed them, and works out the changes when it has ended."""

from __future__ import annotations

import collections
import contextlib
import os
import stat
from collections.abc import Iterator
from operator import itemgetter

from retape.sandbox.areas import Areas, ancestors, is_cache, is_credential_file, is_disposable
from retape.settings.loading import FILE_NAME
from retape.store.snapshot import DRAFT, GENERATED, LARGEST_FILE, TOTAL_SIZE, Area, FileChange, FileState, FileType

_MEMORY = 8 * TOTAL_SIZE
"""For contents, many of which turn out not to have changed."""
_SCAN_PATHS, _SCAN_CONTENTS = 1_000, 50_000
"""How many entries of one folder's tree a scan looks at."""
_TYPES = {stat.S_IFREG: FileType.FILE, stat.S_IFDIR: FileType.FOLDER, stat.S_IFLNK: FileType.LINK}


def read_state(path: str) -> FileState | None:
    """Without a file's content. None for what is missing, and for a socket, pipe or device."""
    try:
        found = os.lstat(path)
        type_ = _TYPES.get(stat.S_IFMT(found.st_mode))
        target = os.fsencode(os.readlink(path)) if type_ is FileType.LINK else None
    except OSError:
        return None
    return None if type_ is None else FileState(type_, found.st_mode & 0o777, found.st_mtime_ns, found.st_size, target)


def with_content(state: FileState, path: str) -> FileState:
    if state.type is FileType.FILE and state.size <= LARGEST_FILE:
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            content = file.read(state.size + 1)  # One call, if the size still holds.
            return FileState(*state[:4], content if len(content) == state.size else content + file.readall())
    return state


def differs(before: FileState | None, after: FileState | None) -> bool:
    if before is None or after is None or before.type is not after.type:
        return before is not after
    if before.type is FileType.FOLDER:
        return False
    if before.content is not None and after.content is not None:
        return (before.content, before.mode) != (after.content, after.mode)
    return (before.mode, before.modified, before.size) != (after.mode, after.modified, after.size)


def entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def below(folder: str) -> Iterator[str]:
    """The path of all that is in `folder`, relative to it, parents first. Links are not followed."""
    waiting = [folder]
    while waiting:
        for entry in entries(waiting.pop()):
            yield entry.path[len(folder) + 1 :]
            if entry.is_dir(follow_symlinks=False):
                waiting.append(entry.path)


def _own_files(areas: Areas) -> Iterator[FileChange]:
    """An agent that lists the project sees a forced recording's draft, and no settings file that `learn` adds later."""
    if not os.path.lexists(os.path.join(areas.roots[Area.WORK], FILE_NAME)):
        yield FileChange(Area.WORK, FILE_NAME, None, None)
    area, path = areas.locate(areas.cassette) or (None, "")
    if area is Area.WORK and DRAFT.search(path) and (draft := read_state(areas.cassette)):
        yield FileChange(area, path, draft._replace(size=0, content=b""), None)


class FileLog:
    """Is told of each path just before it changes. Where nothing can tell it, `scan` notes the likely ones at once."""

    def __init__(self, areas: Areas, *, contents: bool) -> None:
        self._areas, self._contents = areas, contents
        self._before: dict[str, FileState | None] = {}
        self._listed: list[str] = []
        self._room = _MEMORY
        self._own = list(_own_files(areas)) if contents else []

    def touch(self, path: str, *, is_new: bool = False) -> None:
        """`is_new` says that nothing is at `path`, which saves looking."""
        if path not in self._before:
            state = None if is_new else read_state(path)
            self._before[path] = (
                self._filled(state, path, self._areas.locate(path)) if state and self._contents else state
            )

    def touch_move(self, source: str, target: str) -> None:
        """A folder takes all that is in it along."""
        self.touch(source)
        self.touch(target)
        if not os.path.islink(source):
            for path in below(source):
                self.touch(os.path.join(source, path))
                self.touch(os.path.join(target, path))

    def scan(self) -> bool:
        """Note the project, and what stands out as a cache. False if the project was too large to note whole."""
        areas = self._areas
        whole = self._scan(areas.project, _SCAN_CONTENTS if self._contents else _SCAN_PATHS)
        for folder in areas.shared - {areas.project}:
            self._listed.append(folder)
            for entry in entries(folder):
                if entry.path not in areas.shared and areas.is_cache(entry.path):
                    self.touch(entry.path)
                    if "cache" in entry.name.lower():
                        self._scan(entry.path, _SCAN_PATHS // 10)
        return whole

    def changes(self) -> list[FileChange]:
        """Without contents, only those that a replay or its messages use: caches and the project's own files."""
        self._add_new_entries()
        found = [change for change in self._own if self._areas.resolve(change.area, change.path) not in self._before]
        created: set[str] = set()
        for path, before in sorted(self._before.items(), key=itemgetter(0)):
            after = read_state(path)
            if (before is None and after is None) or path in self._areas.shared:
                continue
            if (located := self._areas.locate(path)) is None:
                continue
            change = FileChange(*located, before, after)
            is_output = change.is_output
            if self._contents and after and (is_output or (before and before.content is not None)):
                change = FileChange(*located, before, self._filled(after, path, located))
            if not differs(before, change.after) or not (self._contents or is_output or is_cache(*located)):
                continue
            # Hiding a new folder hides all that is in it.
            if is_output or created.isdisjoint(ancestors(path)):
                found.append(change)
            if before is None and not is_output and change.is_folder:
                created.add(path)
        return found

    def _filled(self, state: FileState, path: str, located: tuple[Area, str] | None) -> FileState:
        if located is None or is_disposable(*located) or is_credential_file(path) or state.size > self._room:
            return state
        state = with_content(state, path)
        self._room -= len(state.content or b"")
        return state

    def _scan(self, root: str, most: int) -> bool:
        waiting = collections.deque([root])
        while waiting and most > 0:
            self._listed.append(folder := waiting.popleft())
            for entry in entries(folder):
                self.touch(entry.path)
                most -= 1
                wanted = entry.name not in GENERATED or (self._contents and entry.name == ".git")
                if wanted and entry.is_dir(follow_symlinks=False) and self._areas.locate(entry.path + os.sep):
                    waiting.append(entry.path)
        return not waiting

    def _add_new_entries(self) -> None:
        for folder in self._listed:
            for entry in entries(folder):
                area, path = self._areas.locate(entry.path) or (None, "")
                ours = area is Area.WORK or (area is not None and is_cache(area, path))
                if ours and entry.path not in self._before and entry.path not in self._areas.shared:
                    self._before[entry.path] = None
                    if area is Area.WORK and entry.name not in GENERATED and not entry.is_symlink():
                        self._before |= {os.path.join(entry.path, each): None for each in below(entry.path)}
        if self._listed:  # A scan also sees the cassette that is being written.
            self._before = {path: state for path, state in self._before.items() if not path.endswith(".tape")}
