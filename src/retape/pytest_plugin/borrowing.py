"""Answering a login or a download from another test's cassette.

A client that caches its token or a file asks for it once, so only the first test's cassette has that call. When a later
test runs without that one, it asks for itself.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from retape.errors import CassetteError
from retape.matching.causes import is_login
from retape.matching.downloads import find_download
from retape.proxy.exchange import Exchange
from retape.session.from_cassette import FromCassette
from retape.session.handlers import Unanswered
from retape.session.replay import ReplaySession
from retape.session.replay_plan import ReplayPlan
from retape.settings.schema import Order
from retape.store.cassette import Cassette
from retape.store.reader import open_for_replay


class BorrowedCalls:
    """Stands in front of a session's handler, and takes only the logins and downloads that its cassette lacks."""

    def __init__(self, session: ReplaySession) -> None:
        self._session, self._handler = session, session.handler

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        session, unanswered = self._session, await self._handler.handle(exchange)
        if unanswered is None or exchange.body is None or session.cassette.format < 2:
            return unanswered
        request = exchange.request(exchange.body)
        operation = session.plan.keyer.identify(request).operation
        if not (is_login(operation) or find_download(operation)) or _has(session.cassette, operation):
            return unanswered
        spec = replace(session.spec, settings=replace(session.spec.settings, order=Order.ANY))
        for other in self._neighbours():
            if (
                _has(other, operation)
                and await FromCassette(ReplayPlan(other, spec), session.agent_is_idle).handle(exchange) is None
            ):
                session.warn(f"{operation} is not in this test's cassette, and was answered from {other.name}.")
                return None
        return unanswered

    def _neighbours(self) -> Iterator[Cassette]:
        """The cassettes of the test's own file, and then those of the files beside it."""
        folder = Path(self._session.location).parent
        for path in dict.fromkeys([*sorted(folder.glob("*.tape")), *sorted(folder.parent.glob("*/*.tape"))]):
            with contextlib.suppress(CassetteError):
                yield open_for_replay(str(path), self._session.spec.settings.access)


def _has(cassette: Cassette, operation: str) -> bool:
    return any(entry.operation == operation for entry in cassette.entries)
