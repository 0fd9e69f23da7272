"""The open runs: their beginning, their credentials, and their end."""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus

from retape.errors import RetapeError
from retape.matching.report import Report
from retape.proxy.listener import Listener
from retape.service.log import Log
from retape.service.metrics import Metrics
from retape.service.modes import Mode, RunRequest
from retape.service.refusal import Refusal
from retape.session.session import Session
from retape.session.spec import Outcome, SessionSpec


@dataclass(slots=True, eq=False)
class OpenRun:
    session: Session
    request: RunRequest
    password: str = field(default_factory=lambda: secrets.token_hex(16))
    port: int | None = None
    listener: Listener | None = None
    outcome: Report | RetapeError | None = None

    @property
    def id(self) -> str:
        return self.session.report.run_id

    @property
    def cassette(self) -> str:
        return self.request.cassette


class Runs:
    def __init__(
        self,
        mode: Mode,
        log: Log,
        limit: int,
        own_ports: set[int],
        bind: Callable[[int], socket.socket],
        listen: Callable[[OpenRun, socket.socket], Awaitable[Listener]],
    ) -> None:
        self.mode, self.metrics = mode, Metrics()
        self._log, self._limit, self._own_ports, self._bind, self._listen = log, limit, own_ports, bind, listen
        self._open: dict[str, OpenRun] = {}
        self._beginning = 0

    def __iter__(self) -> Iterator[OpenRun]:
        return iter(list(self._open.values()))

    def named(self, run_id: str) -> OpenRun:
        if run_id not in self._open:
            raise Refusal(HTTPStatus.NOT_FOUND, "no_run", "no open run has that id. It may have finished or expired.")
        return self._open[run_id]

    def selected(self, user: str, password: str) -> OpenRun | None:
        run = self._open.get(user)
        return run if run and hmac.compare_digest(password.encode(), run.password.encode()) else None

    async def begin(self, request: RunRequest) -> OpenRun:
        if len(self._open) + self._beginning >= self._limit:
            raise Refusal(
                HTTPStatus.TOO_MANY_REQUESTS,
                "too_many_runs",
                f"the limit of {self._limit:,} open runs is reached. Finish some, or raise --max-runs.",
            )
        self._beginning += 1
        with contextlib.ExitStack() as undo:
            try:
                sock = None if request.port is None else undo.enter_context(self._port(request.port))
                run = OpenRun(await self.mode.begin(request, self._spec(request)), request)
            finally:
                self._beginning -= 1
            undo.pop_all()
        self._open[run.id] = run
        if sock is not None:
            run.port = sock.getsockname()[1]
            self._own_ports.add(run.port)
            run.listener = await self._listen(run, sock)
        self._log("run_began", runId=run.id, cassette=run.cassette, port=run.port)
        return run

    async def finish(self, run: OpenRun, outcome: Outcome, *, expired: bool = False) -> Report:
        del self._open[run.id]
        try:
            if run.listener is not None:
                await run.listener.close()
            run.outcome = report = await run.session.finish(outcome)
        except RetapeError as error:
            run.outcome = error
            self.metrics.add(run.session.report, "failed")
            self._log("run_failed", "error", runId=run.id, cassette=run.cassette, message=str(error))
            raise
        finally:
            run.listener = None
            self._own_ports.discard(run.port or 0)
            self.mode.release(run.request)
        self._account(run, report, expired)
        return report

    async def abandon(self, runs: list[OpenRun], *, expired: bool = False) -> None:
        """A recording is kept, but replaces no cassette."""

        async def one(run: OpenRun) -> None:
            with contextlib.suppress(RetapeError):  # `finish` has logged it
                if run.id in self._open:
                    await self.finish(run, Outcome(replaces=False), expired=expired)

        await asyncio.gather(*map(one, runs))

    def _port(self, port: int) -> socket.socket:
        try:
            return self._bind(port)
        except RetapeError as error:
            raise Refusal(HTTPStatus.CONFLICT, "port_in_use", str(error)) from None

    def _spec(self, request: RunRequest) -> SessionSpec:
        run_id = os.urandom(16).hex()  # Many runs may replay one cassette, so its own id will not do.

        def tell(message: str) -> None:
            self._log("run_warning", "warning", runId=run_id, message=message)

        environ = {**os.environ, **request.variables}
        return SessionSpec(
            self.mode.settings, environ, tell=tell, run_id=run_id, shares_files=False, places=request.places
        )

    def _account(self, run: OpenRun, report: Report, expired: bool) -> None:
        verdict = "recorded" if self.mode.name == "record" else "diverged" if report.divergences else "matched"
        self.metrics.add(report, "expired" if expired else verdict)
        # The values that differ may be a customer's words, so they stay in the report.
        first = [
            {"seq": each.seq, "reason": each.reason, "paths": [found.path for found in each.differences]}
            for each in report.divergences[:1]
        ]
        self._log(
            "run_expired" if expired else "run_finished",
            "warning" if expired or first else "info",
            runId=report.run_id,
            cassette=run.cassette,
            location=run.session.location,
            outcome=verdict,
            events=report.events,
            matched=report.matched,
            blocked=report.blocked,
            liveCalls=report.live_calls,
            firstDivergence=first[0] if first else None,
        )
