"""In pytest's process: the runs of marked tests, and of the fixtures that they share."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from retape.boundaries.address import VARIABLE, run_variables
from retape.pytest_plugin.capture import Capture
from retape.pytest_plugin.connections import Pools
from retape.pytest_plugin.steering import ConnectionRouter
from retape.pytest_plugin.worker_client import WorkerClient


class TestRun:
    """One run. While it lasts, the process's traffic is its own."""

    def __init__(
        self, line: WorkerClient, opening: dict[str, Any], steering: ConnectionRouter, undo: contextlib.ExitStack
    ) -> None:
        self.opening = opening
        self._line, self._steering, self._undo = line, steering, undo
        self._told: set[tuple[str, str, int]] = set()

    def check(self, *, passed: bool) -> dict[str, Any]:
        return self._line.ask("check", blocked=self._newly_blocked(), passed=passed)

    def finish(self, *, passed: bool) -> dict[str, Any]:
        with self._undo:
            blocked, refused = self._newly_blocked(), self._steering.refused
            return self._line.ask("finish", blocked=blocked, refused=refused, passed=passed)

    def _newly_blocked(self) -> list[tuple[str, str, int]]:
        new = [each for each in self._steering.blocked() if each not in self._told]
        self._told.update(new)
        return new


class PluginRuntime:
    def __init__(self, mode: str) -> None:
        self.line = WorkerClient(mode)
        self._capture, self._pools = Capture(self.line), Pools()
        self._outside: Mapping[str, str] | None = None
        """The environment as it was before the outermost run began."""

    def begin(self, cassette: Path, flags: Mapping[str, object], *, fixture: bool) -> TestRun:
        environ = dict(os.environ) if self._outside is None else self._outside
        opening = self.line.ask("begin", cassette=str(cassette), flags=flags, environ=environ, fixture=fixture)
        steering = ConnectionRouter(opening, environ, self.line.port)
        self._pools.drop_live_connections(steering.ports, self.line.port)
        undo = contextlib.ExitStack()
        if self._outside is None:
            self._outside = environ
            undo.callback(setattr, self, "_outside", None)
            undo.enter_context(self._capture.installed())
        undo.enter_context(_environment({**opening["placeholders"], **run_variables(self.line.url, environ)}))
        undo.enter_context(self._capture.led_by(steering))
        return TestRun(self.line, opening, steering, undo)

    def hang_up(self) -> None:
        """A connection to the proxy stays with the run that it was opened in, so a pool must not keep it."""
        self._pools.drop_live_connections([self.line.port], self.line.port)

    @contextlib.contextmanager
    def paused(self, placeholders: Mapping[str, str]) -> Iterator[None]:
        """For a fixture that unmarked tests share. It has the network, and any real key, as it would for them."""
        outside, steering = self._outside or os.environ, self._capture.steering
        real = {name: outside.get(name, placeholders.get(name)) for name in (*placeholders, VARIABLE, "PATH")}
        try:
            with _environment(real), self._capture.led_by(None):
                yield
        finally:
            if steering is not None:
                self._pools.drop_live_connections(steering.ports, self.line.port)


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
