"""The files that a run changed, as a seal keeps them. docs/cassette-format.md is the specification."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from retape.store.framing import UnsoundError
from retape.store.records import MALFORMED, pack, typed, unpack

MOST_FILES = 10_000
LARGEST_FILE = 8 << 20
TOTAL_SIZE = 12 << 20
"""Of all contents together, before and after."""

_LONGEST_PATH = 4096


class Area(StrEnum):
    """What a path is relative to. Each may be another folder in replay."""

    WORK = "work"
    HOME = "home"
    CACHE = "XDG_CACHE_HOME"
    CONFIG = "XDG_CONFIG_HOME"
    DATA = "XDG_DATA_HOME"
    STATE = "XDG_STATE_HOME"
    TEMP = "temp"
    ROOT = "root"


class FileType(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"


class FileState(NamedTuple):
    type: FileType
    mode: int = 0o644
    modified: int = 0
    """In nanoseconds since the epoch."""
    size: int = 0
    content: bytes | None = None
    """A file's bytes or a link's target. None if they were not kept."""
    redacted: bool = False
    """Whether redaction changed the content."""


class FileChange(NamedTuple):
    area: Area
    path: str
    """With `/` between its parts. Only in the area WORK may it begin with `../`."""
    before: FileState | None
    after: FileState | None

    @property
    def name(self) -> str:
        """The path as users write it."""
        return _PREFIXES.get(self.area, f"${self.area}/") + self.path

    @property
    def verb(self) -> str:
        return "created" if self.before is None else "deleted" if self.after is None else "changed"

    @property
    def is_folder(self) -> bool:
        _, _, before, after = self
        return (after is None or after.type is FileType.FOLDER) and (before is None or before.type is FileType.FOLDER)

    @property
    def is_output(self) -> bool:
        """Whether users would call it the run's work: a file of the project that no tool keeps for itself."""
        return self.area is Area.WORK and not self.is_folder and not is_generated(self.path)

    def to_json(self) -> dict[str, Any]:
        return {"path": self.name, "change": self.verb, "size": self.after and self.after.size}


_PREFIXES = {Area.WORK: "", Area.HOME: "~/", Area.TEMP: "$TMPDIR/", Area.ROOT: "/"}
GENERATED = frozenset(
    {".git", ".hg", ".venv", ".tox", "node_modules", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
)
DRAFT = re.compile(r"\.[0-9a-f]{8}\.tape$")
"""How the name of a cassette ends while it is being recorded over an old one."""


def is_generated(path: str) -> bool:
    return not GENERATED.isdisjoint(path.split("/")) or (path.endswith(".tape") and DRAFT.search(path) is not None)


def outputs(changes: Iterable[FileChange]) -> list[FileChange]:
    return [change for change in changes if change.is_output]


def pack_changes(changes: Iterable[FileChange]) -> bytes:
    rows = list(changes)
    return pack(rows) if rows else b""


def unpack_changes(data: bytes) -> list[FileChange]:
    """Raises UnsoundError for a path that leaves its area, as for anything else that Retape does not write."""
    try:
        rows = typed(unpack(data), list) if data else []
        return [
            FileChange(Area(area), _path(path, area == Area.WORK), _state(before), _state(after))
            for area, path, before, after, *_ in rows
        ]
    except MALFORMED:
        raise UnsoundError("the cassette is damaged: its list of files is malformed. Record the run again.") from None


def _path(path: str, may_climb: bool) -> str:
    parts = typed(path, str).split("/")
    climbs = next(at for at, part in enumerate([*parts, ""]) if part != "..") if may_climb and parts[0] == ".." else 0
    rest = parts[climbs:]
    if not rest or not {"", ".", ".."}.isdisjoint(rest) or "\0" in path or len(path) > _LONGEST_PATH:
        raise ValueError("not a plain path")
    path.encode(errors="surrogateescape")
    return path


def _state(fields: Any) -> FileState | None:
    if fields is None:
        return None
    type_, mode, modified, size, content, redacted, *_ = fields
    content = None if content is None else typed(content, bytes)
    modified = max(0, min(typed(modified, int), 1 << 62))
    return FileState(FileType(type_), typed(mode, int) & 0o777, modified, typed(size, int), content, redacted is True)
