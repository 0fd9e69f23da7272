"""Placeholders for keys that are not set, while code that wants them is imported."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from retape.errors import RetapeError
from retape.redaction.placeholders import is_safe_variable
from retape.settings.loading import load_settings
from retape.store.reader import open_cassette


@contextlib.contextmanager
def standing_in(folders: Iterable[Path], root: Path, *, thorough: bool) -> Iterator[dict[str, str]]:
    """Gives what it has set. Unless `thorough`, one cassette speaks for each folder."""
    recorded = {name: value for folder in folders for name, value in _placeholders(folder, thorough).items()}
    # python-dotenv would leave a placeholder standing, and the unmarked tests would lose their key.
    added = {name: value for name, value in recorded.items() if name not in {*os.environ, *_in_dotenv(root)}}
    os.environ.update(added)
    try:
        yield added
    finally:
        for name, value in added.items():
            if os.environ.get(name) == value:
                del os.environ[name]


@functools.cache
def _placeholders(folder: Path, thorough: bool) -> Mapping[str, str]:
    found: dict[str, str] = {}
    # What is wrong with a cassette or the settings is for the tests that need them to say.
    with contextlib.suppress(RetapeError, OSError):
        access = load_settings(folder=folder).access
        for file in sorted(folder.glob("*.tape"), key=os.path.getsize):
            with contextlib.suppress(RetapeError):
                found |= open_cassette(str(file), access).header.secret_variables
                if not thorough:
                    break
    return {name: value for name, value in found.items() if is_safe_variable(name, value)}


@functools.cache
def _in_dotenv(root: Path) -> list[str]:
    try:
        return re.findall(r"^\s*(?:export\s+)?(\w+)\s*=", (root / ".env").read_text("utf-8-sig", "replace"), re.M)
    except OSError:
        return []
