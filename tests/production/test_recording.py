"""What `retape record --per-request` keeps, and what it does to the traffic."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from retape.store.reader import open_cassette
from support.command import wait_for
from support.origin import echo
from support.servers import ask, connect, everything_in, free_port

slow = pytest.mark.slow
TOKEN = "ya29.c0FakeAccessToken4f9a8b7c6d5e"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def paths(cassette):
    return [(each.request.path, each.role) for each in cassette.events() if each.request.origin.scheme == "http"]


@slow
def test_every_way_to_make_a_call_ends_in_its_request_s_cassette_and_replays(retape, record, server, origin):
    origin.handler = lambda request: {"access_token": TOKEN} if "oauth" in request.path else echo(request)
    recording = record(server)
    routes = ["token/ann", "token/bob", "call/cy", "boundary/di", "pool/ed", "stream/flo", "later/gus"]
    assert [ask(recording.port, f"/{route}").status for route in routes] == [200] * len(routes)
    wait_for(lambda: recording.metrics()["cassettes_total"] == len(routes))
    cassettes = recording.stop()

    assert len({each.header.hash_seed for each in cassettes} - {None}) == 1
    assert all(paths(each)[0] == ("/startup", "optional") for each in cassettes)
    assert [paths(each)[1:] for each in cassettes] == [
        [("/oauth/token", "step"), ("/call/ann", "step")],
        [("/oauth/token", "optional"), ("/call/bob", "step")],
        [("/call/cy", "step")],
        [("/inside/di", "optional")],
        [("/call/ed", "step")],
        [("/piece/flo/0", "step"), ("/piece/flo/1", "step")],
        [("/call/gus", "step")],
    ]
    assert not any(TOKEN in everything_in(each) or "incomplete" in each.header.labels for each in cassettes)
    connections = origin.connections
    for number in (1, 3, 5, 6):
        assert retape.replay(server, tape=cassettes[number].name).report["warnings"] == []
    changed = retape.replay(server, tape=cassettes[6].name, env={"LATER": "hal"}, expect=123)
    assert changed.report["firstDivergence"]["differences"][0]["received"] == "/call/hal"
    assert origin.connections == connections


@slow
def test_a_call_of_no_known_request_is_in_no_cassette_and_marks_those_that_were_open(retape, record, server):
    recording = record(server)
    ask(recording.port, "/call/before")
    wait_for(lambda: recording.metrics()["open_runs"] == 0)
    assert ask(recording.port, "/thread/secretive").status == 200
    assert recording.metrics()["unattributed_calls_total"] == 1
    before, doubted = recording.stop()

    assert "incomplete" not in before.header.labels and "secretive" not in everything_in(before)
    assert doubted.header.labels["incomplete"].startswith("may lack calls to 127.0.0.1:")
    assert paths(doubted) == [("/startup", "optional")]
    assert "middleware" in recording.lines("unattributed_call")[0]["message"]
    assert "may be incomplete" in retape.replay(server, tape=doubted.name, expect=123).stderr


@slow
def test_failures_are_kept_whatever_the_sample_and_ls_finds_them(retape, record, server, origin):
    arrived, release = threading.Event(), threading.Event()
    recording = record(server, "--sample", "0", "--keep", "7d", "--label", "release=v7")
    ask(recording.port, "/call/healthy")
    ask(recording.port, "/fail/x?q=1", headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-00"})
    with pytest.raises(Exception, match="IncompleteRead"):
        ask(recording.port, "/cut")
    assert ask(recording.port, "/header").getheader("retape-keep") is None
    ask(recording.port, "/keep")
    origin.handler = lambda request: arrived.set() or (release.wait(60) and "late")
    with contextlib.closing(connect(recording.port)) as impatient:
        impatient.request("GET", "/call/slow")
        assert arrived.wait(60)
    wait_for(lambda: recording.metrics()["sampled_out_total"] == 1)
    release.set()
    cassettes = recording.stop()

    assert [(each.header.labels["failure"], each.header.labels.get("mark")) for each in cassettes] == [
        ("5xx", None),
        ("cut", None),
        ("marked", "thumbs down"),
        ("marked", "refused twice"),
        ("abandoned", None),
    ]
    assert f"-503-{TRACE}-" in cassettes[0].name and cassettes[0].header.expires
    labels = [f"--label={each}" for each in (f"trace={TRACE}", "path=/fail/*", "status=5*", "release=v7")]
    [found] = json.loads(retape("ls", "tapes", "--outcome", "failed", *labels, "--json").stdout)["cassettes"]
    assert found["cassette"].endswith(os.path.basename(cassettes[0].name))
    for number in (1, 3):
        assert retape.replay(server, tape=cassettes[number].name).report["verdict"] == "matched"


@slow
def test_a_request_is_redacted_signed_and_encrypted_and_still_replays(retape, record, server):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", retape.folder / "key"], check=True)
    flags = ("--sign-key", "key", "--recipient", "key.pub", "--label-header", "authorization")
    recording = record(server, *flags, rules='[[redact]]\ndetect = "email"\n')
    secrets = ["ann@mail.test", "bob%40mail.test", "f3a9c1e07b5d42a8b6c0", "9d8c7b6a5f4e3d2c1b0a"]
    target, headers = f"/echo/{secrets[1]}?api_key={secrets[2]}", {"authorization": f"Bearer {secrets[3]}"}
    assert secrets[0] in ask(recording.port, target, {"text": f"I am {secrets[0]}"}, headers).text
    recording.process.terminate()
    recording.process.wait(120)

    [tape] = recording.folder.iterdir()
    keys = ("--identity", "key", "--trust", "key.pub")
    shown = "".join(retape("show", tape, *step, "--json", *keys[:2], expect=0).stdout for step in ([], [2], [3], [4]))
    assert "I am" in shown and not [each for each in [*secrets, "bob@mail"] if each in shown]
    assert retape("show", tape).returncode == 125
    assert retape.replay(server, *keys, tape=tape).report["matched"] == 3


@slow
def test_a_limit_or_a_dead_writer_costs_no_request_and_later_ones_are_recorded(record, server):
    recording = record(server)
    assert len(ask(recording.port, "/large").text) == 33 << 20
    children = psutil.Process(recording.process.pid).children()
    [writer] = [each for each in children if "retape.production.writer" in each.cmdline()]
    writer.kill()
    ask(recording.port, "/call/after")
    wait_for(lambda: recording.metrics()["cassettes_total"] == 1 and recording.metrics()["captured_bytes"] == 0)
    assert recording.metrics()['dropped_cassettes_total{reason="too_large"}'] == 1
    assert [each.header.labels["path"] for each in recording.stop()] == ["/call/after"]


@slow
def test_sigterm_lets_a_request_finish_and_seals_it(record, server, origin):
    arrived, release = threading.Event(), threading.Event()
    recording = record(server)
    origin.handler = lambda request: arrived.set() or (release.wait(60) and "at last")

    def refuses():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", recording.port)) != 0

    with ThreadPoolExecutor() as pool:
        asked = pool.submit(ask, recording.port, "/call/slow")
        assert arrived.wait(60)
        recording.process.send_signal(signal.SIGTERM)
        wait_for(refuses)
        release.set()
        assert asked.result().text == "at last"
    assert recording.process.wait(120) == 128 + signal.SIGTERM, "the server's own exit code"
    [tape] = recording.folder.iterdir()
    assert open_cassette(str(tape)).seal and "failure" not in open_cassette(str(tape)).header.labels


@slow
def test_the_published_port_leads_only_to_the_server(record, server, start_origin):
    recording, other = record(server), start_origin()
    seen = json.loads(ask(recording.port, f"{other.url}/headers", headers={"tracestate": "retape=" + "1" * 16}).text)
    assert seen["HTTP_X_FORWARDED_FOR"] == "127.0.0.1" and "1" * 16 not in seen["HTTP_TRACESTATE"]
    with contextlib.closing(connect(recording.port)) as client:
        client.request("CONNECT", f"127.0.0.1:{other.port}")
        assert client.getresponse().status == 405
    assert other.connections == 0


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--per-request"], 2, "needs the server's port"),
        (["--sample", "0.5"], 2, "--sample is for a server"),
        (["--per-request", "--publish", "PORT", "--sample", "5"], 2, "from 0 to 1"),
        (["--per-request", "--publish", "PORT", "--snapshot"], 2, "Leave them out"),
        (["--per-request", "--publish", "80:http"], 125, "[ADDRESS:]PORT[:SERVER_PORT]"),
        (["--per-request", "--publish", "PORT", "--isolate", "off"], 125, "name both"),
        (["--per-request", "--publish", "PORT", "--sign-key", "absent"], 125, "absent"),
    ],
)
@slow
def test_a_mistake_is_named_before_the_server_starts(retape, flags, code, words):
    flags = [str(free_port()) if each == "PORT" else each for each in flags]
    assert words in retape("record", "tapes", *flags, "--", "touch", "started", expect=code).stderr
    assert not (retape.folder / "started").exists()


TELLS_ITS_PEER = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\ncontent-length: 5\\r\\n\\r\\n%05d" % self.client_address[1])
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@slow
def test_a_connection_that_the_server_may_be_about_to_close_gets_no_request(record, port):
    recording = record([sys.executable, "-c", TELLS_ITS_PEER, str(port)])
    with contextlib.closing(connect(recording.port)) as connection:
        first = ask(recording.port, connection=connection).text
        time.sleep(1.2)
        assert ask(recording.port, connection=connection).text != first
