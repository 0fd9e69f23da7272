"""`retape record --per-request`: Retape starts the server, and stands on both sides of it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import Sequence
from dataclasses import replace

from retape.errors import SettingsError
from retape.production.archive import check_can_record
from retape.production.recording import PerRequestRecording
from retape.production.spec import PerRequestSpec
from retape.proxy.authority import Authority
from retape.proxy.connection import Connection, adopt
from retape.proxy.dialling import Dialler, Failure, dialler_for
from retape.proxy.exchange import Exchange
from retape.proxy.listener import Listener
from retape.proxy.session import ProxySession
from retape.runner.restoration import seeded
from retape.sandbox.child import Child, IsolationError, launch
from retape.sandbox.signals import SHUTDOWN
from retape.sandbox.spec import NetworkSpec, SandboxSpec
from retape.service import ports
from retape.session.spec import SessionSpec
from retape.settings.schema import Isolate, Settings
from retape.store.events import Ending

_LAST_RESPONSES = 2.0
"""How long what a server sent before it ended gets to reach its clients."""


def record_server(spec: PerRequestSpec, command: Sequence[str], settings: Settings, metrics: str | None) -> int:
    """Record until the server ends, and return its exit code. `metrics` is an address to serve them at."""
    check_can_record(spec, settings)
    os.environ.update(seeded(SessionSpec(settings)).environ)  # for the server, and for the writer to keep
    authority, dialler = Authority.load(), dialler_for(settings.upstream_ca, os.environ)
    with contextlib.ExitStack() as stack:
        published = stack.enter_context(ports.bind(spec.published.host, spec.published.port))
        scraped = stack.enter_context(ports.bind(*ports.read_address(metrics, "--metrics"))) if metrics else None
        child = _launch(spec, command, settings, authority)
        stack.callback(child.close)
        return asyncio.run(_record(spec, settings, authority, dialler, child, published, scraped))


def _launch(spec: PerRequestSpec, command: Sequence[str], settings: Settings, authority: Authority) -> Child:
    """Only a namespace lets Retape see database connections, and use the server's own port number."""
    _, port, server_port = spec.published
    network = NetworkSpec(settings.isolate, [each for each in settings.publish if each != port], local=settings.local)
    reason = "--isolate is off"
    if settings.isolate is not Isolate.OFF:
        required = replace(network, isolate=Isolate.ON) if settings.isolate is Isolate.AUTO else network
        try:
            return launch(SandboxSpec(command, os.environ, required), authority)
        except IsolationError as error:
            if settings.isolate is not Isolate.AUTO:
                raise
            reason = error.reason
    if port == server_port:
        raise SettingsError(
            f"Retape and the server can both use port {port} only in a network namespace, but {reason}. "
            f"Start the server on another port, and name both: --publish {port}:{port % 65535 + 1}"
        )
    return launch(SandboxSpec(command, os.environ, network), authority)


async def _record(
    spec: PerRequestSpec,
    settings: Settings,
    authority: Authority,
    dialler: Dialler,
    child: Child,
    published: socket.socket,
    scraped: socket.socket | None,
) -> int:
    async def connect() -> Connection:
        if running.done() or (sock := child.connect(spec.published.server_port)) is None:
            told = f"the server does not listen on port {spec.published.server_port}."
            recording.monitor.warn("server_unreachable", told)
            raise Failure(Ending.REFUSED, told)
        return await adopt(sock)

    async def serve_metrics(exchange: Exchange, _: ProxySession | None) -> None:
        if exchange.direct and exchange.target.partition("?")[0] == "/metrics":
            recording.answer_metrics(exchange)
        else:
            exchange.answer(404, [], b"")

    async def stop() -> None:
        await stopping.wait()
        await recording.gateway.drain()
        child.signal(signal.SIGTERM)

    def hear(number: int) -> None:
        """Many servers drop their requests at SIGTERM, so the first is held back until those are answered."""
        if number == signal.SIGTERM and not stopping.is_set():
            loop.call_soon_threadsafe(stopping.set)
        else:
            child.signal(number)

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    recording = PerRequestRecording(spec, settings, authority, dialler, connect)
    recording.attribution.refused = lambda: child.refused
    recording.attribution.sees_databases = child.isolation == "namespace"
    child.intercept_signals(hear)
    running, stopper = asyncio.create_task(child.run(recording.session)), asyncio.create_task(stop())
    scraper = Listener(authority, router=serve_metrics)
    try:
        if scraped is not None:
            await scraper.serve(scraped)
        where = scraped and f"http://{ports.spell(*scraped.getsockname()[:2])}/metrics"
        await recording.open(published, isolation=child.isolation, metrics=where)
        if child.weaker:
            recording.session.warn(child.weaker)
        return await running
    finally:
        for number in SHUTDOWN:
            signal.signal(number, signal.SIG_IGN)  # What is left takes a bounded time, and saves the last cassettes.
        stopper.cancel()
        await recording.gateway.drain(_LAST_RESPONSES)
        await recording.close()
        await scraper.close()
