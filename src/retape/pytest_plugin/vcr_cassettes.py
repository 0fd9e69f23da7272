"""In a migrated suite: each cassette that vcrpy is asked to open is replayed by Retape instead.

`mark.vcr`, `use_cassette` and `VCRTestCase` all end in one context manager of vcrpy's, which this takes over. vcrpy
still works out the path, and patches nothing. The cassette for NAME.yaml is NAME.tape. Where tests that share it send
different requests, some have a NAME.DIGEST.tape of their own.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import importlib
import os
import re
import socket
import sys
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from retape.errors import RetapeError
from retape.pytest_plugin.compatibility import hook_wrapper
from retape.pytest_plugin.hooks import Hooks, fail, failure, hooks_of, problem_of
from retape.pytest_plugin.naming import below_file
from retape.pytest_plugin.summary import shown
from retape.pytest_plugin.vcr_observer import Observer

if TYPE_CHECKING:
    from retape.pytest_plugin.runtime import TestRun

_SUFFIX = re.compile(r"\.(ya?ml|json)$", re.IGNORECASE)
_NOT_MOVED = "still replayed by vcrpy. To move what can be moved: retape migrate -- pytest"


def take_over(config: pytest.Config) -> None:
    observer = Observer(Path(folder)) if (folder := os.environ.get("RETAPE_MIGRATION")) else None
    if observer:
        config.pluginmanager.register(observer, "retape-migration")
    with contextlib.suppress(ImportError):
        config.pluginmanager.register(VcrCassettes(config, hooks_of(config), observer), "retape-vcr")


@dataclass(eq=False)
class _Opened:
    tape: Path
    run: TestRun
    is_wide: bool
    """It was opened outside any one test, so which of its calls are made depends on the tests that are chosen."""
    socket_guard: pytest.MonkeyPatch
    told: bool = False


class VcrCassettes:
    def __init__(self, config: pytest.Config, hooks: Hooks, observer: Observer | None) -> None:
        """Raises ImportError without vcrpy."""
        self._vcr = importlib.import_module("vcr.cassette")
        self._hooks, self._observer, self._mode = hooks, observer, config.option.retape
        self._item: pytest.Item | None = None
        self._passed, self._is_tearing_down, self._wide_depth = True, False, 0
        self._openings: Counter[Path] = Counter()
        self._open: dict[object, _Opened] = {}
        self._messages: list[str] = []
        context = self._vcr.CassetteContextDecorator
        self._vcr_enter, self._vcr_exit = context.__enter__, context.__exit__
        patch = pytest.MonkeyPatch()
        patch.setattr(context, "__enter__", lambda context: self._enter(context))
        patch.setattr(context, "__exit__", lambda context, *error: self._exit(context, *error))
        config.add_cleanup(patch.undo)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Session):
            with contextlib.suppress(RetapeError):  # The first test to need it will say why not.
                self._hooks.start_worker()

    @hook_wrapper(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._item, self._passed, self._is_tearing_down = item, True, False
        self._openings.clear()
        try:
            return (yield)
        finally:
            self._item = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._is_tearing_down = True

    @hook_wrapper()
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        self._wide_depth += (is_wide := fixturedef.scope != "function")
        try:
            return (yield)
        finally:
            self._wide_depth -= is_wide

    @hook_wrapper(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._passed &= report.passed
        for opened in self._open.values() if report.when == "call" else ():
            try:
                self._judge(opened, opened.run.check(passed=False))
            except RetapeError as error:
                self._messages.append(str(error))
                opened.told = True
        if self._messages:
            fail(report, "\n".join(self._messages))
            self._messages, self._passed = [], False
        return report

    def _enter(self, context: Any) -> Any:
        options = dict(context._args_getter())
        path = os.path.abspath((options.get("path_transformer") or str)(str(options["path"])))
        shared = Path(_SUFFIX.sub("", path) + ".tape")
        is_wide = self._item is None or self._wide_depth > 0
        own = shared if is_wide else self._own_name(shared)
        tape = own if own.exists() else shared
        if observer := self._observer:
            observer.note_use(context, None if tape.exists() else (path, shared, own))
            if observer.stage == "observe" and not tape.exists():
                return observer.enter(context, self._vcr_enter)
        if not tape.exists() and os.path.exists(path) and self._mode != "record":
            self._hooks.summary.warnings.setdefault(_NOT_MOVED, []).append(shown(path))
            return observer.enter(context, self._vcr_enter) if observer else self._vcr_enter(context)
        allow = ["unconsumed"] * is_wide + ["repeats"] * bool(options.get("allow_playback_repeats"))
        flags: dict[str, Any] = {"allow": allow, "requests": self._mode != "replay", "order": "any" if allow else None}
        if observer and observer.stage == "compare":
            flags["compare"] = observer.comparison_for(own)
        socket_guard = pytest.MonkeyPatch()
        if self._mode in ("replay", "accept"):
            _lift_socket_guard(socket_guard)
        try:
            # A recording of no calls leaves no file, as with vcrpy and as for a fixture.
            run = self._hooks.begin(tape, flags, fixture=self._mode in ("record", "missing") and not tape.exists())
        except RetapeError as error:
            socket_guard.undo()
            raise failure(str(error)) from None
        opened = self._open[context] = _Opened(tape, run, is_wide, socket_guard)
        kept = {name: value for name, value in options.items() if name not in context._non_cassette_arguments}
        return self._stand_in(context.cls, opened)(**kept | {"path": path})

    def _exit(self, context: Any, *error: Any) -> Any:
        if self._observer:
            self._observer.exit(context)
        if (opened := self._open.pop(context, None)) is None:
            return self._vcr_exit(context, *error)
        passed = error[0] is None and (self._passed or opened.is_wide)
        try:
            self._judge(opened, self._hooks.finish(opened.run, opened.tape, passed=passed))
        except RetapeError as problem:
            self._messages += [] if opened.told else [str(problem)]
        if self._item is not None and not self._is_tearing_down:  # By then pytest-socket has lifted it itself.
            opened.socket_guard.undo()
        if self._messages and self._item is None:
            raise failure(self._messages.pop())
        return None

    def _judge(self, opened: _Opened, answer: dict[str, Any]) -> None:
        if not opened.told and (message := problem_of(opened.run.opening, answer, opened.tape, self._item)):
            opened.told = True
            self._messages.append(message)

    def _own_name(self, shared: Path) -> Path:
        assert self._item is not None
        self._openings[shared] += 1
        identity = [self._item.path.name, *below_file(self._item), self._openings[shared]]
        return shared.with_suffix(f".{hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]}.tape")

    def _stand_in(self, cassette_class: type, opened: _Opened) -> type:
        """vcrpy's `Cassette`, whose `requests`, `responses`, `play_count` and so on come from Retape's."""
        request_class = importlib.import_module("vcr.request").Request

        def state() -> dict[str, Any]:
            return opened.run.calls(opened.tape)

        def data(cassette: Any) -> list[tuple[Any, Any]]:
            pairs = []
            for call in state()["recorded"]:
                sent, got = call["request"], call["response"] or {"status": 0, "headers": [], "body": ""}
                body = base64.b64decode(sent["body"]) or None
                request = request_class(sent["method"], sent["url"], body, dict(sent["headers"]))
                headers: dict[str, list[str]] = {}
                for name, value in got["headers"]:
                    headers.setdefault(name, []).append(value)
                status = {"code": got["status"], "message": got.get("reason", "")}
                response = {"status": status, "headers": headers, "body": {"string": base64.b64decode(got["body"])}}
                pairs.append((cassette.filter_request(request) or request, response))
            return pairs

        members = {
            "data": property(data, lambda *_: None),
            "play_counts": property(lambda _: Counter(state()["played"]), lambda *_: None),
        }
        return type(cassette_class.__name__, (cassette_class,), members)


def _lift_socket_guard(patch: pytest.MonkeyPatch) -> None:
    """vcrpy answers without a socket, so suites forbid them with pytest-socket. A replay is offline, and needs them."""
    if guard := sys.modules.get("pytest_socket"):
        for name in ("socket", "getaddrinfo", "gethostbyname"):
            patch.setattr(socket, name, getattr(socket, name))
        guard.enable_socket()
