"""The control API. openapi.json describes it."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

from retape.errors import RetapeError
from retape.matching.report import Report
from retape.proxy.exchange import Exchange
from retape.service import metrics
from retape.service.bodies import read_outcome, read_run_request, send_json
from retape.service.guards import Guards
from retape.service.log import Log
from retape.service.ports import spell
from retape.service.refusal import Refusal
from retape.service.runs import OpenRun, Runs
from retape.version import VERSION

OPENAPI = Path(__file__).with_name("openapi.json")

_RUN_ID = re.compile(r"(?<=^/runs/)[^/]+")
_PUBLIC = ("/healthz", "/ca.pem", "/openapi.json")


class Control:
    def __init__(self, runs: Runs, guards: Guards, log: Log, certificate: bytes, *, single: bool) -> None:
        self._runs, self._guards, self._log, self._certificate, self._single = runs, guards, log, certificate, single
        self._routes: dict[str, dict[str, Callable[[Exchange, str], Awaitable[None]]]] = {
            "/healthz": {"GET": self._health},
            "/ca.pem": {"GET": self._authority},
            "/openapi.json": {"GET": self._description},
            "/metrics": {"GET": self._metrics},
            "/runs": {"GET": self._list, "POST": self._begin},
            "/runs/{runId}/finish": {"POST": self._finish},
        }
        self.pending: set[asyncio.Future[Any]] = set()
        """Beginnings and ends that are under way."""

    async def answer(self, exchange: Exchange) -> None:
        """Raises Refusal."""
        path = exchange.target.partition("?")[0]
        if path not in _PUBLIC:
            self._guards.check_control(exchange)
        methods = self._routes.get(_RUN_ID.sub("{runId}", path))
        if methods is None:
            raise Refusal(HTTPStatus.NOT_FOUND, "no_route", "there is no such route. GET /openapi.json lists them.")
        handler = methods.get("GET" if exchange.method == "HEAD" else exchange.method)
        if handler is None:
            raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "no_route", f"this route takes {' or '.join(methods)}.")
        await handler(exchange, found[0] if (found := _RUN_ID.search(path)) else "")

    async def _health(self, exchange: Exchange, _: str) -> None:
        send_json(exchange, {"status": "ok", "mode": self._runs.mode.name, "version": VERSION})

    async def _authority(self, exchange: Exchange, _: str) -> None:
        exchange.answer(200, [("content-type", "application/x-pem-file")], self._certificate)

    async def _description(self, exchange: Exchange, _: str) -> None:
        exchange.answer(200, [("content-type", "application/json")], OPENAPI.read_bytes())

    async def _metrics(self, exchange: Exchange, _: str) -> None:
        text = self._runs.metrics.text((run.session.report for run in self._runs), self._log.dropped)
        exchange.answer(200, [("content-type", metrics.CONTENT_TYPE)], text.encode())

    async def _list(self, exchange: Exchange, _: str) -> None:
        send_json(exchange, {"runs": [describe(run, exchange) for run in self._runs]})

    async def _begin(self, exchange: Exchange, _: str) -> None:
        mode = self._runs.mode.name
        request = await read_run_request(exchange, mode)
        if self._single:
            raise Refusal(
                HTTPStatus.CONFLICT, "single_run", "with --cassette the service has one run. Start it without."
            )
        if request.port is not None and mode == "record" and self._guards.exposed:
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                "forbidden",
                "a run's own port asks for no credentials, so a recording has one only on loopback.",
            )
        run = await self._whole(self._runs.begin(request), HTTPStatus.UNPROCESSABLE_ENTITY, "bad_cassette")
        send_json(exchange, describe(run, exchange), HTTPStatus.CREATED)

    async def _finish(self, exchange: Exchange, run_id: str) -> None:
        outcome = await read_outcome(exchange)

        async def finish() -> Report:
            return await self._runs.finish(self._runs.named(run_id), outcome)

        report = await self._whole(finish(), HTTPStatus.INTERNAL_SERVER_ERROR, "run_failed")
        send_json(exchange, report.to_json())

    async def _whole[T](self, work: Awaitable[T], status: HTTPStatus, code: str) -> T:
        """A client that hangs up must not leave a run half begun or half sealed."""
        self.pending.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self.pending.discard)
        try:
            return await asyncio.shield(task)
        except Refusal:
            raise
        except RetapeError as error:
            raise Refusal(status, code, str(error)) from None


def describe(run: OpenRun, exchange: Exchange) -> dict[str, Any]:
    """The URLs name the service as this client does, which holds behind a published port too."""
    origin = exchange.origin
    return {
        "runId": run.id,
        "cassette": run.cassette,
        "proxy": f"http://{run.id}:{run.password}@{spell(origin.host, origin.port)}",
        "portProxy": run.port and f"http://{spell(origin.host, run.port)}",
        "placeholders": run.session.placeholders,
    }
