"""Each case runs in a process of its own, forked from one that has loaded everything.

So a case costs no start-up, can give up the network, and cannot take another case down with it.
"""

from __future__ import annotations

import gc
import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Generator, Iterable
from multiprocessing.connection import Connection, wait
from pkgutil import iter_modules
from typing import Any, NamedTuple

from retape.proxy.authority import Authority
from retape.regression.cases.observed_calls import calls_of
from retape.regression.testing.job import Job, Result, error_result, run_job
from retape.sandbox.environment import client_variables
from retape.settings.schema import Settings
from retape.store.events import Request, Response

_GRACE = 60.0
"""A case's process stops its own command when that is late. This is for a process that is itself stuck."""
_MOST_WAITED_FOR = 61
"""Windows waits for only so many pipes at once."""

_LOADED_ON_DEMAND = (
    "encodings.idna",
    "ssl",
    "jsonschema",
    "retape.session.conversation",
    "retape.proxy.protocols.http2",
    "retape.sandbox.serving",
    "retape.sandbox.datagrams",
    *(["retape.sandbox.linux.steering"] if sys.platform == "linux" else []),
)
# On other systems a fork without exec is not safe.
_PROCESSES: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


class _Running(NamedTuple):
    job: Job
    process: multiprocessing.Process
    deadline: float


def warm_up() -> None:
    """Do once what every case would do for itself: imports, compiled patterns, the CA and its trust stores."""
    packages = [importlib.import_module(name) for name in ("retape.dialects", "retape.redaction")]
    modules = [each.name for package in packages for each in iter_modules(package.__path__, f"{package.__name__}.")]
    for name in (*_LOADED_ON_DEMAND, *modules):
        importlib.import_module(name)
    client_variables("http://127.0.0.1:1", Authority.load(public_roots=False), os.environ)
    redactor = Settings().redactor(os.environ)
    keyer = Settings().keyer(redactor)
    for path in ("/v1/chat/completions", "/search?day=2026-01-01"):
        body = b'{"model": "m", "messages": [{"role": "user", "content": "2026-01-01T00:00:00Z"}]}'
        request = redactor.request(Request.at("POST", f"https://warm.invalid{path}", [], body))
        calls_of([(keyer.event(1, request, Response(200), 0, 0), True)])
    gc.freeze()


def run_jobs(
    jobs: Iterable[Job], parallel: int, lifeline: int | None = None, run: Callable[[Job], Result] | None = None
) -> Generator[Result]:
    """One result for each job, as they finish. The calling process must have no other thread.

    If the file descriptor `lifeline` becomes readable, whoever wanted the results is gone: EOFError.
    """
    waiting = iter(jobs)
    if sys.platform == "win32":
        parallel = min(parallel, _MOST_WAITED_FOR)
    running: dict[Connection, _Running] = {}
    try:
        while True:
            while len(running) < parallel and (job := next(waiting, None)):
                receiver, sender = _PROCESSES.Pipe(duplex=False)
                with sender:
                    process = _PROCESSES.Process(target=_serve, args=(job, sender, run or run_job))
                    process.start()
                running[receiver] = _Running(job, process, time.monotonic() + job.timeout + _GRACE)
            if not running:
                return
            soonest = min(each.deadline for each in running.values())
            watched: list[Any] = [*running] if lifeline is None else [*running, lifeline]
            ready = wait(watched, min(max(soonest - time.monotonic(), 0), 3600))
            if lifeline in ready:
                raise EOFError
            for receiver, each in list(running.items()):
                if receiver in ready or each.deadline <= time.monotonic():
                    yield _collect(receiver, running.pop(receiver))
    finally:
        for each in running.values():
            each.process.kill()
            each.process.join()


def _serve(job: Job, sender: Connection, run: Callable[[Job], Result]) -> None:
    try:
        result = run(job)
    except KeyboardInterrupt:
        result = error_result(job.case, "it was interrupted.")
    except Exception as error:
        if os.environ.get("RETAPE_DEBUG"):
            raise
        problem = f"internal error: {type(error).__name__}. This is a bug in Retape; RETAPE_DEBUG=1 shows where it is."
        result = error_result(job.case, problem)
    sender.send(result)


def _collect(receiver: Connection, running: _Running) -> Result:
    """The process is reaped when the next one starts, since tearing down its namespace takes a while."""
    with receiver:
        try:
            if receiver.poll():
                result: Result = receiver.recv()
                return result
            problem = "the process that ran it was stuck, and has been killed. Run it alone with `retape replay`."
        except (EOFError, OSError):
            problem = "the process that ran it died. If memory is short, lower --jobs."
    running.process.kill()
    return error_result(running.job.case, problem)
