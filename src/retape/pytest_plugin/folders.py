"""Where tests' cassettes are: tests/test_shop.py keeps its own in tests/cassettes/test_shop/."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

CASSETTES = "cassettes"

_DEPTH = 4
_NOT_TESTS = ("node_modules", "venv", "build", "dist", "site-packages", "__pycache__")


def folder_of(test_file: Path) -> Path:
    return test_file.parent / CASSETTES / test_file.stem


def has_left_vcrpy(places: Iterable[Path]) -> bool:
    """Whether the setting `vcrpy` is on for any of `places`. Python 3.10 has no TOML parser."""
    if variable := os.environ.get("RETAPE_VCRPY"):
        return variable.lower() in ("true", "1")
    for folder in {above for place in places for above in (place, *place.parents)}:
        with contextlib.suppress(OSError):
            if re.search(r"(?m)^\s*vcrpy\s*=\s*true\b", (folder / "retape.toml").read_text("utf-8-sig", "replace")):
                return True
    return False


def folders_under(directory: Path, depth: int = _DEPTH) -> Iterator[Path]:
    """The cassette folders of the test files in `directory`, and a few levels below it."""
    for child in _subfolders(directory):
        if child.name == CASSETTES:
            yield from (each for each in _subfolders(child) if (directory / f"{each.name}.py").exists())
        elif depth and not child.name.startswith(".") and child.name not in _NOT_TESTS:
            yield from folders_under(child, depth - 1)


def folders_for_arguments(arguments: Iterable[str | Path], root: Path) -> Iterator[Path]:
    """The cassette folders that matter to the conftest.py files which pytest loads before it collects."""
    for argument in arguments or ["."]:
        path = Path(os.path.abspath(str(argument).partition("::")[0]))
        above = [place for place in (path, *path.parents) if place.is_relative_to(root)]
        if os.path.isfile(path):
            if any(map(_has_conftest, above)) and folder_of(path).is_dir():
                yield folder_of(path)
        elif any(map(_has_conftest, [path, *above])):
            yield from folders_under(path)
        else:
            for child in _subfolders(path):
                if child.name.startswith("test") and _has_conftest(child):
                    yield from folders_under(child)


def _has_conftest(directory: Path) -> bool:
    return os.path.isfile(directory / "conftest.py")


def _subfolders(directory: Path) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        return [Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False)]
    return []
