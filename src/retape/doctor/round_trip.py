"""One probe, run as an agent would be, and answered over loopback by Retape itself."""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from retape.doctor.runtimes import VARIABLES
from retape.proxy.authority import Authority
from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.route import Address
from retape.sandbox.child import Child, launch
from retape.settings.schema import Isolate
from retape.store.events import Origin

# No resolver knows this name, so only a client that came through Retape can have had an answer.
_URL = "https://doctor.retape.invalid/"
_TIME_LIMIT = 120


class Trip(NamedTuple):
    problem: str | None
    said: str
    """The probe's stderr."""


class _Answerer:
    """The addon of a probe's run."""

    def __init__(self) -> None:
        self.token = os.urandom(8).hex()
        self.asked = False
        self.problems: list[str] = []

    async def exchange(self, exchange: Exchange) -> None:
        self.asked = True
        # A list of branches, so that git can read it too.
        body = f"{'1' * 40}\trefs/heads/{self.token}\n"
        exchange.answer(200, [("content-type", "text/plain")], body.encode())

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        return False

    async def silent(self, link: Connection, address: Address, *, tls: bool) -> bool:
        return False

    async def not_http(self, link: Connection, address: Address, *, tls: bool) -> None:
        link.close()

    def foreign(self, protocol: str, host: str, port: int) -> bool:
        return False

    def warn(self, message: str) -> None:
        self.problems.append(message)

    def fail(self, error: Exception) -> None:
        self.problems.append(f"Retape failed: {error!r}")


def round_trip(probe: Sequence[str], authority: Authority, isolate: Isolate) -> Trip:
    """Raises RetapeError if `isolate` is `on` and cannot be had."""
    answerer = _Answerer()
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        child = launch(
            [*probe, _URL],
            {**os.environ, **VARIABLES},
            authority,
            isolate=isolate,
            replaying=frozenset(),
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
        code = asyncio.run(_run(child, answerer))
        if child.interrupted:
            raise KeyboardInterrupt
        stdout.seek(0)
        stderr.seek(0)
        printed, said = stdout.read(), stderr.read().decode(errors="replace")
    if code == 0 and answerer.token.encode() in printed:
        return Trip(None, said)
    stage = "it did not read the answer" if answerer.asked else "its request did not reach Retape"
    return Trip(answerer.problems[0] if answerer.problems else f"{stage} (exit code {code}).", said)


async def _run(child: Child, answerer: _Answerer) -> int:
    asyncio.get_running_loop().call_later(_TIME_LIMIT, child.kill)
    return await child.run(answerer)
