"""Styled lines on standard output. All text is escaped here, so a recording cannot drive the terminal."""

from __future__ import annotations

import io
import os
import shutil
import sys
from collections.abc import Iterable
from typing import TextIO

from rich.cells import cell_len, set_cell_size

from retape.terminal import one_line

type Span = str | tuple[str, str]
"""Text, or text and the name of its style."""

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}


class Screen:
    def __init__(self, out: TextIO | None = None) -> None:
        self._out = out or sys.stdout
        if isinstance(self._out, io.TextIOWrapper):
            self._out.reconfigure(errors="backslashreplace")
        terminal = self._out.isatty()
        wanted = (terminal and os.environ.get("TERM") != "dumb") or bool(os.environ.get("FORCE_COLOR"))
        self._colour = wanted and not os.environ.get("NO_COLOR")
        self.width = max(shutil.get_terminal_size().columns, 40) if terminal else None
        self.has_cut = False
        """Whether a line with an ellipsis was printed."""

    def line(self, *spans: Span, fit: bool = False) -> None:
        """Print one line. With `fit`, cut it to the width of a terminal; a pipe gets all of it."""
        room = self.width if fit else None
        pieces = []
        styled = [(span, "") if isinstance(span, str) else span for span in spans]
        while styled and not styled[-1][0].strip(" "):
            styled.pop()
        for at, (raw, style) in enumerate(styled, 1):
            text = one_line(raw if at < len(styled) else raw.rstrip(" "))
            if room is not None:
                text = shorten(text, room)
                room -= cell_len(text)
            pieces.append(f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and text and self._colour else text)
        self.has_cut |= any("…" in piece for piece in pieces)
        self._out.write("".join(pieces) + "\n")

    def block(self, text: str, indent: int, style: str = "") -> None:
        """Print text indented, so that no recorded line can pass for one of Retape's."""
        for line in text.replace("\r\n", "\n").split("\n"):
            self.line(" " * indent, (line.expandtabs(4), style))

    def fields(self, fields: Iterable[tuple[str, str]]) -> None:
        rows = [(one_line(name), text) for name, text in fields]
        width = max((cell_len(name) for name, _ in rows), default=0)
        for name, text in rows:
            self.line("  ", (pad(name, width + 2), "dim"), text)


def shorten(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    return f"{set_cell_size(text, width - 1)}…" if width > 0 else ""


def pad(text: str, width: int, *, right: bool = False) -> str:
    text = shorten(text, width)
    space = " " * (width - cell_len(text))
    return space + text if right else text + space
