"""The hooks around marked tests. They are registered only if one has been selected."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from retape.errors import RetapeError, SettingsError
from retape.pytest_plugin.naming import cassette_of_fixture, cassette_of_test
from retape.pytest_plugin.summary import shown, summary_of, unused_cassettes
from retape.terminal import printable

if TYPE_CHECKING:
    from retape.pytest_plugin.runtime import PluginRuntime, TestRun

_SETTINGS = ("order", "pace")
_ADVICE = {
    "blocked": "If this connection is not HTTP, put the code that makes it in a @retape.boundary function.",
    "out_of_order": 'If the order does not matter: @pytest.mark.retape(order="any")',
}


def start(config: pytest.Config, collected: Sequence[pytest.Item], selected: Sequence[pytest.Item]) -> None:
    summary_of(config).unused += map(str, unused_cassettes(config, collected))
    if any(item.get_closest_marker("retape") for item in selected) and not config.pluginmanager.has_plugin(
        "retape-runs"
    ):
        unmarked = (item for item in collected if not item.get_closest_marker("retape"))
        shared = {name for item in unmarked for name in getattr(item, "fixturenames", ())}
        config.pluginmanager.register(_Hooks(config, shared), "retape-runs")


@dataclass(slots=True)
class _Test:
    item: pytest.Item
    cassette: Path
    scene: TestRun
    passed: bool = True
    running: bool = False
    told: bool = False
    """Whether it has already been failed for a divergence."""


class _Hooks:
    def __init__(self, config: pytest.Config, shared: set[str]) -> None:
        """`shared` names the fixtures that unmarked tests use."""
        self._mode: str = config.option.retape
        self._summary, self._shared = summary_of(config), shared
        self._stage: PluginRuntime | None = None
        self._test: _Test | None = None

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """pytest has dealt with skip marks by now, and has yet to set fixtures up."""
        if marker := item.get_closest_marker("retape"):
            cassette = cassette_of_test(item)
            try:
                if marker.args or marker.kwargs.keys() - _SETTINGS:
                    raise SettingsError("@pytest.mark.retape takes only order= and pace=.")
                flags = {name: str(value) for name, value in marker.kwargs.items() if value is not None}
                self._test = _Test(item, cassette, self._begin(cassette, flags, fixture=False))
            except RetapeError as error:
                raise _failure(str(error)) from None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        if (test := self._test) is None:
            return (yield)
        if problem := self._problem(test):
            test.told = True
            raise _failure(problem)
        test.running = True
        try:
            return (yield)
        finally:
            test.running = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        test = self._test
        if test is None or test.item is not item or (report.when == "setup" and report.passed):
            return report
        if test.running:  # a subtest, after which the test goes on
            test.passed &= not report.failed
            return report
        test.passed &= report.passed or hasattr(report, "wasxfail")
        try:
            if report.when == "teardown":
                self._test = None
                answer = self._finish(test.scene, test.cassette, passed=test.passed)
            else:
                answer = test.scene.check(passed=test.passed and report.passed)
            problem = None if report.skipped and report.when == "setup" else self._problem(test)
            message = problem or _divergence(answer, test.cassette, item)
        except RetapeError as error:
            message = str(error)
        if message and not (test.told and (report.failed or report.when == "teardown")):
            _fail(report, message)
            test.told = True
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """What a wider fixture does is no part of whichever test happens to come first, or last."""
        if fixturedef.scope == "function":
            return (yield)
        item = self._test.item if self._test and fixturedef.argname not in self._shared else None
        teardown = contextlib.ExitStack()
        fixturedef.addfinalizer(teardown.close)

        def begin_teardown() -> None:
            if self._stage is not None and self._test is not None:
                self._stage.hang_up()
            teardown.enter_context(self._apart(item, cassette_of_fixture(fixturedef, request, "teardown")))

        try:
            with self._apart(item, cassette_of_fixture(fixturedef, request, "setup")):
                return (yield)
        finally:
            fixturedef.addfinalizer(begin_teardown)

    def pytest_unconfigure(self) -> None:
        if self._test is not None:
            with contextlib.suppress(RetapeError):
                self._test.scene.finish(passed=False)
        if self._stage is not None:
            self._stage.line.close()

    @contextlib.contextmanager
    def _apart(self, item: pytest.Item | None, cassette: Path) -> Generator[None]:
        """With `item`, a fixture of marked tests alone, which has a run of its own. Else one that is left alone."""
        if item is None:
            pause = self._stage and self._test and self._stage.paused(self._test.scene.opening["placeholders"])
            with pause or contextlib.nullcontext():
                yield
            return
        passed = False
        try:
            scene = self._begin(cassette, {}, fixture=True)
            try:
                yield
                passed = True
            finally:
                answer = self._finish(scene, cassette, passed=passed)
                if message := scene.opening.get("problem") or _divergence(answer, cassette, item):
                    raise _failure(message) from None
        except RetapeError as error:
            raise _failure(str(error)) from None

    def _begin(self, cassette: Path, flags: Mapping[str, object], *, fixture: bool) -> TestRun:
        from retape.pytest_plugin.runtime import PluginRuntime

        if self._stage is None or (self._test is None and not self._stage.line.is_open):
            self._stage = PluginRuntime(self._mode)
        return self._stage.begin(cassette, flags, fixture=fixture)

    def _finish(self, scene: TestRun, cassette: Path, *, passed: bool) -> dict[str, Any]:
        answer = scene.finish(passed=passed)
        self._summary.notes += [f"warning: {shown(cassette)}: {each}" for each in answer.get("warnings", ())]
        if location := answer.get("location"):
            self._summary.recorded[location] = answer["events"]
            if location != str(cassette):
                note = f"{shown(cassette)} is unchanged, as its test did not pass. The new run is {shown(location)}"
                self._summary.notes.append(note)
        return answer

    def _problem(self, test: _Test) -> str | None:
        opening = test.scene.opening
        if opening.get("missing"):
            return f"{shown(test.cassette)} does not exist. Record it: {_record_command(test.item)}"
        return opening.get("problem")


def _divergence(answer: Mapping[str, Any], cassette: Path, item: pytest.Item) -> str | None:
    if "divergence" not in answer:
        return None
    lines = [answer["divergence"], f"cassette: {shown(cassette)}", _ADVICE.get(answer["reason"])]
    return "\n  ".join([*filter(None, lines), f"If this change is intended: {_record_command(item)}"])


def _record_command(item: pytest.Item) -> str:
    names = [
        node.name for node in item.listchain() if not isinstance(node, pytest.Session | pytest.Directory | pytest.File)
    ]
    return f"pytest --retape record {shlex.quote('::'.join([shown(item.path), *names]))}"


def _failure(message: str) -> BaseException:
    return pytest.fail.Exception(f"retape: {printable(message)}", pytrace=False)


def _fail(report: pytest.TestReport, message: str) -> None:
    """The cause comes first. What the test made of it follows."""
    if report.failed:
        report.sections.insert(0, ("The test's own failure", report.longreprtext))
    report.outcome, report.longrepr = "failed", f"retape: {printable(message)}"
    vars(report).pop("wasxfail", None)
