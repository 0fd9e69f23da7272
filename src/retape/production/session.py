"""The one session that a recorded server has for life. It sends every call to its host, whatever recording does."""

from __future__ import annotations

from retape.errors import RetapeError
from retape.matching.report import Report
from retape.production.attribution import Attribution
from retape.production.monitor import Monitor
from retape.proxy.dialling import Dialler
from retape.proxy.exchange import Exchange
from retape.proxy.upstream import Upstream
from retape.session.handlers import Handler, SkipBackground, Unanswered
from retape.session.live import Live, LivePassthrough
from retape.session.session import Session
from retape.session.spec import Outcome, SessionSpec


class ServerSession(Session):
    def __init__(self, spec: SessionSpec, dialler: Dialler, attribution: Attribution, monitor: Monitor) -> None:
        super().__init__(spec, redactor := spec.settings.redactor(spec.environ), Report(""))
        self.keyer, self._monitor, self._upstream = spec.settings.keyer(redactor), monitor, Upstream(dialler)
        self._attribution = attribution
        live = Live(self._upstream, self)
        # Telemetry goes on to its host, whatever `forward_background` says: production depends on it.
        self.handler = SkipBackground(self.keyer, self.report, _Captured(live, attribution), forward=live)
        self.passthrough = LivePassthrough(dialler, self._upstream, self.keyer, self, attribution.unrecorded)
        # In a busy server some boundary is always running, and a pool's new connection is seldom its own.
        self.passthrough.spares_boundaries = False

    async def handle(self, exchange: Exchange) -> None:
        if not self._attribution.take_claim(exchange):
            await super().handle(exchange)

    def warn(self, message: str) -> None:
        self._monitor.warn("warning", self.redactor.text(message))

    def fail(self, error: Exception) -> None:
        """One exchange could not be served. Unlike a run, a server goes on."""
        if isinstance(error, RetapeError):
            self._monitor.warn("unreadable_request", self.redactor.text(str(error)))
        else:
            self._monitor.warn("internal_error", f"internal error: {type(error).__name__}. This is a bug in Retape.")

    async def _conclude(self, outcome: Outcome) -> None:
        self._upstream.close()


class _Captured:
    def __init__(self, live: Handler, attribution: Attribution) -> None:
        self._live, self._attribution = live, attribution

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        if exchange.direct:
            return Unanswered(lambda: "Retape: this is the proxy's own port. Use it as a proxy, not as a server.")
        with self._attribution.call(exchange):
            return await self._live.handle(exchange)
