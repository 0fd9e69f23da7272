"""What around a library still needs its cassettes: cases, pytest tests, and forks kept elsewhere."""

from __future__ import annotations

import contextlib
import os
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

from retape.errors import CassetteError, InputError
from retape.store.envelope import read_cover
from retape.store.files import is_remote, opened
from retape.store.library import SUFFIX, beside, files_below, open_library
from retape.textfile import decode_text

_PROJECT_SIGNS = (".git", "retape.toml", "pyproject.toml", "package.json")


def identity(location: str) -> str:
    """Equal for all the ways to name one file."""
    return f"s3://{location[5:]}" if is_remote(location) else os.path.realpath(location)


def surroundings(library: str) -> list[str]:
    """The projects that hold the library and the working folder; failing those, its parent and that folder."""
    here = Path.cwd()
    folders = {_project(here) or here}
    if not is_remote(library):
        own = Path(library).resolve()
        folders.add(_project(own) or own.parent)
    folders = {folder for folder in folders if folder.parent != folder}
    return sorted(str(folder) for folder in folders if folders.isdisjoint(folder.parents))


def _project(folder: Path) -> Path | None:
    """The repository, or with none the outermost folder that looks like a project."""
    above = [folder, *folder.parents]
    repository = next((each for each in above if os.path.exists(each / ".git")), None)
    signed = (each for each in reversed(above[:-1]) if any(os.path.exists(each / sign) for sign in _PROJECT_SIGNS))
    return repository or next(signed, None)


class Dependents:
    def __init__(self, libraries: Sequence[str], nearby: Sequence[str]) -> None:
        """`libraries` were named by the user, so it is an error if one cannot be read. `nearby` were not."""
        self.forks: dict[str, tuple[str, str]] = {}
        """By identity, each local fork's location and its parent's run id."""
        self._cases: dict[str, str] = {}
        self._broken_cases: dict[str, str] = {}
        for location in libraries:
            library = open_library(location)
            for name in library.names(".toml"):
                self._add_case(library.location(name), library.fetch(name))
        self._search(folder for folder in (*libraries, *nearby) if not is_remote(folder))

    def user_of(self, location: str) -> str | None:
        if case := self._cases.get(identity(location)):
            return f"the case {case} uses it"
        name = os.path.basename(location)
        if case := next((case for case, text in self._broken_cases.items() if name in text), None):
            return f"{case} names it, and is not valid TOML"
        if not is_remote(location) and (test := _test_beside(Path(location).absolute())):
            return f"the tests in {_short(str(test))} keep their cassettes there"
        return None

    def _search(self, folders: Iterable[str]) -> None:
        for path in {path for folder in folders for path in files_below(folder, (".toml", SUFFIX), strict=False)}:
            with contextlib.suppress(CassetteError), opened(path) as file:
                if path.endswith(".toml"):
                    self._add_case(_short(path), file.read())
                elif parent := read_cover(file, path)[1].parent:
                    self.forks[identity(path)] = _short(path), parent

    def _add_case(self, location: str, data: bytes) -> None:
        try:
            text = decode_text(data, location)
        except InputError:
            text = data.decode(errors="replace")
        if "cassette" not in text:
            return
        try:
            reference = tomllib.loads(text).get("cassette")
        except (tomllib.TOMLDecodeError, RecursionError):
            self._broken_cases[location] = text
            return
        if isinstance(reference, str) and "\0" not in reference:
            for case in (location, identity(location)):
                for spelling in (reference, os.path.expanduser(reference.replace("\\", "/"))):
                    self._cases.setdefault(identity(beside(case, spelling)), location)


def _test_beside(cassette: Path) -> Path | None:
    """The pytest plugin keeps those of `test_x.py` in `cassettes/test_x/`, and shared fixtures' in `cassettes/`."""
    folder = cassette.parent
    if folder.name == "cassettes" and cassette.name.startswith("fixture."):
        return folder.parent
    test = folder.parent.parent / f"{folder.name}.py"
    return test if folder.parent.name == "cassettes" and os.path.isfile(test) else None


def _short(path: str) -> str:
    return min(path, os.path.relpath(path), key=len)
