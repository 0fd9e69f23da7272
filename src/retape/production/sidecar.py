"""`retape serve --per-request`: Retape stands on both sides of a server that something else has started."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import time
from http import HTTPStatus
from pathlib import Path

from retape.errors import SettingsError
from retape.production.archive import check_can_record
from retape.production.gateway import DRAIN
from retape.production.recording import PerRequestRecording
from retape.production.spec import PerRequestSpec
from retape.proxy import descriptors
from retape.proxy.authority import Authority
from retape.proxy.connection import Connection
from retape.proxy.dialling import Dialler, Failure
from retape.proxy.exchange import Exchange
from retape.proxy.listener import Listener
from retape.proxy.session import ProxySession
from retape.sandbox.signals import SHUTDOWN
from retape.sandbox.truststore import publish_file
from retape.service import ports
from retape.service.bodies import send_json, send_refusal
from retape.service.guards import Guards, credentials
from retape.service.refusal import Refusal
from retape.service.server import ServiceSpec
from retape.session import boundary_calls
from retape.settings.schema import Settings
from retape.version import VERSION


def serve_beside(spec: PerRequestSpec, server_host: str, service: ServiceSpec, settings: Settings) -> None:
    """Record until SIGTERM or SIGINT."""
    host, port = ports.read_address(service.listen)
    guards = Guards(service.token, exposed=not ports.is_loopback(host))
    if guards.exposed and service.token is None:
        raise SettingsError(f"{host} is beyond loopback, so the service needs a token. Set RETAPE_TOKEN.")
    if ports.is_loopback(server_host) and spec.published.port == spec.published.server_port:
        raise SettingsError(
            f"Retape and the server cannot both use port {spec.published.port} of this host. "
            "Name both ports, as in --publish 8000:8001, or the server's host with --server."
        )
    check_can_record(spec, settings)
    authority = Authority.load()
    if service.share_ca is not None:
        # With the public roots, so that a client which goes around the proxy keeps working.
        Path(service.share_ca).parent.mkdir(parents=True, exist_ok=True)
        publish_file(Path(service.share_ca), authority.bundle.read_bytes())
    descriptors.raise_limit()
    with ports.bind(host, port) as proxy, ports.bind(spec.published.host, spec.published.port) as published:
        asyncio.run(_record(spec, server_host, settings, authority, guards, proxy, published))


async def _record(
    spec: PerRequestSpec,
    server_host: str,
    settings: Settings,
    authority: Authority,
    guards: Guards,
    proxy: socket.socket,
    published: socket.socket,
) -> None:
    async def connect() -> Connection:
        try:
            return await direct.open_raw(server)
        except Failure as failure:
            recording.monitor.warn(
                "server_unreachable", f"cannot reach the server at {ports.spell(*server)}: {failure}"
            )
            raise

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in SHUTDOWN:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    server, direct = (server_host, spec.published.server_port), Dialler(None, {}, {spec.published.port})
    dialler = Dialler(settings.upstream_ca, os.environ, {proxy.getsockname()[1]})
    recording = PerRequestRecording(spec, settings, authority, dialler, connect)
    listener = Listener(
        authority, router=_ProxyPort(recording, guards, authority).route, unrouted=recording.session.fail
    )
    try:
        await listener.serve(proxy)
        await recording.open(published, url=f"http://{ports.spell(*proxy.getsockname()[:2])}")
        await stop.wait()
        deadline = time.monotonic() + DRAIN
        await recording.gateway.drain()
        while not recording.attribution.idle and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
    finally:
        await listener.close()
        await recording.close()


class _ProxyPort:
    """The port that the server's calls come to. It has the routes of the control API that are not about runs."""

    def __init__(self, recording: PerRequestRecording, guards: Guards, authority: Authority) -> None:
        self._recording, self._guards, self._certificate = recording, guards, authority.certificate.read_bytes()

    async def route(self, exchange: Exchange, tunnel: ProxySession | None) -> ProxySession | None:
        if tunnel is not None:
            return tunnel  # The token was on its CONNECT.
        try:
            if exchange.direct:
                self._guards.check_not_a_page(exchange)
            if not exchange.direct or exchange.target.startswith(boundary_calls.PREFIX):
                self._check_password(exchange)
                return self._recording.session
            self._answer(exchange)
        except Refusal as refusal:
            self._recording.monitor.warn("refused", str(refusal))
            send_refusal(exchange, refusal)
        return None

    def _answer(self, exchange: Exchange) -> None:
        match exchange.target.partition("?")[0]:
            case "/healthz":
                send_json(exchange, {"status": "ok", "mode": "record", "version": VERSION})
            case "/ca.pem":
                exchange.answer(200, [("content-type", "application/x-pem-file")], self._certificate)
            case "/metrics":
                self._guards.check_control(exchange)
                self._recording.answer_metrics(exchange)
            case "/run":  # for `retape env`
                self._check_password(exchange)
                send_json(exchange, {"placeholders": {}})
            case _:
                raise Refusal(
                    HTTPStatus.NOT_FOUND,
                    "no_route",
                    "with --per-request the routes are /healthz, /ca.pem and /metrics.",
                )

    def _check_password(self, exchange: Exchange) -> None:
        if self._guards.token is not None and not self._guards.is_token(credentials(exchange)[1]):
            status = HTTPStatus.UNAUTHORIZED if exchange.direct else HTTPStatus.PROXY_AUTHENTICATION_REQUIRED
            advice = "give the service's token as the proxy's password: http://retape:TOKEN@HOST:PORT"
            raise Refusal(status, "bad_token", advice)
