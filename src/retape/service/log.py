"""The service's log: a JSON object a line, on stderr. It holds no header, query, body or credential."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import queue
import threading

_BACKLOG = 10_000
_LAST_WORDS = 2.0


class Log:
    """A thread does the writing, so that a reader who stalls loses lines instead of stopping the proxy."""

    def __init__(self) -> None:
        self.dropped = 0
        self._lines: queue.Queue[bytes] = queue.Queue(_BACKLOG)
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def __call__(self, event: str, level: str = "info", **fields: object) -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
        line = json.dumps({"time": now, "level": level, "event": event, **fields})
        try:
            self._lines.put_nowait(f"{line}\n".encode())
        except queue.Full:
            self.dropped += 1

    def close(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put(b"", timeout=_LAST_WORDS)
            self._writer.join(_LAST_WORDS)

    def _write(self) -> None:
        while line := self._lines.get():
            with contextlib.suppress(OSError):
                while line:
                    line = line[os.write(2, line) :]
