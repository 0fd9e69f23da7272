"""One probe, run as an agent would be, and answered over loopback by Retape itself."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from retape.doctor.runtimes import VARIABLES
from retape.proxy.authority import Authority
from retape.proxy.exchange import Exchange
from retape.runner.wrapper import supervise
from retape.sandbox.child import launch
from retape.sandbox.spec import NetworkSpec, SandboxSpec, Stdio
from retape.session.replay import ReplaySession
from retape.session.replay_plan import ReplayPlan
from retape.session.spec import SessionSpec, keep_quiet
from retape.settings.schema import Isolate, Settings
from retape.store.cassette import Cassette
from retape.store.metadata import Header, Seal

# No resolver knows this name, so only a client that came through Retape can have had an answer.
_URL = "https://doctor.retape.invalid/"
_TIME_LIMIT = 120


class Trip(NamedTuple):
    problem: str | None
    said: str
    """The probe's stderr."""


class _Answerer:
    """The handler of a probe's run."""

    def __init__(self) -> None:
        self.token = os.urandom(8).hex()
        self.asked = False

    async def handle(self, exchange: Exchange) -> None:
        self.asked = True
        # A list of branches, so that git can read it too.
        body = f"{'1' * 40}\trefs/heads/{self.token}\n"
        exchange.answer(200, [("content-type", "text/plain")], body.encode())


def round_trip(probe: Sequence[str], authority: Authority, isolate: Isolate) -> Trip:
    """Raises RetapeError if `isolate` is `on` and cannot be had."""
    session = ReplaySession(
        ReplayPlan(Cassette("doctor", Header(), [], Seal(), [], ""), SessionSpec(Settings(), tell=keep_quiet))
    )
    session.handler = answerer = _Answerer()
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        network, stdio = NetworkSpec(isolate, replaying=frozenset()), Stdio(subprocess.DEVNULL, stdout, stderr)
        child = launch(
            SandboxSpec([*probe, _URL], {**os.environ, **VARIABLES}, network, None, stdio, _TIME_LIMIT), authority
        )
        exited = supervise(child, session)
        if exited.interrupted:
            raise KeyboardInterrupt
        stdout.seek(0)
        stderr.seek(0)
        printed, said = stdout.read(), stderr.read().decode(errors="replace")
    if exited.code == 0 and answerer.token.encode() in printed:
        return Trip(None, said)
    stage = "it did not read the answer" if answerer.asked else "its request did not reach Retape"
    problems = [warning for warning in session.report.warnings if warning != child.weaker]
    return Trip(problems[0] if problems else f"{stage} (exit code {exited.code}).", said)
