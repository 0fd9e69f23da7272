"""Placeholders for keys that are not set, while code that wants them is imported."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from retape.errors import RetapeError
from retape.pytest_plugin.command import call, is_full_package

_known: dict[tuple[str, bool], Mapping[str, str]] = {}


@contextlib.contextmanager
def standing_in(folders: Iterable[Path], root: Path, *, thorough: bool) -> Iterator[dict[str, str]]:
    """Gives what it has set. Unless `thorough`, one cassette speaks for each folder."""
    recorded = _placeholders(list(folders), thorough)
    # python-dotenv would leave a placeholder standing, and the unmarked tests would lose their key.
    added = {name: value for name, value in recorded.items() if name not in {*os.environ, *_in_dotenv(root)}}
    os.environ.update(added)
    try:
        yield added
    finally:
        for name, value in added.items():
            if os.environ.get(name) == value:
                del os.environ[name]


def _placeholders(folders: list[Path], thorough: bool) -> dict[str, str]:
    """Asking may take a process of its own, so folders that lie side by side are asked about together."""
    if new := [folder for folder in folders if (str(folder), thorough) not in _known]:
        beside = [each for parent in {folder.parent for folder in new} for each in parent.iterdir() if each.is_dir()]
        asked = [*map(str, new if is_full_package() else beside)]
        _known.update({(folder, thorough): {} for folder in asked})
        with contextlib.suppress(RetapeError):  # The tests that need the command will say that it is missing.
            _known.update(
                {(folder, thorough): found for folder, found in call("placeholders", [asked, thorough]).items()}
            )
    return {name: value for folder in folders for name, value in _known.get((str(folder), thorough), {}).items()}


@functools.cache
def _in_dotenv(root: Path) -> list[str]:
    try:
        return re.findall(r"^\s*(?:export\s+)?(\w+)\s*=", (root / ".env").read_text("utf-8-sig", "replace"), re.M)
    except OSError:
        return []
