"""pytest's end of the line to the worker."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
from typing import Any

from retape.errors import RetapeError

_LAST_WORDS = 10


class WorkerClient:
    def __init__(self, mode: str) -> None:
        # In a session of its own, it outlives a Ctrl-C for long enough to seal the recording.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "retape.pytest_plugin.worker", mode],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._number = 0
        self.port: int = self._answer()["port"]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def is_open(self) -> bool:
        return self._process.poll() is None

    def ask(self, verb: str, **details: object) -> dict[str, Any]:
        assert self._process.stdin is not None
        self._number += 1
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps({"verb": verb, "number": self._number, **details}).encode() + b"\n")
            self._process.stdin.flush()
        answer = self._answer()
        if "error" in answer:
            raise RetapeError(answer["error"])
        return answer

    def close(self) -> None:
        try:
            self._process.communicate(timeout=_LAST_WORDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.communicate()

    def _answer(self) -> dict[str, Any]:
        """A test's time-out may have broken off the wait for an earlier answer."""
        assert self._process.stdout is not None
        for line in self._process.stdout:
            with contextlib.suppress(ValueError):
                answer: dict[str, Any] = json.loads(line)
                if answer["number"] == self._number:
                    return answer
        raise RetapeError(f"the proxy's process ended with code {self._process.wait()}. Its reason is on stderr.")
