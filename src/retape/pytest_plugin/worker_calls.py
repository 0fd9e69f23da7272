"""In the worker: requests and responses as JSON, for tests that look at them."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import Any

from retape.proxy.exchange import Exchange
from retape.session.handlers import Handler, Unanswered
from retape.settings.loading import load_settings
from retape.store.events import Request, Response, Role
from retape.store.reader import open_for_replay

_WEB = ("http", "https")


class RequestLog:
    """A handler that keeps each HTTP request, and passes it on."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self.requests: list[dict[str, Any]] = []

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        if exchange.origin.scheme in _WEB:
            is_conversation = exchange.is_grpc or exchange.is_websocket
            self.requests.append(_request(exchange.request() if is_conversation else await exchange.read_request()))
        return await self._handler.handle(exchange)


def recorded_calls(location: str) -> list[dict[str, Any]]:
    if not Path(location).exists():
        return []
    cassette = open_for_replay(location, load_settings(folder=Path(location).parent).access)
    return [
        {"seq": entry.seq, "request": _request(entry.request()), "response": _response(entry.response())}
        for entry in cassette.entries
        if entry.role is not Role.KEPT and entry.origin.scheme in _WEB
    ]


def _request(request: Request) -> dict[str, Any]:
    body = base64.b64encode(request.body.read()).decode()
    return {
        "method": request.method,
        "url": f"{request.origin}{request.target}",
        "headers": request.headers,
        "body": body,
    }


def _response(response: Response | None) -> dict[str, Any] | None:
    if response is None:
        return None
    body = base64.b64encode(response.body.read()).decode()
    return {"status": response.status, "reason": response.reason, "headers": response.headers, "body": body}
