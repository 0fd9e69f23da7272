"""The service's counts, in Prometheus's text format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from retape.matching.report import Report

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OUTCOMES = ("matched", "diverged", "recorded", "failed", "expired")


class Metrics:
    def __init__(self) -> None:
        self.refused = 0
        self._outcomes: Counter[str] = Counter()
        self._calls: Counter[str] = Counter()

    def add(self, report: Report, outcome: str) -> None:
        self._outcomes[outcome] += 1
        self._calls += _calls(report)

    def text(self, open_runs: Iterable[Report], dropped_lines: int) -> str:
        reports = list(open_runs)
        calls = sum(map(_calls, reports), self._calls)
        finished = {f'{{outcome="{outcome}"}}': self._outcomes[outcome] for outcome in OUTCOMES}
        families = (
            ("matched_total", "Requests answered from a cassette.", {"": calls["matched"]}),
            ("blocked_total", "Requests and connections that a replay refused.", {"": calls["blocked"]}),
            ("live_calls_total", "Requests sent to live hosts.", {"": calls["live"]}),
            ("refused_total", "Requests that belonged to no run, or that a guard stopped.", {"": self.refused}),
            ("open_runs", "Runs that have begun and not ended.", {"": len(reports)}),
            ("runs_total", "Runs that have ended.", finished),
            ("dropped_log_lines_total", "Log lines lost because stderr was not being read.", {"": dropped_lines}),
        )
        return exposition(families)


def exposition(families: Iterable[tuple[str, str, Mapping[str, int]]]) -> str:
    """Spell each metric, given as its name, its meaning, and its value for each set of labels."""
    lines = []
    for name, meaning, samples in families:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP retape_{name} {meaning}", f"# TYPE retape_{name} {kind}"]
        lines += [f"retape_{name}{labels} {value}" for labels, value in samples.items()]
    return "\n".join([*lines, ""])


def _calls(report: Report) -> Counter[str]:
    return Counter(matched=report.matched, blocked=report.blocked, live=report.live_calls)
