"""Covers folders without a namespace: the agent is pointed at copies, through its working folder and variables.

The project is copied. HOME and the temp folder become folders of links to their real entries, less the hidden ones.
A write to an absolute path, or through one of those links, still reaches the real disk.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable

from retape.errors import RetapeError
from retape.sandbox.areas import ancestors, is_within
from retape.sandbox.covers import FilesSpec, FolderCover, build_rewound
from retape.sandbox.file_log import below, entries, read_state
from retape.sandbox.process import Command
from retape.store.snapshot import Area, FileType

MOST_COPIED, LARGEST_COPY = 100_000, 1 << 30
_INSTALLED = frozenset({".venv", "venv", ".tox", "node_modules"})
"""Linked, not copied: they are large, and hold their own absolute path."""
_VARIABLES = {Area.HOME: ("HOME", "USERPROFILE"), Area.TEMP: ("TMPDIR", "TEMP", "TMP")} | {
    area: (area.value,) for area in (Area.CACHE, Area.CONFIG, Area.DATA, Area.STATE)
}


class Copy(FolderCover):
    def __init__(self, spec: FilesSpec, root: str, view: str, *, whole: bool) -> None:
        """Unless `whole`, only the folders on the way to a rewound file are made, and all else is linked."""
        super().__init__(spec, root, root, view)
        self._whole = whole
        if not whole and spec.discard:
            project = self.relative(spec.areas.project) if is_within(spec.areas.project, root) else None
            self.rewound = {
                path: state for path, state in self.rewound.items() if not (project and is_within(path, project))
            }
        self._on_the_way = {folder for path in self.rewound for folder in ancestors(path)}
        self._links: dict[str, bytes] = {}
        self._made: list[str] = []
        self._size = 0
        os.makedirs(view)
        self._fill("")
        for path, state in sorted(self.rewound.items()):
            target = os.path.join(view, path)
            # Where names ignore case, a path can lead through a link that is spelled otherwise.
            if state and not os.path.lexists(target) and is_within(os.path.realpath(target), os.path.realpath(view)):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                build_rewound(state, target)
                if os.name == "nt" and state.type is FileType.FILE and (built := read_state(target)):
                    self.rewound[path] = state._replace(mode=built.mode)  # Windows keeps only "read-only".

    def touched(self) -> Iterable[str]:
        for path in {*self._made, *self.rewound, *below(self.view)}:
            state = read_state(os.path.join(self.view, path)) if path in self._links else None
            if state is None or state.content != self._links[path]:
                yield path

    def _fill(self, folder: str) -> None:
        for entry in entries(os.path.join(self.root, folder)):
            path, is_folder = os.path.join(folder, entry.name), entry.is_dir(follow_symlinks=False)
            target, state = os.path.join(self.view, path), self.rewound.get(path)
            replaced = path in self.rewound and not (is_folder and state and state.type is FileType.FOLDER)
            if replaced or (path in self._on_the_way and not is_folder) or is_within(self.view, entry.path):
                continue
            self._made.append(path)
            copied = self._whole and entry.name not in _INSTALLED and not self.spec.is_writable(entry.path)
            if is_folder and (copied or path in self._on_the_way):
                os.mkdir(target)
                self._fill(path)
            elif copied and entry.is_file(follow_symlinks=False):
                self._count(entry.stat().st_size)
                shutil.copy2(entry.path, target)
            else:
                leads_to = os.path.realpath(entry.path) if copied else entry.path
                if copied and entry.is_symlink() and is_within(leads_to, self.root):
                    leads_to = os.path.relpath(leads_to, os.path.dirname(entry.path))
                os.symlink(leads_to, target, is_folder)
                # Windows spells the target its own way. A link that seemed changed would be written over the real file.
                self._links[path] = os.fsencode(os.readlink(target))

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > LARGEST_COPY or len(self._made) > MOST_COPIED:
            raise RetapeError(
                f"{self.root} is too large to copy (over {LARGEST_COPY >> 30} GB or {MOST_COPIED:,} files), and "
                "without a namespace only a copy keeps a replay's writes out of it. Run in a smaller folder, allow "
                "namespaces (see `retape doctor`), or let the writes through with `retape replay --files real`."
            )


def copy_folders(spec: FilesSpec, command: Command, scratch: str) -> tuple[Command, list[FolderCover]]:
    """The command as it is to run on copies, which are made in `scratch`."""
    areas, covers = spec.areas, list[FolderCover]()
    environment, cwd = dict(command.environment), command.cwd
    if spec.discard:
        view = os.path.join(scratch, Area.WORK, os.path.basename(areas.project))
        covers.append(copy := Copy(spec, areas.project, view, whole=True))
        cwd = environment["PWD"] = os.path.normpath(os.path.join(view, copy.relative(areas.roots[Area.WORK])))
    needed = {located[0] for path in spec.rewound if (located := areas.locate(path))}
    for area in sorted(needed & _VARIABLES.keys()):
        if os.path.isdir(areas.roots[area]):
            covers.append(Copy(spec, areas.roots[area], view := os.path.join(scratch, area), whole=False))
            usual, *others = _VARIABLES[area]
            environment |= dict.fromkeys([usual, *(name for name in others if name in environment)], view)
    return command._replace(environment=environment, cwd=cwd), covers
