"""What the plugin says when the tests are over."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from retape.pytest_plugin.folders import folder_of
from retape.pytest_plugin.naming import FIXTURE, cassette_of_test
from retape.terminal import one_line, plural

_NAME = "retape-summary"


class Summary:
    def __init__(self) -> None:
        self.recorded: dict[str, int] = {}
        self.notes: list[str] = []
        self.unused: list[str] = []

    def merge(self, other: dict[str, Any]) -> None:
        self.recorded |= other["recorded"]
        self.notes += other["notes"]
        self.unused += other["unused"]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        getattr(session.config, "workeroutput", {})["retape"] = vars(self)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        lines = list(dict.fromkeys(self.notes))
        if self.recorded:
            events = plural(sum(self.recorded.values()), "event")
            lines.insert(0, f"recorded {events} to {plural(len(self.recorded), 'cassette')}")
        if unused := sorted(set(self.unused)):
            lines += [f"{plural(len(unused), 'unused cassette')}, which no test asks for:"]
            lines += [f"  {shown(path)}" for path in unused]
        if lines:
            terminalreporter.section("retape")
            for line in lines:
                terminalreporter.line(one_line(line))


def summary_of(config: pytest.Config) -> Summary:
    if (summary := config.pluginmanager.get_plugin(_NAME)) is None:
        config.pluginmanager.register(summary := Summary(), _NAME)
    assert isinstance(summary, Summary)
    return summary


def shown(path: str | Path) -> str:
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else str(path)


def unused_cassettes(config: pytest.Config, collected: Sequence[pytest.Item]) -> Iterator[Path]:
    """Only a file that was collected whole can show that none of its tests wants a cassette."""
    if config.getoption("lf", False):
        return
    start = config.invocation_params.dir
    partial = {Path(os.path.abspath(start / each.partition("::")[0])) for each in config.args if "::" in each}
    files = {item.path for item in collected}
    marked = [item for item in collected if item.get_closest_marker("retape")]
    used = set(map(cassette_of_test, marked))
    fixtures = {f"{FIXTURE}{name}" for item in marked for name in getattr(item, "fixturenames", ())}
    folders = {folder_of(file) for file in files - partial}
    for cassettes in {folder_of(file).parent for file in files}:
        left_behind = [*cassettes.glob("test_*/"), *cassettes.glob("*_test/")]
        folders.update(each for each in left_behind if not (cassettes.parent / f"{each.name}.py").exists())
    for folder in folders:
        for file in folder.glob("*.tape"):
            if file not in used and file.name.partition("-")[0] not in fixtures:
                yield file
