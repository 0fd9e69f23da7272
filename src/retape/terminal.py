"""Retape's own words. They go to stderr, and recorded text in them cannot drive the terminal."""

import contextlib
import re
import sys

# C0 and C1 controls but for newline and tab, the bidirectional overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with every character that a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """As `printable`, for recorded text that must not start a line of its own."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(message: str) -> None:
    # A closed stderr must not change a run's verdict.
    with contextlib.suppress(OSError, ValueError):
        if sys.stderr is not None:
            print(f"retape: {printable(message)}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")
