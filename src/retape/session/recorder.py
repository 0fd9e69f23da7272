"""The recording addon: each request goes to its host, and into the cassette."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from retape.proxy.connection import Connection, splice
from retape.proxy.dialling import Dialler
from retape.proxy.exchange import Exchange
from retape.proxy.refusals import refuse
from retape.proxy.route import Address
from retape.session import calls
from retape.session.journal import Journal
from retape.session.run import Run, answer_background, read_request
from retape.settings.schema import Settings
from retape.store.cassette import Header, Seal
from retape.store.events import Ending, Origin, Request, Response, Role
from retape.store.writer import CassetteWriter

if TYPE_CHECKING:
    from retape.proxy.upstream import Upstream


class Recorder(Run):
    def __init__(
        self,
        location: str,
        settings: Settings,
        environ: Mapping[str, str],
        *,
        force: bool = False,
        commit: str | None = None,
        dialler: Dialler | None = None,
    ) -> None:
        """`environ` is the agent's: its secret variables are redacted, and its proxy is honoured."""
        super().__init__(settings, settings.redactor(environ))
        self._dialler = dialler or Dialler(settings.upstream_ca, environ)
        keyer = settings.keyer(self.redactor)
        header = Header(
            normalisation=keyer.name,
            rules=settings.rule_tables,
            commit=commit,
            labels={name: self.redactor.text(value) for name, value in settings.labels.items()},
            secret_variables=dict(self.redactor.variables),
            expires=None if settings.keep is None else time.time() + settings.keep,
        )
        self.journal = Journal(CassetteWriter(location, header, settings.access, force=force), self.redactor, keyer)
        self.background = 0
        self.live_calls = 0
        self._unrecorded: set[str] = set()

    @functools.cached_property
    def upstream(self) -> Upstream:
        """Loads mitmproxy, so it is first asked for once the agent is starting."""
        from retape.proxy.upstream import Upstream

        return Upstream(self._dialler)

    def warm_up(self) -> None:
        """Load now what the first request would wait for."""
        import retape.session.tee  # noqa: F401

    async def exchange(self, exchange: Exchange) -> None:
        from retape.session.passing import forward
        from retape.session.tee import Tee

        if self.turns_away(exchange):
            return
        if exchange.target.startswith(calls.PREFIX):
            await self._boundary(exchange)
        elif exchange.direct:
            refuse(exchange, "Retape: this is the proxy's own port. Use it as a proxy, not as a server.")
        elif rule := self.journal.keyer.background_at(exchange.method, exchange.origin, exchange.target):
            self.background += 1
            forwards = self.settings.forward_background
            await (forward(self.upstream, exchange) if forwards else answer_background(exchange, rule))
        else:
            self.live_calls += 1
            await Tee(self, self.upstream, exchange, self.journal.open(exchange.protocol)).record()

    async def prefers_http2(self, origin: Origin, address: Address) -> bool:
        # An origin with background traffic may never be called, and must not be dialled just to ask.
        if self.over or self.error or self.journal.keyer.is_background_host(origin):
            return False
        return await self.upstream.speaks_http2(origin, address)

    async def silent(self, link: Connection, address: Address, *, tls: bool) -> bool:
        from retape.session.passing import dial, first_word

        if address[1] in (80, 443) or self.over:
            await link.inbox.ready()
            return False
        server = await dial(self._dialler, address, tls=tls)
        try:
            await first_word(link, server)
            if link.inbox:
                return False
            self.foreign("tcp", *address)
            await self._pass(link, server)
            return True
        finally:
            if server is not None:
                server.close()

    async def not_http(self, link: Connection, address: Address, *, tls: bool) -> None:
        from retape.session.passing import dial

        await self._pass(link, await dial(self._dialler, address, tls=tls) if self.foreign("tcp", *address) else None)

    def foreign(self, protocol: str, host: str, port: int) -> bool:
        self._unrecorded.add(address := str(Origin(protocol, host, port)))
        self.warn(f"traffic to {address} is not HTTP. It passes through unrecorded, so this run cannot replay whole.")
        return not self.over

    def keep(self, request: Request, response: Response) -> None:
        """Add an event that no replay will ask for, such as an input."""
        take = self.journal.open()
        take.role = Role.KEPT
        take.ask(request)
        take.answer(response)
        for chunk in response.body.chunks():
            take.add(chunk.data)
        take.close()

    def finish(
        self,
        command: Sequence[str] = (),
        exit_code: int | None = None,
        *,
        refused: Sequence[int] = (),
        replace: bool = True,
    ) -> str:
        """Seal the cassette and say where it is. For a run that failed, raise; what it wrote stays, unsealed."""
        self.over = True
        if "upstream" in self.__dict__:
            self.upstream.close()
        journal = self.journal
        if self.error is not None:
            raise type(self.error)(f"{self.error}\n  What was recorded before that is in {journal.writer.close()}.")
        for take in reversed(journal.boundaries.values()):
            take.close(Ending.ABANDONED)
        seal = Seal(
            command=self.redactor.command(command),
            exit_code=exit_code,
            duration=journal.now(),
            unrecorded=sorted(self._unrecorded),
            refused=list(refused),
        )
        return journal.writer.seal(seal, replace=replace)

    async def _pass(self, client: Connection, server: Connection | None) -> None:
        if server is None:
            client.reset()
        else:
            await splice(client, server)

    async def _boundary(self, exchange: Exchange) -> None:
        route, name, alone = calls.read_route(exchange)
        sent = await read_request(exchange)
        if route == "calls":
            request = calls.call_request(name, sent)
            take = self.journal.open()
            take.alone, take.caller = alone, calls.caller_of(exchange)
            take.ask(request)
            self.journal.boundaries[take.seq] = take
            exchange.answer(200, calls.JSON, b'{"call": %d}' % take.seq)
            return
        head = calls.result_head(sent)
        if not name.isdecimal() or int(name) not in self.journal.boundaries:
            raise calls.no_such_call(name)
        take = self.journal.boundaries[int(name)]
        try:
            await self.spacer.wait(take.start, in_company=take.in_company)
        finally:  # the result is kept even if the agent leaves meanwhile
            if self.journal.boundaries.pop(take.seq, None):
                take.answer(head)
                take.add(sent.body.read())
                self.spacer.landed(take.close())
        exchange.answer(204, [], b"")
