"""Which run a request belongs to. One that belongs to none is refused, never forwarded."""

from __future__ import annotations

from collections.abc import Collection
from http import HTTPStatus

from retape.errors import LimitError, RetapeError
from retape.proxy.exchange import Exchange
from retape.proxy.session import ProxySession
from retape.sandbox.addresses import is_local
from retape.service.bodies import send_json, send_refusal
from retape.service.control import Control, describe
from retape.service.guards import Guards, credentials
from retape.service.log import Log
from retape.service.refusal import Refusal
from retape.service.runs import OpenRun, Runs
from retape.session import boundary_calls

_OWN_RUN = "/run"


class Routing:
    def __init__(self, runs: Runs, control: Control, guards: Guards, log: Log, own_ports: Collection[int]) -> None:
        self._runs, self._control, self._guards, self._log, self._own_ports = runs, control, guards, log, own_ports
        self.single: OpenRun | None = None
        """The run of a service that has only one."""

    async def route(
        self, exchange: Exchange, tunnel: ProxySession | None, owner: OpenRun | None = None
    ) -> ProxySession | None:
        """`owner` is the run whose own port the request came to."""
        if tunnel is not None:
            return tunnel  # The credentials were on its CONNECT.
        try:
            if not exchange.direct:
                run = owner or self._selected(exchange)
                if exchange.origin.port in self._own_ports and is_local(exchange.origin.host):
                    raise _proxied()
                return run.session
            self._guards.check_not_a_page(exchange)
            if exchange.target.startswith(boundary_calls.PREFIX):
                return (owner or self._selected(exchange)).session
            if exchange.target == _OWN_RUN and exchange.method == "GET":
                send_json(exchange, describe(owner or self._selected(exchange), exchange))
            elif owner is None or exchange.target == "/ca.pem":
                await self._control.answer(exchange)
            else:
                raise Refusal(HTTPStatus.FORBIDDEN, "forbidden", "this is a run's own port. It has no control API.")
        except Refusal as refusal:
            self._runs.metrics.refused += refusal.status in (401, 403, 407)
            self._log("refused", "warning", status=refusal.status, code=refusal.code, proxied=not exchange.direct)
            send_refusal(exchange, refusal)
        return None

    def complain(self, error: Exception) -> None:
        """A request could not be read, so it could not be routed."""
        if self.single is not None and isinstance(error, LimitError):
            self.single.session.fail(error)
        if isinstance(error, RetapeError):
            self._log("unreadable_request", "warning")
        else:
            self._log("internal_error", "error", type=type(error).__name__)

    def _selected(self, exchange: Exchange) -> OpenRun:
        user, password = credentials(exchange)
        if run := self._runs.selected(user, password):
            return run
        advice = "Use the proxy URL that POST /runs gave, with its user and password, before the run ends."
        if self.single is not None and self.single.outcome is None:
            if self._runs.mode.name == "replay" or self._guards.token is None or self._guards.is_token(password):
                return self.single
            advice = "Give the service's token as the proxy's password: http://retape:TOKEN@HOST:PORT"
        status = HTTPStatus.UNAUTHORIZED if exchange.direct else HTTPStatus.PROXY_AUTHENTICATION_REQUIRED
        raise Refusal(status, "no_run", f"this request belongs to no open run. {advice}")


def _proxied() -> Refusal:
    return Refusal(
        HTTPStatus.FORBIDDEN, "forbidden", "the control API takes no proxied requests. Call it without HTTP_PROXY."
    )
