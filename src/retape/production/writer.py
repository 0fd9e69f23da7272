"""The process that turns captured runs into cassettes.

Its stdin brings pickles from Retape: the settings, then each run with its path. It answers each with a line of JSON.
Its argument is how much to lower its priority.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import itertools
import json
import os
import pickle
import signal
import sys
from dataclasses import replace

from retape.errors import LimitError, RetapeError
from retape.production.capture import CapturedRun
from retape.production.events import write_run
from retape.production.monitor import Drop
from retape.production.spec import PerRequestSpec
from retape.sandbox.signals import SHUTDOWN
from retape.session.record import WritingSession, new_header
from retape.session.spec import Outcome, SessionSpec, keep_quiet
from retape.settings.schema import Settings
from retape.store.body import Body
from retape.store.events import Request
from retape.store.inbound import FAILURE, INCOMPLETE

_LONGEST_LABEL = 200
_ENVIRON = dict(os.environ)
"""Each cassette reads all of it several times, and `os.environ` decodes at every reading."""
_PARTIAL = f".{os.urandom(8).hex()}.part"
"""One name for all that this process writes: Python 3.12 never frees a name that pathlib has parsed."""


async def write_cassette_of(run: CapturedRun, path: str, spec: PerRequestSpec, settings: Settings) -> None:
    """The cassette appears at `path` whole, or not at all."""
    labelled = replace(settings, labels=settings.labels | _labels(run, spec, settings))
    described = SessionSpec(labelled, _ENVIRON, tell=keep_quiet)
    partial = os.path.join(os.path.dirname(path), _PARTIAL)
    try:
        session = WritingSession(described, partial, header=replace(new_header(described), time=run.time))
        try:
            write_run(run, spec.published.server_port, session.recorder)
            for call in (*run.startup, *run.calls):
                if session.credentials.is_looking:
                    session.credentials.notice(
                        Request(call.method, call.origin, call.target, call.headers, Body(call.sent))
                    )
            session.unrecorded.update(run.unrecorded)
            await session.finish(Outcome(refused=run.refused))
        except BaseException:
            session.discard()
            raise
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def _labels(run: CapturedRun, spec: PerRequestSpec, settings: Settings) -> dict[str, str]:
    inbound, redactor = run.inbound, settings.redactor(_ENVIRON)
    # A rule may find a value by its place in the body, and the path or a header may hold that value too.
    body = Body(inbound.sent) if settings.redact else Body()
    request = redactor.request(Request(inbound.method, inbound.origin, inbound.target, inbound.headers, body))
    chosen = {name.lower() for name in spec.label_headers}
    hosts = ", ".join(sorted(+run.doubts))
    labels = {name.lower(): value for name, value in request.headers if name.lower() in chosen} | {
        "trace": run.trace_id,
        "method": request.method,
        "path": request.path,
        "status": str(inbound.head.status) if inbound.head else "none",
        FAILURE: run.failure or "",
        "mark": redactor.text(run.mark or ""),
        INCOMPLETE: hosts and f"may lack calls to {hosts}",
    }
    return {name: value[:_LONGEST_LABEL] for name, value in labels.items() if value}


async def _serve() -> None:
    spec, settings = pickle.load(sys.stdin.buffer)
    for number in itertools.count():
        if number == 1:  # By now the modules are loaded, and a full collection would mostly walk those.
            gc.collect()
            gc.freeze()
        run, path = pickle.load(sys.stdin.buffer)
        outcome: dict[str, object]
        try:
            await write_cassette_of(run, path, spec, settings)
            outcome = {"size": os.path.getsize(path)}
        except (RetapeError, OSError) as error:
            outcome = {
                "dropped": Drop.TOO_LARGE if isinstance(error, LimitError) else Drop.WRITE,
                "message": str(error),
            }
        except Exception as error:  # Its text may quote a secret.
            message = f"internal error: {type(error).__name__}. This is a bug in Retape."
            outcome = {"dropped": Drop.FAULT, "message": message}
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    # A service manager may signal all of Retape's processes. This one ends when its stdin does.
    for number in SHUTDOWN:
        signal.signal(number, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(int(sys.argv[1]))
    with contextlib.suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        asyncio.run(_serve())
