"""The assembly of a per-request recording, which the wrapper and the sidecar share."""

from __future__ import annotations

import asyncio
import gc
import socket

from retape.production.archive import Archive
from retape.production.attribution import Attribution
from retape.production.gateway import Connect, Gateway
from retape.production.monitor import Monitor
from retape.production.session import ServerSession
from retape.production.spec import PerRequestSpec
from retape.proxy.authority import Authority
from retape.proxy.dialling import Dialler
from retape.proxy.exchange import Exchange
from retape.service import metrics
from retape.service.log import Log
from retape.service.ports import spell
from retape.session.spec import Outcome, SessionSpec
from retape.settings.schema import Settings


class PerRequestRecording:
    def __init__(
        self, spec: PerRequestSpec, settings: Settings, authority: Authority, dialler: Dialler, connect: Connect
    ) -> None:
        """Needs a running event loop."""
        self._spec, self.monitor = spec, Monitor(Log())
        self._archive = Archive(spec, settings, self.monitor)
        self.attribution = Attribution(self._archive, self.monitor)
        self.session = ServerSession(SessionSpec(settings), dialler, self.attribution, self.monitor)
        self.gateway = Gateway(authority, self.session, self.attribution, connect, spec.published.server_port)

    async def open(self, published: socket.socket, **facts: object) -> None:
        """Take requests. `facts` go in the log's first line."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: self.session.fail(context.get("exception", Exception())))
        await self.gateway.open(published)
        gc.freeze()  # A full collection stops all traffic, and would mostly walk the modules.
        where = f"http://{spell(*published.getsockname()[:2])}"
        self.monitor.log("listening", "info", published=where, mode="record", cassettes=self._spec.location, **facts)

    def answer_metrics(self, exchange: Exchange) -> None:
        exchange.answer(200, [("content-type", metrics.CONTENT_TYPE)], self.monitor.text().encode())

    async def close(self) -> None:
        """Seal what is open. Requests that are still under way are cut off, and kept as failures."""
        try:
            await self.gateway.close()
            await self.session.finish(Outcome())
            self.attribution.close_all()
            await self._archive.close()
            counts, dropped = self.monitor.counts, self.monitor.drops.total()
            self.monitor.log("stopped", requests=counts["requests"], cassettes=counts["cassettes"], dropped=dropped)
        finally:
            self.monitor.log.close()
