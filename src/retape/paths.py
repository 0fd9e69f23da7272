"""Paths that mean the same on Windows as elsewhere."""

import os
import shutil
from collections.abc import Sequence


def relative_path(path: str | os.PathLike[str], start: str | os.PathLike[str] | None = None) -> str:
    """With forward slashes. On Windows no relative path leads to another drive, so that one is absolute."""
    try:
        found = os.path.relpath(path, start)
    except ValueError:
        found = os.path.abspath(path)
    return found.replace(os.sep, "/")


def as_a_shell_finds(command: Sequence[str], path: str | None = None) -> list[str]:
    """Windows itself finds no .cmd file, such as `npx`, and prefers the `python` beside Retape's to the one on PATH."""
    program, *arguments = command
    return [(shutil.which(program, path=path) if os.name == "nt" else None) or program, *arguments]
