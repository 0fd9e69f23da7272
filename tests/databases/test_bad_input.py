import subprocess
import sys
from pathlib import Path

import pytest

from retape.errors import InputError, LimitError
from retape.store.access import Access
from retape.store.metadata import Header, Seal
from retape.store.writer import CassetteWriter
from support.wire import outcome, read_until
from support.wire_fixtures import proxy_authority, wire  # noqa: F401


@pytest.mark.parametrize(
    ("sent", "error", "words"),
    [
        (b"*1\r\n$999999999\r\n", LimitError, "Redis message exceeds the limit of 64 MB"),
        (b"*2\r\n$1\r\na\r\n:1\r\n", InputError, "Redis client sent a malformed message"),
        (b"\0\0\xff\xff\0\3\0\0", InputError, "Postgres client sent a malformed message"),
        (b"EHLO " + b"a" * 20_000 + b"\r\n", InputError, "SMTP client sent a malformed message"),
    ],
    ids=["oversized", "redis", "postgres", "smtp"],
)
def test_a_bad_message_fails_the_run_and_the_client_is_told(wire, origin, sent, error, words):  # noqa: F811
    heard = []

    def agent(proxy):
        (sock := proxy.tunnel(origin.port)).sendall(sent)
        heard.append(read_until(sock))

    with pytest.raises(error, match=words):
        wire.record(agent)
    assert words.encode() in heard[0] and origin.connections == 0


@pytest.mark.slow
def test_mutated_conversations_raise_only_errors_that_retape_explains():
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("fuzzing.py"), "500"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout) > 100


def test_a_cassette_of_format_1_still_blocks_these_protocols(wire, origin):  # noqa: F811
    CassetteWriter(wire.tape, Header(format=1), Access()).seal(Seal([], 0, 1.0))

    def agent(proxy):
        (sock := proxy.tunnel(origin.port)).sendall(b"*1\r\n$4\r\nPING\r\n")
        return outcome(read_until, sock)

    assert wire.replay(agent, diverges=True) == "ConnectionResetError"
    assert [each.reason for each in wire.report.divergences] == ["blocked"]
