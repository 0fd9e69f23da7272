"""Token exchanges that go live only if a live call needs their token.

The agent gets the recorded answer, which holds a placeholder. When a request with that placeholder is about to go live,
the agent's exchange is sent after all, and the new token takes the placeholder's place on the wire.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from retape.jsontext.values import obj, parse, string
from retape.proxy.exchange import Exchange
from retape.redaction.redactor import Redactor
from retape.regression.updates.resending import Resent
from retape.regression.updates.tokens import model_tokens, placeholders_in, placeholders_of
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Kind, Request, Response

_BEARER = re.compile(r"(?i)bearer +\S+")


def can_defer(cassette: Cassette) -> bool:
    """Whether each token comes from one exchange, in a JSON field, and goes to the model as a bearer token.

    A key with which the agent signs its requests must be the real one from the start.
    """
    tokens = model_tokens(cassette)
    issued = {each for token in tokens for each in token.placeholders}
    if not tokens or any(issued & placeholders_in(token.entry.request(), body=True) for token in tokens):
        return False
    in_fields = {each for token in tokens for each in _fields(token.entry)}
    for request in (entry.request() for entry in cassette.entries if entry.kind is Kind.MODEL):
        bearers = placeholders_of(" ".join(value for _, value in request.headers if _BEARER.fullmatch(value)))
        if not issued & placeholders_in(request, body=False) <= bearers & in_fields:
            return False
    return True


@dataclass(slots=True)
class _Deferred:
    asked: Exchange
    sending: asyncio.Task[Response] | None = None


class DeferredTokens:
    def __init__(self, dial: Callable[[Exchange], Awaitable[None]], redactor: Redactor) -> None:
        self._dial, self._redactor = dial, redactor
        self._owed: dict[bytes, tuple[_Deferred, str]] = {}
        """For each placeholder that the agent was given, its exchange and its field in the answer."""

    def add(self, exchange: Exchange, entry: Entry) -> None:
        """`entry` has answered `exchange`."""
        deferred = _Deferred(exchange)
        self._owed |= {placeholder: (deferred, name) for placeholder, name in _fields(entry).items()}

    def without_owed(self, request: Request) -> Request:
        """The request, less the headers that `redeem` would fill in."""
        return replace(request, headers=[pair for pair in request.headers if not self._held_by(pair[1])])

    async def redeem(self, exchange: Exchange) -> str | None:
        """Put real tokens in the headers of a request that has been read. Returns the problem, if one cannot be had."""
        headers = []
        for name, value in exchange.headers:
            if held := self._held_by(value):
                deferred, field = self._owed[held.pop()]
                deferred.sending = deferred.sending or asyncio.create_task(self._send(deferred.asked))
                response = await asyncio.shield(deferred.sending)
                if response.status != 200 or not (token := string(obj(parse(response.body.read())), field)):
                    how = f"was answered {response.status}, with no {field}" if response.status else "got no answer"
                    place = deferred.asked.origin.authority
                    return f"the exchange for its token at {place} {how}. Check that credential, and update again."
                await asyncio.sleep(0)  # so that the event is made from the request as the agent sent it
                headers.append((name, f"{value.split()[0]} {token}"))
            else:
                headers.append((name, value))
        exchange.headers = headers
        return None

    def _held_by(self, header: str) -> set[bytes]:
        return placeholders_of(header) & self._owed.keys() if _BEARER.fullmatch(header) else set()

    async def _send(self, asked: Exchange) -> Response:
        await self._dial(resent := Resent(asked))
        self._redactor.response(resent.response)  # so that it knows the token, should a later answer quote it
        return resent.response


def _fields(entry: Entry) -> dict[bytes, str]:
    """The placeholders in a JSON answer, and the field that holds each."""
    response = entry.response()
    fields = obj(parse(response.body.read())) if response else {}
    return {each: name for name, value in fields.items() if isinstance(value, str) for each in placeholders_of(value)}
