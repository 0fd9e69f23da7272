"""One run, whichever front end serves it: its requests, warnings, failure and report."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
import traceback
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from retape import terminal
from retape.errors import RetapeError
from retape.matching.report import Report
from retape.proxy import descriptors
from retape.proxy.connection import Connection
from retape.proxy.exchange import Exchange
from retape.proxy.session import Passthrough
from retape.redaction.redactor import Redactor
from retape.session import boundary_calls
from retape.session.boundary_calls import BoundaryCalls
from retape.session.handlers import Handler
from retape.session.inbound import Visit
from retape.session.spec import Outcome, SessionSpec
from retape.store.events import Request

_LAST_WORDS = 0.1
"""How long the calls that are under way when a run ends get to show how they ended."""

_TURNS_TO_READ = 10


class Session(ABC):
    """A mode is a subclass, which sets `handler` and `passthrough` and says what is left to do at the end."""

    handler: Handler
    passthrough: Passthrough
    location: str
    """The cassette's path or URL. A forced recording that failed ends up beside the old one."""
    visit: Visit | None = None
    """Set if the run follows a per-request cassette, so that the agent is a server and must be sent the request."""
    diverged_before_signal: bool | None = None
    """None until Retape is told to stop."""

    def __init__(self, spec: SessionSpec, redactor: Redactor, report: Report) -> None:
        descriptors.raise_limit()
        self.spec, self.redactor, self.report = spec, redactor, report
        self.placeholders: Mapping[str, str] = {}
        """The environment variables that the agent gets in place of secrets."""
        self.error: RetapeError | None = None
        self.over = False
        self._kill: Callable[[], None] = lambda: None
        self.boundary_calls = BoundaryCalls()
        self._idle: Callable[[float], bool | None] = lambda _: None
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._exchanges: dict[asyncio.Task[Any], Exchange] = {}
        self._last_seen = time.monotonic()

    def watch(self, idle: Callable[[float], bool | None], kill: Callable[[], None], isolation: str) -> None:
        """Take note of an agent whose processes Retape can see."""
        self._idle, self._kill, self.report.isolation = idle, kill, isolation

    def stop_agent(self) -> None:
        """Kill the agent, if the front end has started it."""
        self._kill()

    def note_signal(self) -> None:
        """Retape has been told to stop. What the agent does from here on says nothing of whether it has changed."""
        if self.diverged_before_signal is None:
            self.diverged_before_signal = bool(self.report.divergences)

    def note_response(self, response: Request) -> None:  # noqa: B027 (most modes do not care)
        """A run that writes a cassette has kept a server's response. An update asks whether it is the old one."""

    def agent_is_idle(self, timers: float = 0.0) -> bool | None:
        """None if that cannot be seen. A thread with a timer of at most `timers` seconds is not idle."""
        return self._idle(timers)

    @property
    def quiet_for(self) -> float:
        """Seconds since the agent last waited for an answer."""
        waiting = any(not exchange.ended for exchange in self._exchanges.values())
        return 0.0 if waiting else time.monotonic() - self._last_seen

    @property
    def calls(self) -> int:
        """How many of the cassette's events the agent itself has made, or asked for."""
        return self.report.matched

    async def handle(self, exchange: Exchange) -> None:
        # What a run served after it had failed could not be trusted.
        if self.error is not None or self.over:
            stopped = f"Retape has stopped serving this run: {self.error}"
            await exchange.refuse(stopped if self.error else "Retape: this run is over.")
            return
        task = asyncio.current_task()
        assert task is not None
        self._exchanges[task] = exchange
        try:
            asked: Exchange | None = exchange
            if exchange.target.startswith(boundary_calls.PREFIX):
                asked = await self.boundary_calls.receive(exchange)
            if asked is not None and (unanswered := await self.handler.handle(asked)):
                await unanswered.refuse(asked)
        except asyncio.CancelledError:
            if not exchange.ended and not exchange.hung_up:
                exchange.abort(reset=True)
            raise
        finally:
            del self._exchanges[task]
            self._last_seen = time.monotonic()

    def own(self, connection: Connection) -> None:
        self._connections.add(connection)

    def warn(self, message: str) -> None:
        if (message := self.redactor.text(message)) not in self.report.warnings:
            self.report.warnings.append(message)
            self.spec.tell(message)

    def fail(self, error: Exception) -> None:
        if self.error is not None:
            return
        error = descriptors.exhausted() if descriptors.is_exhaustion(error) else error
        advice = "This is a bug in Retape; RETAPE_DEBUG=1 shows where it is."
        self.error = RetapeError(f"internal error: {type(error).__name__}. {advice}")
        # The details must be redacted, and that can fail for the same reason. The error is set by then.
        with contextlib.suppress(Exception):
            if isinstance(error, RetapeError):
                self.error = error
            else:
                detail = self.redactor.text(str(error))[:300]
                self.error = RetapeError(f"internal error: {type(error).__name__}: {detail}. {advice}")
            if os.environ.get("RETAPE_DEBUG"):
                terminal.say(self.redactor.text("".join(traceback.format_exception(error))))

    def check(self) -> None:
        if self.error is not None:
            raise self.error

    def discard(self) -> None:  # noqa: B027 (most modes have nothing to undo)
        """In place of `finish`, for an agent that could not be started."""

    async def catch_up(self) -> None:
        """Read what has been sent. An agent may make a request and ask for its verdict at once."""
        for _ in range(_TURNS_TO_READ):
            await asyncio.sleep(0)

    async def finish(self, outcome: Outcome) -> Report:
        """End the run and close its connections. Raises if Retape itself failed, since then there is no verdict."""
        await self.catch_up()
        if self._exchanges:
            await asyncio.wait(self._exchanges, timeout=_LAST_WORDS)
        self.over = True
        for connection in list(self._connections):
            connection.transport.abort()
        await asyncio.sleep(0)  # in which their sockets close
        while self._exchanges:
            for task in self._exchanges:
                task.cancel()
            await asyncio.wait(self._exchanges)
        await self._conclude(outcome)
        return self.report

    @abstractmethod
    async def _conclude(self, outcome: Outcome) -> None: ...
