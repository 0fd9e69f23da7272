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
_ALLOWANCES = ("consequences", "unconsumed")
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
        workers = getattr(config, "workerinput", {}).get("workercount", 1)
        self._allowed: list[str] = config.option.retape_allow
        self._limits = {
            "max_live_calls": config.option.retape_max_live_calls // workers,
            "allow_remote_tools": config.option.retape_allow_remote_tools,
        }
        self._summary, self._shared = summary_of(config), shared
        self._stage: PluginRuntime | None = None
        self._test: _Test | None = None

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """pytest has dealt with skip marks by now, and has yet to set fixtures up."""
        if marker := item.get_closest_marker("retape"):
            cassette = cassette_of_test(item)
            try:
                self._test = _Test(item, cassette, self._begin(cassette, _flags(marker), fixture=False))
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
            answer, problem, message = {}, None, str(error)
        if message and not (test.told and (report.failed or report.when == "teardown")):
            first = self._summary.add_failure(answer, _test_id(item)) if "cause" in answer and not problem else None
            if first is not None:
                report.outcome = "passed"  # what the test made of it is no news either
                message = f"{answer['divergence'].partition(chr(10))[0]}, as {first} did. See the summary."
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

    def _begin(self, cassette: Path, flags: Mapping[str, Any], *, fixture: bool) -> TestRun:
        from retape.pytest_plugin.runtime import PluginRuntime

        if self._stage is None or (self._test is None and not self._stage.line.is_open):
            self._stage = PluginRuntime(self._mode)
        calls = [*self._allowed, *flags.get("calls", ())]
        run = self._stage.begin(cassette, {**flags, **self._limits, "calls": calls}, fixture=fixture)
        self._summary.notes += [f"LIVE: {each}" for each in run.opening.get("live", ())]
        return run

    def _finish(self, scene: TestRun, cassette: Path, *, passed: bool) -> dict[str, Any]:
        answer = scene.finish(passed=passed)
        self._summary.notes += [f"warning: {shown(cassette)}: {each}" for each in answer.get("warnings", ())]
        self._summary.add_run(shown(cassette), answer)
        if location := answer.get("location"):
            self._summary.recorded[location] = answer["events"]
            if location != str(cassette):
                note = f"{shown(cassette)} is unchanged, as its test did not pass. The new run is {shown(location)}"
                self._summary.notes.append(note)
        return answer

    def _problem(self, test: _Test) -> str | None:
        opening = test.scene.opening
        if opening.get("missing"):
            return f"{shown(test.cassette)} does not exist. Record it: {_command('record', test.item)}"
        return opening.get("problem")


def _divergence(answer: Mapping[str, Any], cassette: Path, item: pytest.Item) -> str | None:
    if problems := answer.get("problems"):
        return "\n  ".join([f"{shown(cassette)} was not updated.", *"\n".join(problems).split("\n")])
    if "divergence" not in answer:
        return None
    lines = [answer["divergence"], f"cassette: {shown(cassette)}", _ADVICE.get(answer["reason"])]
    lines.append(f"If this change is intended: {_command('update', item)}")
    lines.append(f"To start over, with every real effect: {_command('record', item)}")
    return "\n  ".join(filter(None, lines))


def _flags(marker: pytest.Mark) -> dict[str, Any]:
    """The marker's arguments, as the worker takes them."""
    given = {name: value for name, value in marker.kwargs.items() if value is not None}
    if marker.args or given.keys() - {*_SETTINGS, "match", "allow"}:
        raise SettingsError("@pytest.mark.retape takes only order=, pace=, match= and allow=.")
    match = str(given.get("match", "exact")).replace("behavior", "behaviour")
    if match not in ("exact", "behaviour"):
        raise SettingsError('match= in @pytest.mark.retape must be "exact" or "behaviour".')
    allow = given.get("allow", ())
    allow = list(map(str, allow)) if isinstance(allow, list | tuple | set) else [str(allow)]
    if any(each not in _ALLOWANCES and " " not in each for each in allow):
        raise SettingsError('allow= in @pytest.mark.retape takes "consequences", "unconsumed" and "METHOD host/path".')
    flags: dict[str, Any] = {name: str(given[name]) for name in _SETTINGS if name in given}
    if "unconsumed" in allow:
        flags["order"] = "any"  # or a later step would wait for the one that is left out
    return flags | {"match": match, "allow": allow, "calls": [each for each in allow if each not in _ALLOWANCES]}


def _command(mode: str, item: pytest.Item) -> str:
    return f"pytest --retape {mode} {shlex.quote(_test_id(item))}"


def _test_id(item: pytest.Item) -> str:
    names = [
        node.name for node in item.listchain() if not isinstance(node, pytest.Session | pytest.Directory | pytest.File)
    ]
    return "::".join([shown(item.path), *names])


def _failure(message: str) -> BaseException:
    return pytest.fail.Exception(f"retape: {printable(message)}", pytrace=False)


def _fail(report: pytest.TestReport, message: str) -> None:
    """The cause comes first. What the test made of it follows."""
    if report.failed:
        report.sections.insert(0, ("The test's own failure", report.longreprtext))
    report.outcome, report.longrepr = "failed", f"retape: {printable(message)}"
    vars(report).pop("wasxfail", None)
