"""Under `retape migrate`: keeps the suite offline, and writes down what it does, in files that the command reads.

The stage is `observe`, in which vcrpy answers as it always has; `compare`, in which Retape answers even a changed
request; or `verify`. After the first, only the tests that open a cassette are run.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import errno
import importlib
import ipaddress
import json
import os
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from retape.pytest_plugin.vcr_filters import filtered_names, own_filters

_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")


class Observer:
    def __init__(self, folder: Path) -> None:
        plan = json.loads((folder / "plan.json").read_bytes())
        self.stage: str = plan["stage"]
        self._folder, self._chosen = folder, plan["tests"]
        self._test = ""
        self._open: dict[object, dict[str, Any]] = {}
        self._outcomes: dict[str, str] = {}
        self._errors: dict[str, str] = {}
        self._users: set[str] = set()
        sys.addaudithook(_stay_offline)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._chosen is not None:
            chosen = set(self._chosen)
            items[:] = [item for item in items if item.nodeid in chosen]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._test = nodeid
        for log in self._open.values():
            log["tests"].append(nodeid)
            self._users.add(nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._outcomes.get(report.nodeid, "passed") == "passed" or report.failed:
            self._outcomes[report.nodeid] = "passed" if hasattr(report, "wasxfail") else report.outcome
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            self._errors.setdefault(report.nodeid, (crash.message if crash else report.longreprtext).partition("\n")[0])

    def pytest_unconfigure(self) -> None:
        self._write("outcomes", {"outcomes": self._outcomes, "errors": self._errors, "users": sorted(self._users)})

    def note_use(self, context: object, names: tuple[str, Path, Path] | None) -> None:
        """`names` are vcrpy's file, the shared cassette and the test's own. None if the cassette exists."""
        self._users.add(self._test)
        log = self._open[context] = {"tests": [self._test] if self._test else []}
        if names:
            log |= dict(zip(("source", "shared", "own"), map(str, names), strict=True))

    def comparison_for(self, own: Path) -> dict[str, str]:
        return {"file": str(self._folder / f"{os.urandom(8).hex()}.compared"), "test": self._test, "own": str(own)}

    def enter(self, context: Any, vcr_enter: Callable[[Any], Any]) -> Any:
        """Open the cassette with vcrpy, which may neither dial nor save."""
        none, options = getattr(importlib.import_module("vcr"), "mode", None), context._args_getter
        context._args_getter = lambda: options() | {"record_mode": none.NONE if none else "none"}
        try:
            cassette = vcr_enter(context)
        finally:
            context._args_getter = options
        log = self._open[context]
        log |= {"played": [], "filtered": [], "missed": [], "ignored": [], "callers": []}
        log |= {"filtered_names": filtered_names(cassette), "own_filters": own_filters(cassette)}
        log["interactions"] = [{"request": _request(sent), "response": got} for sent, got in cassette.data]
        log["interactions"] = json.loads(json.dumps(log["interactions"], default=_plain))
        play, can_play = cassette.play_response, cassette.can_play_response_for

        def play_response(request: Any) -> Any:
            before, as_sent = cassette.play_counts.copy(), _request(request)
            response = play(request)
            log["played"] += cassette.play_counts - before
            log["filtered"].append([as_sent, _request(cassette.filter_request(request))])
            log["callers"].append(_caller())
            return response

        def can_play_response_for(request: Any) -> Any:
            if not (can := can_play(request)):
                log["missed" if cassette.filter_request(request) else "ignored"].append(request.uri)
            return can

        vars(cassette).update(play_response=play_response, can_play_response_for=can_play_response_for)
        cassette._save = lambda *_, **__: None
        return cassette

    def exit(self, context: object) -> None:
        if "played" in (log := self._open.pop(context, {})):
            self._write("opened", log)

    def _write(self, kind: str, content: object) -> None:
        (self._folder / f"{os.urandom(8).hex()}.{kind}").write_text(json.dumps(content, default=_plain))


def _request(request: Any) -> dict[str, Any]:
    return {"method": request.method, "uri": request.uri, "body": request.body, "headers": dict(request.headers)}


def _plain(value: Any) -> Any:
    if hasattr(value, "getvalue"):
        value = value.getvalue()
    if isinstance(value, bytes | bytearray):
        return {"$bytes": base64.b64encode(value).decode()}
    if hasattr(value, "items"):
        return dict(value.items())
    return None if hasattr(value, "read") or hasattr(value, "__next__") else str(value)


def _caller() -> str:
    with contextlib.suppress(RuntimeError):
        if task := asyncio.current_task():
            return task.get_name()
    return threading.current_thread().name


def _stay_offline(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _LOOKUPS:
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "os.remove" and sys._getframe(1).f_globals.get("__name__", "").startswith("pytest_recording"):
        raise PermissionError(errno.EPERM, "retape migrate deletes nothing")  # Its `rewrite` mode would.
    else:
        return
    if isinstance(host, str | bytes) and not _is_this_machine(os.fsdecode(host)):
        raise OSError(errno.ENETUNREACH, "retape migrate runs the suite offline")


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host in ("", "localhost", socket.gethostname()) or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
