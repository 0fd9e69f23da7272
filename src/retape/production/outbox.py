"""Sealed cassettes that wait on disk for a bucket. What a process leaves there, the next one uploads."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import queue
import threading
import time

from retape.errors import RetapeError
from retape.home import home
from retape.production.monitor import Monitor

OUTBOX_LIMIT = 256 << 20
_HEALTHY_LIMIT = OUTBOX_LIMIT * 3 // 4
_BLOCK = 4096
"""What the smallest file takes on disk."""
_UPLOADERS = 8
_PAUSES = (0.5, 30.0)
_LAST_UPLOADS = 10.0


class Outbox:
    def __init__(self, url: str, monitor: Monitor) -> None:
        self._url, self._monitor, self._loop = url.removesuffix("/"), monitor, asyncio.get_running_loop()
        self.folder = home() / "outbox" / hashlib.sha256(self._url.encode()).hexdigest()[:16]
        self._sizes: dict[str, int] = {}
        self._size = 0
        self._waiting: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._hurry = threading.Event()
        for path in sorted(self.folder.glob("*.tape")):
            with contextlib.suppress(OSError):
                self.add(str(path), path.stat().st_size)
        for _ in range(_UPLOADERS):
            # An upload that hangs must not keep the process alive.
            threading.Thread(target=self._upload_all, daemon=True).start()
        monitor.gauges["outbox_bytes"] = ("Cassettes on disk that wait for the bucket.", lambda: self._size)

    def has_room(self, *, failure: bool) -> bool:
        return self._size < (OUTBOX_LIMIT if failure else _HEALTHY_LIMIT)

    def add(self, path: str, size: int) -> str:
        """Returns the URL that the cassette will have."""
        self._sizes[path] = max(size, _BLOCK)
        self._size += self._sizes[path]
        self._waiting.put(path)
        return self._url_of(path)

    async def close(self) -> None:
        self._hurry.set()
        deadline = time.monotonic() + _LAST_UPLOADS
        while self._sizes and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        if self._sizes:
            message = "these cassettes are uploaded when Retape next records to this bucket."
            self._monitor.log(
                "outbox_left", "warning", count=len(self._sizes), folder=str(self.folder), message=message
            )

    def _url_of(self, path: str) -> str:
        return f"{self._url}/{os.path.basename(path)}"

    def _upload_all(self) -> None:
        pause = _PAUSES[0]
        with contextlib.suppress(RuntimeError):  # The event loop has closed.
            while True:
                problem = self._upload(path := self._waiting.get())
                self._loop.call_soon_threadsafe(self._account, path, problem)
                if problem is None:
                    pause = _PAUSES[0]
                    continue
                time.sleep(_PAUSES[0])
                self._hurry.wait(pause)
                pause = min(pause * 2, _PAUSES[1])
                self._waiting.put(path)

    def _upload(self, path: str) -> str | None:
        """Returns what went wrong, if anything did."""
        from retape.store import s3

        try:
            # A name is unique, so one that is taken was uploaded by an attempt whose answer was lost. A file that is
            # gone was uploaded by another process with this outbox.
            with contextlib.suppress(s3.TakenError, FileNotFoundError), open(path, "rb") as file:
                s3.put(self._url_of(path), file.read())
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        except (RetapeError, OSError) as error:
            return str(error).replace(os.path.basename(path), "")
        except Exception as error:
            return f"internal error: {type(error).__name__}. This is a bug in Retape."
        return None

    def _account(self, path: str, problem: str | None) -> None:
        if problem is None:
            self._size -= self._sizes.pop(path)
            self._monitor.counts["uploads"] += 1
        else:
            self._monitor.counts["upload_errors"] += 1
            self._monitor.warn("upload_failed", problem)
