"""What the plugin says when the tests are over."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from retape.pytest_plugin.command import call
from retape.pytest_plugin.folders import folder_of
from retape.pytest_plugin.naming import FIXTURE, cassette_of_test
from retape.terminal import one_line, plural

_NAME = "retape-summary"
_NAMED = 3
_MOST_PATHS = 5


class Summary:
    def __init__(self) -> None:
        self.recorded: dict[str, int] = {}
        self.notes: list[str] = []
        self.unused: list[str] = []
        self.warnings: dict[str, list[str]] = {}
        """For each warning, the cassettes whose runs gave it."""
        self.causes: dict[str, dict[str, Any]] = {}
        """For each cause of divergence: its tests, and how the first of them diverged."""
        self.updates: list[dict[str, Any]] = []
        self.accepted: dict[str, int] = {}
        self.unseen: list[str] = []
        """The cassettes that answered a prompt which the model never saw."""

    def add_failure(self, answer: Mapping[str, Any], test: str) -> str | None:
        """Returns the first test that failed for the same cause, if there was one."""
        fresh = {"tests": [], "example": answer["divergence"], "reworded": answer["reworded"]}
        tests: list[str] = self.causes.setdefault(answer["cause"], fresh)["tests"]
        tests.append(test)
        return None if tests[0] == test else tests[0]

    def add_run(self, cassette: str, answer: Mapping[str, Any]) -> None:
        for warning in answer.get("warnings", ()):
            self.warnings.setdefault(warning, []).append(cassette)
        if "update" in answer:
            self.updates.append(answer["update"] | {"cassette": cassette, "steps": []})
        if answer.get("accepted"):
            self.accepted[cassette] = answer["accepted"]
        if answer.get("unseen"):
            self.unseen.append(cassette)

    def merge(self, other: dict[str, Any]) -> None:
        self.recorded |= other["recorded"]
        self.notes += other["notes"]
        self.unused += other["unused"]
        self.updates += other["updates"]
        self.accepted |= other["accepted"]
        self.unseen += other["unseen"]
        for warning, cassettes in other["warnings"].items():
            self.warnings.setdefault(warning, []).extend(cassettes)
        for cause, group in other["causes"].items():
            self.causes.setdefault(cause, group | {"tests": []})["tests"] += group["tests"]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        getattr(session.config, "workeroutput", {})["retape"] = vars(self)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        lines = list(dict.fromkeys(self.notes))
        lines += [f"warning: {_some([*dict.fromkeys(where)])}: {warning}" for warning, where in self.warnings.items()]
        if self.recorded:
            events = plural(sum(self.recorded.values()), "event")
            lines.insert(0, f"recorded {events} to {plural(len(self.recorded), 'cassette')}")
        lines += [*self._mended(), *self._failures()]
        if unused := sorted(set(self.unused)):
            lines += [f"{plural(len(unused), 'unused cassette')}, which no test asks for:"]
            lines += [f"  {shown(path)}" for path in unused]
        if lines:
            terminalreporter.section("retape")
            for line in lines:
                terminalreporter.line(one_line(line))

    def _mended(self) -> Iterator[str]:
        if self.updates:
            yield from call("update-summary", self.updates)
        if self.accepted:
            prompts = plural(sum(self.accepted.values()), "prompt")
            yield f"accepted {prompts} in {plural(len(self.accepted), 'cassette')}"
        if self.unseen:
            where = plural(len(set(self.unseen)), "cassette")
            yield f"the model never saw today's prompts in {where}. To ask it: pytest --retape update"

    def _failures(self) -> Iterator[str]:
        groups = sorted(self.causes.items(), key=lambda pair: -len(pair[1]["tests"]))
        for cause, group in groups:
            tests = group["tests"]
            yield f"{plural(len(tests), 'test')} diverged: {cause}"
            yield f"  {_some(tests)}"
            if len(tests) > 1:
                yield from (f"  {line}" for line in f"the first {group['example']}".split("\n"))
        if failed := list(dict.fromkeys(test for _, group in groups for test in group["tests"])):
            files = sorted({test.partition("::")[0] for test in failed})
            chosen = shlex.join(failed if len(failed) == 1 else files if len(files) <= _MOST_PATHS else [])
            yield f"If these changes are intended: pytest --retape update {chosen}".rstrip()
            if all(group["reworded"] for _, group in groups):
                yield f"To keep the old answers for new wording, offline: pytest --retape accept {chosen}".rstrip()


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return f"{', '.join(names[:_NAMED])}{more}"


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
