"""A service's life, from its first socket to its last run."""

from __future__ import annotations

import asyncio
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from retape.errors import RetapeError, SettingsError
from retape.proxy import descriptors
from retape.proxy.authority import Authority
from retape.proxy.listener import Listener
from retape.sandbox.signals import SHUTDOWN
from retape.sandbox.truststore import publish_file
from retape.service import ports
from retape.service.cassette_directory import CassetteDirectory
from retape.service.control import Control
from retape.service.guards import Guards
from retape.service.log import Log
from retape.service.modes import Mode, RecordMode, ReplayMode, RunRequest
from retape.service.network_broker import NetworkBroker
from retape.service.routing import Routing
from retape.service.runs import OpenRun, Runs
from retape.session.session import Session
from retape.session.spec import Outcome
from retape.settings.schema import Settings
from retape.store.access import Access
from retape.store.signing import Signer, trusted_signers


@dataclass(frozen=True, slots=True)
class ServiceSpec:
    mode: str
    cassettes: str
    listen: str
    single: RunRequest | None
    token: str | None
    expire: float
    """Seconds without a request after which a run counts as abandoned."""
    max_runs: int
    share_ca: str | None


def serve(spec: ServiceSpec, settings: Settings) -> Session | None:
    """Serve until SIGTERM or SIGINT. Returns the single run, if there is one."""
    host, port = ports.read_address(spec.listen)
    guards = Guards(spec.token, exposed=not ports.is_loopback(host))
    replays = spec.mode == "replay"
    if guards.exposed and spec.token is None and not (replays and spec.single):
        raise SettingsError(f"{host} is beyond loopback, so the service needs a token. Set RETAPE_TOKEN.")
    check_keys(settings.access, replays=replays)
    directory = CassetteDirectory(spec.cassettes, create=not replays)
    authority = Authority.load()
    if spec.share_ca is not None:
        Path(spec.share_ca).parent.mkdir(parents=True, exist_ok=True)
        publish_file(Path(spec.share_ca), authority.certificate.read_bytes())
    descriptors.raise_limit()
    broker = NetworkBroker(host, directory) if replays and sys.platform == "linux" else None
    with ports.bind(host, port) as sock:
        own_ports = {sock.getsockname()[1]}
        confined = broker is not None and ports.leave_network()
        mode: Mode = ReplayMode(directory, settings, broker) if replays else RecordMode(directory, settings, own_ports)
        log = Log()
        try:
            bind = broker.bind if broker else partial(ports.bind, host)
            service = _Service(spec, mode, guards, authority, log, own_ports, bind)
            return asyncio.run(service.run(sock, confined))
        finally:
            log.close()


def check_keys(access: Access, *, replays: bool) -> None:
    """A wrong key should stop the service now, not each of its runs later."""
    if replays:
        trusted_signers(access.trust)
    elif access.sign_key:
        Signer(access.sign_key)
    if access.identity if replays else access.recipients:
        from retape.store.encryption import Identities, public_keys

        Identities(access.identity) if replays else public_keys(access.recipients)


class _Service:
    def __init__(
        self,
        spec: ServiceSpec,
        mode: Mode,
        guards: Guards,
        authority: Authority,
        log: Log,
        own_ports: set[int],
        bind: Callable[[int], socket.socket],
    ) -> None:
        self._spec, self._authority, self._log = spec, authority, log
        self._runs = Runs(mode, log, spec.max_runs, own_ports, bind, self._listen)
        self._control = Control(self._runs, guards, log, authority.certificate.read_bytes(), single=bool(spec.single))
        self._routing = Routing(self._runs, self._control, guards, log, own_ports)

    async def run(self, sock: socket.socket, confined: bool) -> Session | None:
        spec, loop, stop = self._spec, asyncio.get_running_loop(), asyncio.Event()
        loop.set_exception_handler(lambda _, context: self._routing.complain(context.get("exception", Exception())))
        for number in SHUTDOWN:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        single = self._routing.single = await self._runs.begin(spec.single) if spec.single else None
        listener = Listener(self._authority, router=self._routing.route, unrouted=self._routing.complain)
        await listener.serve(sock)
        url = f"http://{ports.spell(*sock.getsockname()[:2])}"
        self._log("listening", url=url, mode=spec.mode, cassettes=spec.cassettes, confined=confined)
        while not await _is_set(stop, within=min(spec.expire / 4, 1.0)):
            idle = [run for run in self._runs if run is not single and run.session.quiet_for > spec.expire]
            await self._runs.abandon(idle, expired=True)
        await listener.close()
        await asyncio.gather(*self._control.pending, return_exceptions=True)
        if single is not None and single.outcome is None:
            # An agent that never got to its first call must not cost the old cassette.
            await self._runs.finish(single, Outcome(replaces=single.session.calls > 0))
        await self._runs.abandon(list(self._runs))
        self._log("stopped")
        if single is not None and isinstance(single.outcome, RetapeError):
            raise single.outcome
        return single.session if single else None

    async def _listen(self, run: OpenRun, sock: socket.socket) -> Listener:
        listener = Listener(
            self._authority, router=partial(self._routing.route, owner=run), unrouted=self._routing.complain
        )
        await listener.serve(sock)
        return listener


async def _is_set(event: asyncio.Event, within: float) -> bool:
    try:
        async with asyncio.timeout(within):
            return await event.wait()
    except TimeoutError:
        return False
