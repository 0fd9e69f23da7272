"""Fixtures for tests of the wire: the in-process proxy, and origins that speak more than plain HTTP/1.1."""

import asyncio
import contextlib
import socket
import ssl
import threading

import pytest

from retape.proxy.authority import Authority
from retape.proxy.certificates import create_authority, issue
from support.wire import Wire


@pytest.fixture(scope="session")
def proxy_authority(tmp_path_factory):
    create_authority(authority := Authority(tmp_path_factory.mktemp("proxy") / "ca"))
    return authority


@pytest.fixture
def wire(tmp_path, proxy_authority, origin_authority):
    return Wire(tmp_path, proxy_authority, str(origin_authority.certificate))


@pytest.fixture(scope="session")
def origin_pem(tmp_path_factory, origin_authority):
    """The key and certificate of an origin at 127.0.0.1."""
    (path := tmp_path_factory.mktemp("leaf") / "origin.pem").write_bytes(issue(origin_authority, "127.0.0.1"))
    return path


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def raw_origin():
    """`raw_origin(serve)` gives a port on which `serve(socket)` gets each connection."""
    listeners = []

    def attend(serve, connection):
        with connection, contextlib.suppress(OSError):
            serve(connection)

    def accept(listener, serve):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=attend, args=(serve, listener.accept()[0]), daemon=True).start()

    def start(serve):
        listeners.append(listener := socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=accept, args=(listener, serve), daemon=True).start()
        return listener.getsockname()[1]

    yield start
    for listener in listeners:
        with listener, contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def h2_origin(origin_pem):
    """`h2_origin(handler)` gives a URL. `handler(scope, body, send)` is ASGI, with the request already read."""
    from hypercorn.asyncio import serve
    from hypercorn.config import Config

    over = threading.Event()

    def start(handler):
        async def app(scope, receive, send):
            body, more = bytearray(), scope["type"] == "http"
            while more:
                message = await receive()
                body += message.get("body", b"")
                more = message.get("more_body")
            if scope["type"] == "http":
                await handler(scope, bytes(body), send)

        sock = socket.create_server(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{sock.getsockname()[1]}"
        pem = str(origin_pem)
        config = Config.from_mapping(
            bind=f"fd://{sock.detach()}", certfile=pem, keyfile=pem, errorlog=None, graceful_timeout=0
        )
        serving = serve(app, config, shutdown_trigger=lambda: asyncio.to_thread(over.wait))
        threading.Thread(target=_run_quietly, args=(serving,), daemon=True).start()
        return url

    yield start
    over.set()


def _run_quietly(serving):
    with contextlib.suppress(Exception):
        asyncio.run(serving)


@pytest.fixture
def websocket_origin(origin_pem):
    """`websocket_origin(handler)` gives the wss:// URL of a `websockets` server."""
    from websockets.sync.server import serve

    servers = []

    def start(handler, *, tls=True, **options):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(origin_pem)
        servers.append(server := serve(handler, "127.0.0.1", 0, ssl=context if tls else None, max_size=None, **options))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"{'wss' if tls else 'ws'}://127.0.0.1:{server.socket.getsockname()[1]}"

    yield start
    for server in servers:
        server.shutdown()
