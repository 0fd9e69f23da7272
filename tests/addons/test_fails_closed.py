"""Whatever goes wrong inside a replay, no connection reaches the origin and the run fails."""

import subprocess
import sys

import pytest

BROKEN = """
    import importlib, sys
    from retape.cli.main import main

    module, owner, name = sys.argv.pop(1).rsplit(".", 2)

    def explode(*arguments, **options):
        raise RuntimeError("injected")

    owner = getattr(importlib.import_module(f"retape.{module}"), owner)
    getattr(owner, name)
    setattr(owner, name, explode)
    main()
"""
# HTTPS with both versions on offer, plain HTTP, a changed request, other bytes in a tunnel, and a silent client.
AGENT = """
    import os, socket, subprocess, sys
    from urllib.parse import urlsplit

    secure, plain, *more = sys.argv[1:]
    for url in (secure, plain, *[plain + "/new" for _ in more]):
        subprocess.run(["curl", "-s", url])
    for words in [b"\\0 not HTTP\\r\\n", b""] if more else []:
        proxy = urlsplit(os.environ["HTTPS_PROXY"])
        try:
            with socket.create_connection((proxy.hostname, proxy.port)) as tunnel:
                tunnel.sendall(b"CONNECT %s HTTP/1.1\\r\\n\\r\\n" % (plain[7:].encode() if words else b"db.test:5432"))
                if b" 200 " in tunnel.recv(1000):
                    tunnel.sendall(words)
                    tunnel.recv(1000)
        except OSError:
            pass
"""
PLACES = [
    "session.session.Session.handle",
    "session.from_cassette.FromCassette.handle",
    *(f"session.from_cassette.BlockedPassthrough.{name}" for name in ("prefers_http2", "carry", "allows")),
    "session.playback.Playback.play",
    "matching.matcher.Matcher.find_verbatim",
    "matching.matcher.Matcher.take",
    "matching.misses.Misses.miss",
    "redaction.redactor.Redactor.request",
    "proxy.authority.Authority.server_context",
    "proxy.protocols.http1.Http1Server._read_head",
    "proxy.listener.Listener._open_tunnel",
    "proxy.listener.Listener._intercept",
    "store.entry.Entry.response",
]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.slow
def test_an_exception_anywhere_fails_the_run_and_dials_nothing(retape, origin, tls_origin, place):
    agent = [*retape.agent(AGENT), tls_origin.url, origin.url]
    retape.record(agent)
    connections = origin.connections, tls_origin.connections
    # With no namespace, nothing but the code's own design stands between the proxy and the origin.
    command = [sys.executable, retape.write("broken.py", BROKEN), place, "replay", "run.tape", "--isolate", "off"]
    done = subprocess.run(
        [*command, "--", *agent, "more"], cwd=retape.folder, env=retape.environ, capture_output=True, text=True
    )
    assert (done.returncode, "RuntimeError: injected" in done.stderr) == (125, True), done.stderr
    assert "Traceback" not in done.stderr
    assert (origin.connections, tls_origin.connections) == connections


def test_a_replay_never_loads_the_code_that_dials(retape, origin):
    retape.record(["curl", "-s", origin.url])
    loaded = retape.replay(
        ["curl", "-s", origin.url, origin.url], env={"PYTHONPROFILEIMPORTTIME": "1"}, expect=123
    ).stderr
    assert "retape.session.from_cassette" in loaded
    assert "retape.proxy.dialling" not in loaded and "mitmproxy" not in loaded
