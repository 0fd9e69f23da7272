"""The stdin, stdout and stderr of a command that runs unattended."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import IO, NamedTuple

_KEPT = 8 << 20


class Streams(NamedTuple):
    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]


@contextlib.contextmanager
def streams(stdin: str) -> Iterator[Streams]:
    """Open temporary files for the three streams. A pipe that nobody reads would block the command."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin.encode(errors="replace"))
        given.seek(0)
        yield Streams(given, out, err)


def written(file: IO[bytes]) -> str:
    """Read the last 8 MB that the command wrote."""
    file.seek(max(file.seek(0, os.SEEK_END) - _KEPT, 0))
    return file.read().decode(errors="replace").replace("\r\n", "\n")
