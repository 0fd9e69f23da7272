"""Keeps the end of a command's stderr, while all of it still reaches Retape's own."""

from __future__ import annotations

import contextlib
import os
import sys
import threading

from retape.store.framing import write_all

if sys.platform != "win32":
    import termios
    import tty

_KEPT = 256 << 10
"""Far more than is shown, so that redaction sees the whole of any secret in what is."""
_PATIENCE = 5.0


class StderrTail:
    """Give `descriptor` to the command, then `start`, and `finish` when it has ended.

    If Retape's stderr is a terminal, the command's is a pseudo-terminal of the same size. Its stdin, stdout and
    controlling terminal are not touched. Windows has no such thing, so there a console is left alone and nothing kept.
    """

    def __init__(self) -> None:
        self.descriptor: int | None = None
        self._kept = b""
        self._thread = threading.Thread(target=self._pass_on, daemon=True)
        if not os.isatty(2):
            self._source, self.descriptor = os.pipe()
        elif sys.platform != "win32":
            self._source, self.descriptor = os.openpty()
            tty.setraw(self.descriptor)
            self._follow_size()

    def start(self) -> None:
        """Starts a thread, so it must come after the process has been confined."""
        if self.descriptor is not None:
            os.close(self.descriptor)
            self._thread.start()

    def finish(self) -> str | None:
        if self.descriptor is None:
            return None
        self._thread.join(_PATIENCE)  # A process that outlives the command may hold the other end.
        return self._kept.decode(errors="replace")

    def _pass_on(self) -> None:
        # A pseudo-terminal ends with an error, where a pipe ends with nothing.
        with contextlib.suppress(OSError), open(self._source, "rb", buffering=0) as source:
            while data := source.read(1 << 16):
                self._kept = (self._kept + data)[-_KEPT:]
                with contextlib.suppress(OSError), open(2, "wb", buffering=0, closefd=False) as own:
                    write_all(own, data)
                self._follow_size()

    def _follow_size(self) -> None:
        if sys.platform != "win32":
            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(self._source, termios.tcgetwinsize(2))
