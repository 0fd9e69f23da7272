"""The code that macOS takes, run on Linux with XNU's refusals put in."""

import contextlib
import errno
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from retape.sandbox import serving
from retape.sandbox.loopback import Loopback
from retape.sandbox.outside import NOBODY, OTHER, ConnectionAttempt
from retape.sandbox.peers import from_psutil


@pytest.fixture
def macos(retape):
    retape.environ["PYTHONPATH"] = str(Path(__file__).with_name("as_macos"))
    return retape


def connect_to(server, new_socket=socket.socket):
    process = SimpleNamespace(listening=lambda port: ["127.0.0.1"], new_socket=new_socket)
    return serving.connect_to_own(process, Loopback(None, ()), server.getsockname()[1])


def test_a_socket_that_is_still_connecting_is_not_given_out_since_a_write_to_it_would_fail(monkeypatch):
    monkeypatch.setattr(serving, "sys", SimpleNamespace(platform="darwin"))
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server, connect_to(server) as first:
        assert first.getpeername() == server.getsockname() and not first.getblocking()
        monkeypatch.setattr(serving, "_PATIENCE", 0.05)
        assert connect_to(server) is None, "the backlog is full"


def test_a_connection_is_kept_though_its_options_cannot_be_set():
    class ResetSocket(socket.socket):
        def setsockopt(self, *_):
            raise OSError(errno.EINVAL, "Invalid argument")

    with socket.create_server(("127.0.0.1", 0)) as server, connect_to(server, ResetSocket) as client:
        assert server.accept()[1] == client.getsockname()


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"])
def test_a_closed_port_is_told_from_a_served_one_without_the_list_that_only_root_gets(monkeypatch, address):
    def refuse(*_):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil, "net_connections", refuse)
    monkeypatch.setattr(psutil.Process, "net_connections", refuse)
    with socket.create_server((address, 0)) as server:
        attempt = ConnectionAttempt("tcp", "localhost", server.getsockname()[1])
        assert from_psutil(attempt, os.getpid()) == OTHER
        server.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            pytest.fail(f"it was dialled from {server.accept()[1]}")
    assert from_psutil(attempt, os.getpid()) == NOBODY


@pytest.mark.slow
def test_a_snapshot_replays_in_a_copy_and_a_change_diverges(macos, tls_origin):
    source = """
        import http.server, pathlib, sys, threading, urllib.request
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        notes = urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/notes.txt").read()
        pathlib.Path("notes.txt").write_text("changed")
        print(urllib.request.urlopen(sys.argv[1], notes).read())
    """
    agent, notes = macos.agent(source), macos.write("notes.txt", "first")
    recorded = macos.record([*agent, tls_origin.url], "--snapshot")
    notes.write_text("today's")

    replayed = macos.replay([*agent, tls_origin.url])
    assert replayed.stdout == recorded.stdout and "only Linux has them" in replayed.stderr
    assert (replayed.report["files"]["cover"], replayed.report["clock"]) == ("copy", "real")
    macos.replay([*agent, f"{tls_origin.url}/other"], expect=123)
    assert (notes.read_text(), len(tls_origin.requests)) == ("today's", 1)


@pytest.mark.slow
def test_marked_tests_reach_their_own_servers_and_are_refused_by_a_closed_port(macos, tls_origin):
    macos.write(
        "test_servers.py",
        """
        import os, socket, subprocess, sys, httpx, pytest

        pytestmark = pytest.mark.retape

        def test_in_this_process():
            with socket.create_server(("127.0.0.1", 0)) as server:
                with socket.create_connection(server.getsockname()) as client, server.accept()[0] as accepted:
                    assert accepted.getpeername() == client.getsockname()
            httpx.get(os.environ["URL"]).raise_for_status()

        def test_in_a_subprocess_that_is_polled_for():
            with socket.create_server(("127.0.0.1", 0)) as free:
                address = free.getsockname()
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(address)
            source = f"import socket; s = socket.create_server({address}); print(flush=True); s.accept()[0].send(b'hi')"
            with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) as server:
                server.stdout.readline()
                with socket.create_connection(address) as client:
                    assert client.recv(2) == b"hi"
        """,
    )
    env = macos.environ | {"URL": tls_origin.url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    for mode in ("record", "replay"):
        command = [sys.executable, "-m", "pytest", "-p", "retape.pytest_plugin.entry", "--retape", mode]
        done = subprocess.run(command, cwd=macos.folder, env=env, capture_output=True, text=True)
        assert "2 passed" in done.stdout, done.stdout + done.stderr
    assert len(tls_origin.requests) == 1
