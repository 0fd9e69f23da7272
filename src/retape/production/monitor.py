"""The counts and the log by which an operator sees what recording did."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from enum import StrEnum

from retape.production.capture import CapturedRun
from retape.service.log import Log
from retape.service.metrics import exposition

_REPEAT_AFTER = 60.0
_MOST_TOPICS = 1000


class Drop(StrEnum):
    """Why a cassette was lost."""

    TOO_LARGE = "too_large"
    MEMORY = "memory"
    WRITE = "write"
    OUTBOX = "outbox"
    SHUTDOWN = "shutdown"
    FAULT = "fault"


_COUNTERS = {
    "requests": "Inbound requests that were recorded.",
    "cassettes": "Cassettes written, to the folder or to the outbox.",
    "sampled_out": "Healthy requests that --sample left out.",
    "incomplete_cassettes": "Cassettes that may lack a call.",
    "unattributed_calls": "Calls that could not be tied to one request, while requests were open.",
    "late_calls": "Calls that came after their request's cassette was closed.",
    "uploads": "Cassettes put in the bucket.",
    "upload_errors": "Attempts to upload that failed.",
}


class Monitor:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.counts = dict.fromkeys(_COUNTERS, 0)
        self.drops: Counter[Drop] = Counter()
        self.gauges: dict[str, tuple[str, Callable[[], int]]] = {}
        """By name, the meaning and how to read it."""
        self._said: dict[str, float] = {}

    def dropped(self, run: CapturedRun, reason: Drop, message: str) -> None:
        self.drops[reason] += 1
        self.log("cassette_dropped", "error", traceId=run.trace_id, reason=reason, message=message)

    def warn(self, event: str, message: str) -> None:
        """Log a problem that every request may have, once a minute."""
        if time.monotonic() < self._said.get(message, 0):
            return
        if len(self._said) >= _MOST_TOPICS:
            self._said.clear()
        self._said[message] = time.monotonic() + _REPEAT_AFTER
        self.log(event, "warning", message=message)

    def text(self) -> str:
        """In Prometheus's text format."""
        drops = {f'{{reason="{reason}"}}': self.drops[reason] for reason in Drop}
        families = [
            *((f"{name}_total", meaning, {"": self.counts[name]}) for name, meaning in _COUNTERS.items()),
            ("dropped_cassettes_total", "Cassettes that were lost so that the traffic could go on.", drops),
            ("dropped_log_lines_total", "Log lines lost because stderr was not being read.", {"": self.log.dropped}),
            *((name, meaning, {"": read()}) for name, (meaning, read) in self.gauges.items()),
        ]
        return exposition(families)
