"""The files that a run changed, for people to read and for comparing two runs."""

from __future__ import annotations

import difflib
from typing import NamedTuple

from retape.analysis.screen import Screen
from retape.jsontext.values import Object
from retape.redaction.placeholders import without_credentials
from retape.store.cassette import Cassette
from retape.store.snapshot import FileChange, FileState, outputs, unpack_changes

_MOST_FILES, _MOST_LINES = 40, 40
_LONGEST_PATCHED = 20_000
"""In lines. Finding a patch can take time by the square of that."""
_LINE_STYLES = {"+": "green", "-": "red", "@": "dim"}


class FileDifference(NamedTuple):
    path: str
    a: FileChange | None
    b: FileChange | None

    @property
    def summary(self) -> str:
        ours, theirs = (change.verb if change else "untouched" for change in (self.a, self.b))
        return f"{self.path}: {f'{ours} in both, differently' if ours == theirs else f'{ours} in A, {theirs} in B'}"

    @property
    def patch(self) -> list[str]:
        """From what A left to what B left."""
        a, b = self.a, self.b
        return patch(a.after if a else b and b.before, b.after if b else a and a.before)

    def to_json(self) -> Object:
        return {"path": self.path, "a": self.a and self.a.verb, "b": self.b and self.b.verb, "patch": self.patch}


def changed_files(cassette: Cassette) -> list[FileChange]:
    return sorted(outputs(unpack_changes(cassette.seal.files)), key=lambda each: each.path) if cassette.seal else []


def file_differences(a: Cassette, b: Cassette) -> list[FileDifference]:
    """Empty unless both have a snapshot."""
    if not (a.seal and a.seal.snapshot and b.seal and b.seal.snapshot):
        return []
    ours, theirs = ({change.name: change for change in changed_files(cassette)} for cassette in (a, b))
    pairs = (FileDifference(path, ours.get(path), theirs.get(path)) for path in sorted(ours | theirs))
    return [pair for pair in pairs if not (pair.a and pair.b and _result(pair.a.after) == _result(pair.b.after))]


def patch(before: FileState | None, after: FileState | None) -> list[str]:
    """The hunks of a unified diff. Empty for a binary file, and for one whose content was not kept."""
    old, new = _lines(before), _lines(after)
    return [] if old is None or new is None else list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]


def files_json(cassette: Cassette) -> list[Object]:
    return [change.to_json() | {"patch": patch(change.before, change.after)} for change in changed_files(cassette)]


def print_files(cassette: Cassette, screen: Screen, *, patches: bool, whole: bool = False) -> None:
    changes = changed_files(cassette)
    if changes:
        screen.line()
        screen.line(("files", "bold"))
    for change in changes if whole else changes[:_MOST_FILES]:
        screen.line("  ", (f"{change.verb:8}", "dim"), change.name)
        if patches:
            print_patch(patch(change.before, change.after), screen, whole=whole)
    if not whole and len(changes) > _MOST_FILES:
        screen.line("  ", (f"… {len(changes) - _MOST_FILES:,} more; --json lists all", "dim"))


def print_patch(lines: list[str], screen: Screen, *, whole: bool = False) -> None:
    for line in lines if whole else lines[:_MOST_LINES]:
        screen.line("    ", (line, _LINE_STYLES.get(line[:1], "")), fit=not whole)
    if not whole and len(lines) > _MOST_LINES:
        screen.line("    ", (f"… {len(lines) - _MOST_LINES:,} more lines; --json has all", "dim"))


def _result(state: FileState | None) -> object:
    return state and (state.type, state.size if state.content is None else without_credentials(state.content))


def _lines(state: FileState | None) -> list[str] | None:
    if state is None:
        return []
    if state.content is None or b"\0" in state.content or state.content.count(b"\n") > _LONGEST_PATCHED:
        return None
    return state.content.decode(errors="replace").splitlines()
