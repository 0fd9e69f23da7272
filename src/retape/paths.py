"""Paths as they are kept in files and shown to users."""

import os


def relative_path(path: str | os.PathLike[str], start: str | os.PathLike[str] | None = None) -> str:
    """With forward slashes. On Windows no relative path leads to another drive, so that one is absolute."""
    try:
        found = os.path.relpath(path, start)
    except ValueError:
        found = os.path.abspath(path)
    return found.replace(os.sep, "/")
