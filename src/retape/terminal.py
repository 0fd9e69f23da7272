"""Retape's own words. They go to stderr, and recorded text in them cannot drive the terminal."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")

# C0 and C1 controls but for newline and tab, the bidirectional overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


def printable(text: str) -> str:
    """`text` with every character that a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """As `printable`, for recorded text that must not start a line of its own."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(message: str) -> None:
    erase_progress()
    _write(f"retape: {printable(message)}\n")


def warn(message: str) -> None:
    say(f"warning: {message}")


def progress(items: Iterable[_T], what: str, total: int) -> Iterator[_T]:
    """Yield `items`. If that takes long and stderr is a terminal, count them on a line that is erased at the end."""
    if sys.stderr is None or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield from items
        return
    due = time.monotonic() + _QUIET_SECONDS
    try:
        for done, item in enumerate(items):
            if (now := time.monotonic()) >= due:
                _STATUS.show(f"retape: {one_line(what)}: {done:,} of {total:,}")
                due = now + _REDRAW_SECONDS
            yield item
    finally:
        erase_progress()


def erase_progress() -> None:
    """Call this before printing to stdout in the middle of `progress`."""
    _STATUS.clear()


class _StatusLine:
    """One line that is drawn over and over. It uses no escape sequence, which an old Windows console would print."""

    def __init__(self) -> None:
        self._width = 0

    def show(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            # A line that wraps could not be drawn over. Its end has the count.
            text = text[1 - (os.get_terminal_size(sys.stderr.fileno()).columns or 80) :]
        _write(f"{text:{self._width}}\r")
        self._width = len(text)

    def clear(self) -> None:
        if self._width:
            self.show("")


_STATUS = _StatusLine()


def _write(text: str) -> None:
    # A closed stderr must not change a run's verdict.
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr is not None:
            sys.stderr.write(text)
            sys.stderr.flush()
