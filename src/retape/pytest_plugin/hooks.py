"""The hooks around marked tests. They are registered only if one has been selected."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from retape.boundaries.address import REPLAYING
from retape.errors import RetapeError, SettingsError
from retape.pytest_plugin.compatibility import DIRECTORY, hook_wrapper
from retape.pytest_plugin.made_requests import MadeRequests
from retape.pytest_plugin.naming import cassette_of_fixture, cassette_of_test
from retape.pytest_plugin.summary import shown, summary_of, unused_cassettes
from retape.terminal import printable

if TYPE_CHECKING:
    from retape.pytest_plugin.runtime import PluginRuntime, TestRun
    from retape.pytest_plugin.worker_client import WorkerClient

_NAME = "retape-runs"
_SETTINGS = ("order", "pace", "isolate", "record_databases")
_ALLOWANCES = ("consequences", "unconsumed", "repeats")
_ADVICE = {
    "blocked": "If it is a service of the test's own, list it in `local`. Else put the code that makes this connection "
    "in a @retape.boundary function.",
    "out_of_order": 'If the order does not matter: @pytest.mark.retape(order="any")',
}


def start(
    config: pytest.Config, collected: Sequence[pytest.Item], selected: Sequence[pytest.Item], *, migrated: bool
) -> None:
    if not migrated:  # Which cassettes a vcrpy test wants shows only when it runs.
        summary_of(config).unused += map(str, unused_cassettes(config, collected))
    if any(item.get_closest_marker("retape") for item in selected):
        unmarked = (item for item in collected if not item.get_closest_marker("retape"))
        hooks = hooks_of(config)
        hooks.shared = {name for item in unmarked for name in getattr(item, "fixturenames", ())}
        hooks.alone = not hooks.shared and all(item.get_closest_marker("retape") for item in selected)


def hooks_of(config: pytest.Config) -> Hooks:
    if (hooks := config.pluginmanager.get_plugin(_NAME)) is None:
        config.pluginmanager.register(hooks := Hooks(config), _NAME)
    assert isinstance(hooks, Hooks)
    return hooks


@dataclass(slots=True)
class _Test:
    item: pytest.Item
    cassette: Path
    run: TestRun
    passed: bool = True
    running: bool = False
    told: bool = False
    """Whether it has already been failed for a divergence."""


class Hooks:
    def __init__(self, config: pytest.Config) -> None:
        self.shared: set[str] = set()
        """The fixtures that unmarked tests use."""
        self.alone = False
        """Whether only marked tests will run."""
        self._mode: str = config.option.retape
        workers = getattr(config, "workerinput", {}).get("workercount", 1)
        self._allowed: list[str] = config.option.retape_allow
        self._limits = {
            "max_live_calls": config.option.retape_max_live_calls // workers,
            "allow_remote_tools": config.option.retape_allow_remote_tools,
        }
        self.summary = summary_of(config)
        self._worker: WorkerClient | None = None
        self._outer_test: pytest.Item | None = None
        """The running test, if it is left to the `retape` command that is replaying its cassette around pytest."""
        self._wants_requests = False
        self._last_run: TestRun | None = None
        self._runtime: PluginRuntime | None = None
        self._test: _Test | None = None

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """pytest has dealt with skip marks by now, and has yet to set fixtures up."""
        self._outer_test, self._last_run = None, None
        self._wants_requests = "retape_requests" in getattr(item, "fixturenames", ())
        if marker := item.get_closest_marker("retape"):
            cassette = cassette_of_test(item)
            if os.environ.get(REPLAYING) == os.path.realpath(cassette):
                self._outer_test = item
                return
            try:
                self._test = _Test(item, cassette, self.begin(cassette, _flags(marker), fixture=False))
            except RetapeError as error:
                raise failure(str(error)) from None

    @hook_wrapper(trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        if (test := self._test) is None:
            return (yield)
        if problem := test.run.opening.get("problem"):
            test.told = True
            raise failure(problem)
        test.running = True
        try:
            return (yield)
        finally:
            test.running = False

    @hook_wrapper(tryfirst=True)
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
                answer = self.finish(test.run, test.cassette, passed=test.passed)
            else:
                answer = test.run.check(passed=test.passed and report.passed)
            problem = None if report.skipped else _problem(test.run.opening, answer, test.cassette, item)
            if report.failed and not problem and test.run.opening.get("missing"):
                report.sections.append(("retape", _missing(test.cassette, item)))
            message = problem or _divergence(answer, test.cassette, item)
        except RetapeError as error:
            answer, problem, message = {}, None, str(error)
        if message and not (test.told and (report.failed or report.when == "teardown")):
            first = self.summary.add_failure(answer, _test_id(item)) if "cause" in answer and not problem else None
            if first is not None:
                report.outcome = "passed"  # what the test made of it is no news either
                message = f"{answer['divergence'].partition(chr(10))[0]}, as {first} did. See the summary."
            fail(report, message)
            test.told = True
        return report

    @hook_wrapper()
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """What a wider fixture does is no part of whichever test happens to come first, or last."""
        if fixturedef.scope == "function":
            return (yield)
        marked = self._test.item if self._test else self._outer_test
        item = None if fixturedef.argname in self.shared else marked
        teardown = contextlib.ExitStack()
        fixturedef.addfinalizer(teardown.close)

        def begin_teardown() -> None:
            if self._runtime is not None and self._test is not None:
                self._runtime.hang_up()
            teardown.enter_context(self._apart(item, cassette_of_fixture(fixturedef, request, "teardown")))

        try:
            with self._apart(item, cassette_of_fixture(fixturedef, request, "setup")):
                return (yield)
        finally:
            fixturedef.addfinalizer(begin_teardown)

    def pytest_unconfigure(self) -> None:
        if self._test is not None:
            with contextlib.suppress(RetapeError):
                self._test.run.finish(passed=False)
        if self._worker is not None:
            self._worker.close()

    def start_worker(self) -> WorkerClient:
        """It loads while pytest goes on. Raises RetapeError."""
        from retape.pytest_plugin.worker_client import WorkerClient

        if self._worker is None or (self._test is None and not self._worker.is_open):
            self._worker, self._runtime = WorkerClient(self._mode), None
        return self._worker

    def made_requests(self) -> MadeRequests:
        def fetch() -> list[dict[str, Any]]:
            if (run := self._test.run if self._test else self._last_run) is None:
                raise failure("retape_requests needs a test that has a cassette. Mark it with @pytest.mark.retape.")
            return run.made_requests()

        return MadeRequests(fetch)

    @contextlib.contextmanager
    def _apart(self, item: pytest.Item | None, cassette: Path) -> Generator[None]:
        """With `item`, a fixture of marked tests alone, which has a run of its own. Else one that is left alone."""
        if item is None:
            pause = self._runtime and self._test and self._runtime.paused(self._test.run.opening["placeholders"])
            with pause or contextlib.nullcontext():
                yield
            return
        passed = False
        try:
            run = self.begin(cassette, {}, fixture=True)
            try:
                yield
                passed = True
            finally:
                answer = self.finish(run, cassette, passed=passed)
                if message := run.opening.get("problem") or _divergence(answer, cassette, item):
                    raise failure(message) from None
        except RetapeError as error:
            raise failure(str(error)) from None

    def begin(self, cassette: Path, flags: Mapping[str, Any], *, fixture: bool) -> TestRun:
        from retape.pytest_plugin.runtime import PluginRuntime

        worker = self.start_worker()
        self._runtime = self._runtime or PluginRuntime(worker, alone=self.alone)
        flags = {**flags, "requests": self._wants_requests or flags.get("requests")}
        calls = [*self._allowed, *flags.get("calls", ())]
        run = self._runtime.begin(cassette, {**flags, **self._limits, "calls": calls}, fixture=fixture)
        self.summary.notes += [f"LIVE: {each}" for each in run.opening.get("live", ())]
        self._last_run = run
        return run

    def finish(self, run: TestRun, cassette: Path, *, passed: bool) -> dict[str, Any]:
        answer = run.finish(passed=passed)
        self.summary.add_run(shown(cassette), answer)
        if location := answer.get("location"):
            self.summary.recorded[location] = answer["events"]
            if location != str(cassette):
                note = f"{shown(cassette)} is unchanged, as its test did not pass. The new run is {shown(location)}"
                self.summary.notes.append(note)
        return answer


def problem_of(
    opening: Mapping[str, Any], answer: Mapping[str, Any], cassette: Path, item: pytest.Item | None
) -> str | None:
    """Why a run fails its test, if it does."""
    return _problem(opening, answer, cassette, item) or _divergence(answer, cassette, item)


def _problem(
    opening: Mapping[str, Any], answer: Mapping[str, Any], cassette: Path, item: pytest.Item | None
) -> str | None:
    """A test that makes no call needs no cassette."""
    return _missing(cassette, item) if opening.get("missing") and "divergence" in answer else opening.get("problem")


def _missing(cassette: Path, item: pytest.Item | None) -> str:
    return f"{shown(cassette)} does not exist. Record it: {_command('record', item)}"


def _divergence(answer: Mapping[str, Any], cassette: Path, item: pytest.Item | None) -> str | None:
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
    names = [*_SETTINGS, "match", "allow", "local", "cassette"]
    if given.keys() - names or len(marker.args) > 1 or not all(isinstance(each, str | Path) for each in marker.args):
        raise SettingsError(f"@pytest.mark.retape takes only {'=, '.join(names)}=, or a cassette's name.")
    match = str(given.get("match", "exact")).replace("behavior", "behaviour")
    if match not in ("exact", "behaviour"):
        raise SettingsError('match= in @pytest.mark.retape must be "exact" or "behaviour".')
    allow = given.get("allow", ())
    allow = list(map(str, allow)) if isinstance(allow, list | tuple | set) else [str(allow)]
    if any(each not in _ALLOWANCES and " " not in each for each in allow):
        raise SettingsError(
            'allow= in @pytest.mark.retape takes "consequences", "unconsumed", "repeats" and "METHOD host/path".'
        )
    flags: dict[str, Any] = {name: str(given[name]) for name in _SETTINGS if name in given}
    if local := given.get("local"):
        flags["local"] = list(map(str, local if isinstance(local, list | tuple | set) else [local]))
    if "unconsumed" in allow:
        flags["order"] = "any"  # or a later step would wait for the one that is left out
    return flags | {"match": match, "allow": allow, "calls": [each for each in allow if each not in _ALLOWANCES]}


def _command(mode: str, item: pytest.Item | None) -> str:
    return f"pytest --retape {mode} {shlex.quote(_test_id(item)) if item else ''}".rstrip()


def _test_id(item: pytest.Item) -> str:
    names = [node.name for node in item.listchain() if not isinstance(node, (pytest.Session, pytest.File, *DIRECTORY))]
    return "::".join([shown(item.path), *names])


def failure(message: str) -> BaseException:
    return pytest.fail.Exception(f"retape: {printable(message)}", pytrace=False)


def fail(report: pytest.TestReport, message: str) -> None:
    """The cause comes first. What the test made of it follows."""
    if report.failed:
        report.sections.insert(0, ("The test's own failure", report.longreprtext))
    report.outcome, report.longrepr = "failed", f"retape: {printable(message)}"
    vars(report).pop("wasxfail", None)
