"""Asking the user a question while a run goes on."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
import threading

from retape.terminal import say


class Keyboard:
    """Reads the terminal, or stdin if there is none."""

    def __init__(self) -> None:
        self._line: asyncio.Future[str | None] | None = None

    @staticmethod
    def is_attended() -> bool:
        return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))

    async def ask(self, question: str) -> str | None:
        """The reply in lower case, or None at the end of the input."""
        say(question)
        # A question that was withdrawn leaves its reader waiting, and that one serves the next.
        if self._line is None or self._line.done():
            self._line = asyncio.get_running_loop().create_future()
            threading.Thread(target=_read_into, args=(self._line,), daemon=True).start()
        return await asyncio.shield(self._line)

    async def confirm(self, question: str) -> bool:
        return await self.ask(f"{question} [y/N]") in ("y", "yes")


def _read_into(future: asyncio.Future[str | None]) -> None:
    line = b""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        descriptor = 0
        with contextlib.suppress(OSError):
            stack.callback(os.close, descriptor := os.open("/dev/tty", os.O_RDONLY))
        # Byte by byte, since what follows the line may be the agent's.
        while not line.endswith(b"\n") and (byte := os.read(descriptor, 1)):
            line += byte
    with contextlib.suppress(RuntimeError):  # the run is over
        reply = line.decode(errors="replace").strip().lower() if line else None
        future.get_loop().call_soon_threadsafe(future.set_result, reply)
