"""Standard streams that are closed or broken, which must not change a command's exit code."""

from __future__ import annotations

import errno
import io
import os
import sys
from collections.abc import Buffer


class Output(io.FileIO):
    """Stdout or stderr. After its first error it discards what is written, and keeps the error."""

    error: OSError | None = None

    def write(self, data: Buffer) -> int:
        try:
            while self.error is None:
                if (written := super().write(data)) is not None:
                    return written
                os.set_blocking(self.fileno(), True)  # a child that shares the pipe made it non-blocking
        except OSError as error:
            # Windows reports a pipe whose reader has left as an invalid argument.
            self.error = BrokenPipeError() if sys.platform == "win32" and error.errno == errno.EINVAL else error
        return memoryview(data).nbytes


def protect_streams() -> Output | None:
    """Open the null device on each closed standard descriptor, so that no cassette or socket gets its number.

    Then make stdout and stderr unable to raise. Returns stdout, unless that is a Windows console.
    """
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            null = os.open(os.devnull, os.O_RDWR)  # the lowest free number, which is the closed one
            os.set_inheritable(null, True)
            setattr(sys, name, open(null, "w" if descriptor else "r", encoding="utf-8", closefd=False))  # noqa: SIM115
    _protect("stderr")
    return _protect("stdout")


def _protect(name: str) -> Output | None:
    stream = getattr(sys, name)
    if sys.platform == "win32" and stream.isatty():
        return None
    output = Output(stream.fileno(), "w", closefd=False)
    by_line = stream.line_buffering or stream.write_through
    # On Windows, Python's default for a pipe or a file is a code page that lacks most characters.
    encoding = "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else stream.encoding
    setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(output), encoding, "backslashreplace", "\n", by_line))
    return output
