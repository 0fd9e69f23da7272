"""Removes expired cassettes, except those that a hold, case, test or fork still needs. No key is required."""

from __future__ import annotations

import contextlib
import os
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from retape.errors import CassetteError, InputError
from retape.paths import relative_path
from retape.store.envelope import read_cover, read_envelope
from retape.store.files import is_remote, locked, opened, try_lock
from retape.store.framing import UnsoundError
from retape.store.library import SUFFIX, Library, beside, files_below, open_library
from retape.store.metadata import Cover, standing_hold
from retape.textfile import decode_text

_PROJECT_SIGNS = (".git", "retape.toml", "pyproject.toml", "package.json")


@dataclass(slots=True)
class Holding:
    """One cassette of the library."""

    name: str
    location: str
    cover: Cover | None = None
    """None if not even that can be read."""
    expired: bool = False
    spared: str | None = None
    """Why it stays even if it has expired."""
    removed: bool = False

    @property
    def due(self) -> bool:
        return self.expired and self.spared is None

    @property
    def parent(self) -> str | None:
        return self.cover.parent if self.cover else None


class Pruning:
    def __init__(self, location: str, cases: Sequence[str], now: float) -> None:
        self._library: Library = open_library(location)
        self.holdings = [self._look_at(name, now) for name in self._library.names()]
        self.searched = surroundings(location)
        for folder in cases:
            open_library(folder).names(".toml")  # A mistyped folder is an error even while nothing is due.
        if any(holding.due for holding in self.holdings):
            self._spare_the_needed(Dependents([location, *cases], self.searched))

    def carry_out(self) -> Iterator[Holding]:
        """Remove the cassettes that are due, and yield each. Forks go first, so a failure orphans none."""
        waiting = [holding for holding in self.holdings if holding.due]
        while waiting:
            parents = {holding.parent for holding in waiting}
            childless = [holding for holding in waiting if holding.cover and holding.cover.run_id not in parents]
            for holding in childless or waiting:
                self._remove(holding)
                yield holding
            waiting = [holding for holding in waiting if not holding.removed]

    def _look_at(self, name: str, now: float) -> Holding:
        holding = Holding(name, location := self._library.location(name))
        try:
            with opened(location) as file:
                holding.cover = cover = read_cover(file, location)[1]
                holding.expired = cover.expires is not None and cover.expires <= now
                if holding.expired and os.path.islink(location):
                    holding.spared = "it is a link, so the cassette itself is elsewhere"
                elif holding.expired:
                    holding.spared = _objection(file, holding) if try_lock(file) else "it is still being written"
        except CassetteError as error:
            # One that could not be fetched may be a fork, and then nothing can be known to be free.
            if is_remote(location) and not isinstance(error, UnsoundError):
                raise
            holding.spared = str(error)
        return holding

    def _spare_the_needed(self, dependents: Dependents) -> None:
        by_run: dict[str, list[Holding]] = {}
        for holding in self.holdings:
            if holding.due and holding.cover:
                holding.spared = dependents.user_of(holding.location)
                by_run.setdefault(holding.cover.run_id, []).append(holding)
        own = {identity(holding.location) for holding in self.holdings}
        kept_forks = [fork for key, fork in dependents.forks.items() if key not in own]
        kept_forks += [(each.location, each.parent) for each in self.holdings if each.parent and not each.due]
        while kept_forks:
            fork, run_id = kept_forks.pop()
            for parent in by_run.pop(run_id, ()):
                parent.spared = parent.spared or f"it is the parent of {fork}"
                if parent.parent:
                    kept_forks.append((parent.location, parent.parent))

    def _remove(self, holding: Holding) -> None:
        location = holding.location
        with opened(location) if is_remote(location) else locked(location, "rb") as file:
            if objection := _objection(file, holding):
                raise CassetteError(f"{location} changed while pruning: {objection}. Run prune again.")
            if os.name == "nt":
                file.close()  # Windows removes no open file. Elsewhere the lock keeps a hold from coming between.
            self._library.remove(holding.name)
        holding.removed = True


def _objection(file: IO[bytes], holding: Holding) -> str | None:
    """The reason, if the file itself holds one, not to remove it."""
    envelope = read_envelope(file, holding.location)
    if hold := standing_hold(envelope.marks):
        return f"it is held {hold}"
    if envelope.torn_mark:
        return "it is cut short within a mark, which may be a hold"
    return None if envelope.cover == holding.cover else "it was recorded again"


def identity(location: str) -> str:
    """The canonical location, which is the same for every name of one file."""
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
    """The cases, pytest tests and forks near a library that still use its cassettes."""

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
    return min(path, relative_path(path), key=len)
