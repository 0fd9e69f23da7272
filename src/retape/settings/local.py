"""The `local` setting: a test's own services, which a run reaches live and does not record."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterable

_PORT = re.compile(r"(?:(?:localhost|127\.\d+\.\d+\.\d+|\[::1\]):)?(\d{1,5})", re.IGNORECASE)

type LocalTarget = int | str
"""A port on loopback, or a glob for a Unix socket's path. An abstract socket's starts with `@`."""


def read_target(text: str) -> LocalTarget:
    """Raises ValueError for anything that could be another machine."""
    if (port := _PORT.fullmatch(text)) and 0 < int(port[1]) < 65536:
        return int(port[1])
    path = re.sub(r"^unix:(//)?", "", text)
    if path and "://" not in path and (path != text or "/" in path or path.startswith("@") or path.endswith(".sock")):
        return path
    raise ValueError("a list of ports on loopback and Unix sockets, such as 5432, localhost:6379 or ./db.sock")


def anchored(target: LocalTarget, folder: str | os.PathLike[str]) -> LocalTarget:
    """`target`, with a relative path taken to start at `folder`."""
    if isinstance(target, int) or target.startswith("@"):
        return target
    return os.path.abspath(os.path.join(folder, os.path.expanduser(target)))


def lists_socket(targets: Iterable[LocalTarget], path: str) -> bool:
    """Whether `path` is one of `targets`, or in a folder that is, as Postgres's clients name only the folder."""
    patterns = {each for target in targets if isinstance(target, str) for each in _spellings(target)}
    paths = {each for spelled in _spellings(path) for each in (spelled, os.path.dirname(spelled))}
    return any(each == pattern or fnmatch.fnmatchcase(each, pattern) for each in paths for pattern in patterns)


def _spellings(path: str) -> tuple[str, ...]:
    return (path,) if path.startswith("@") else (path, os.path.realpath(path))
