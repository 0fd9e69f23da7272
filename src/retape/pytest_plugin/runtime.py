"""In pytest's process: the runs of marked tests, and of the fixtures that they share."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from retape.boundaries.address import VARIABLE, run_variables
from retape.pytest_plugin.capture import Capture
from retape.pytest_plugin.connections import OpenConnections, Pools
from retape.pytest_plugin.public_roots import deferred_roots
from retape.pytest_plugin.worker_client import WorkerClient


class TestRun:
    """One run. While it lasts, the process's traffic is its own."""

    def __init__(
        self, line: WorkerClient, opening: dict[str, Any], undo: contextlib.ExitStack, held: OpenConnections | None
    ) -> None:
        self.opening = opening
        self._line, self._undo, self._open = line, undo, held
        self._ended: dict[str, Any] | None = None

    def check(self, *, passed: bool) -> dict[str, Any]:
        return self._line.ask("check", used=self._used(), passed=passed)

    def finish(self, *, passed: bool) -> dict[str, Any]:
        self._ended = {"requests": []}
        with self._undo:
            self._ended = self._line.ask("finish", used=self._used(), passed=passed)
        return self._ended

    def made_requests(self) -> list[dict[str, Any]]:
        """For a run that was begun with the flag `requests`."""
        requests: list[dict[str, Any]] = (self._ended or self._line.ask("progress"))["requests"]
        return requests

    def calls(self, cassette: Path) -> dict[str, Any]:
        """The cassette's calls, and the places among them of those that were played."""
        progress = self._ended or self._line.ask("progress")
        if self._ended is None and not self.opening["replays"]:
            return {"recorded": [{"request": each, "response": None} for each in progress["requests"]], "played": []}
        recorded = self._line.ask("recorded", cassette=str(cassette))["calls"]
        played = [at for at, call in enumerate(recorded) if call["seq"] in progress.get("asked", ())]
        return {"recorded": recorded, "played": played}

    def _used(self) -> list[tuple[str, str, int]]:
        return self._open.newly_used() if self._open else []


class PluginRuntime:
    def __init__(self, line: WorkerClient, *, alone: bool = False) -> None:
        """`alone` says that only marked tests and their fixtures will run in this process."""
        self.line = line
        line.connect()
        self._capture = Capture(line)
        self._pools = Pools([line.port, line.control_port], lambda port: line.query("server", port) == "own")
        self._open: OpenConnections | None = None
        """Those of the outermost run, if it is a replay."""
        self._alone, self._tried_filter = alone, False
        self._outside: Mapping[str, str] | None = None
        """The environment as it was before the outermost run began."""

    def begin(self, cassette: Path, flags: Mapping[str, object], *, fixture: bool) -> TestRun:
        environ = dict(os.environ) if self._outside is None else self._outside
        opening = self.line.ask("begin", cassette=str(cassette), flags=flags, environ=environ, fixture=fixture)
        if not self._tried_filter and opening["isolate"] != "off":
            self._tried_filter = True
            self._filter(is_inner=bool(environ.get(VARIABLE)))
        self._pools.drop_live_connections(opening["http_ports"])
        undo = contextlib.ExitStack()
        held = OpenConnections([self.line.port, self.line.control_port]) if opening["replays"] else None
        if self._outside is not None:
            undo.callback(self._note_fixtures_connections)
        else:
            self._outside, self._open = environ, held
            undo.callback(setattr, self, "_outside", None)
            undo.enter_context(self._capture.installed())
            undo.enter_context(deferred_roots(self._is_replaying))
        undo.enter_context(_environment({**opening["placeholders"], **run_variables(self.line.url, environ)}))
        undo.enter_context(self._capture.routing(opening))
        return TestRun(self.line, opening, undo, held)

    def hang_up(self) -> None:
        """A connection to the proxy stays with the run that it was opened in, so a pool must not keep it."""
        self.line.ask("hang_up")

    @contextlib.contextmanager
    def paused(self, placeholders: Mapping[str, str]) -> Iterator[None]:
        """For a fixture that unmarked tests share. It has the network, and any real key, as it would for them."""
        outside, opening = self._outside or os.environ, self._capture.opening
        real = {name: outside.get(name, placeholders.get(name)) for name in (*placeholders, VARIABLE, "PATH")}
        self.line.ask("pause")
        try:
            with _environment(real), self._capture.routing(None):
                yield
        finally:
            self.line.ask("resume")
            if opening is not None:
                self._pools.drop_live_connections(opening["http_ports"])
            self._note_fixtures_connections()

    def _is_replaying(self) -> bool:
        return bool((opening := self._capture.opening) and opening["replays"])

    def _note_fixtures_connections(self) -> None:
        if self._open:
            self._open.add_new()

    def _filter(self, *, is_inner: bool) -> None:
        """Inside a run of the `retape` command, that run has the one listener, and sees what this one cannot."""
        if self.line.handover is None:
            self.line.ask("filtered", problem="only Linux can stop a process's system calls", tell=False)
            return
        from retape.pytest_plugin.filtering import ConnectionFilter

        try:
            recipe, capture = self.line.greeting["filter"], self._capture
            installed = ConnectionFilter(
                recipe, self.line.handover, lambda: capture.opening is not None, alone=self._alone
            )
        except OSError as error:
            is_busy = error.errno == errno.EBUSY
            reason = "this process has one already" if is_busy else error.strerror
            problem = f"the kernel refused a seccomp listener ({reason})"
            self.line.ask("filtered", problem=problem, tell=not (is_busy and is_inner))
        else:
            capture.is_filtered = installed.covers_this_thread
            self.line.ask("filtered", problem=None, tell=False)


@contextlib.contextmanager
def _environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """None unsets. What a fixture has changed since is its own, and stays."""
    before = {name: os.environ.get(name) for name in values}
    _assign(values)
    try:
        yield
    finally:
        _assign({name: value for name, value in before.items() if os.environ.get(name) == values[name]})


def _assign(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
