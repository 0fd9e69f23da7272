"""Sends the work over one keep-alive HTTPS connection, and checks every answer.

Usage: client.py PORT WORK COUNT EVERY [urllib3 | vcrpy CASSETTE | cassetter CASSETTE [MODE]]

It sends one call in EVERY. After the first it prints its process id and waits for a line, and after the last it
does so again, so that the benchmark can read the clocks. Of a stream, it then prints the tokens' median lag.
"""

import contextlib
import http.client
import json
import os
import ssl
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from work import Call, calls

type Send = Callable[[Call], bytes]


def proxy_port() -> int | None:
    return urlsplit(os.environ.get("HTTPS_PROXY", "")).port


def connect(port: int, context: ssl.SSLContext) -> http.client.HTTPConnection:
    connection = http.client.HTTPSConnection("127.0.0.1", proxy_port() or port, context=context)
    if proxy_port():
        connection.set_tunnel("127.0.0.1", port)
    return connection


def post(connection: http.client.HTTPConnection, call: Call) -> bytes:
    connection.request("POST", call.path, call.body, call.headers)
    return connection.getresponse().read()


def pause() -> None:
    print(os.getpid(), flush=True)
    input()


def check(call: Call, answer: bytes) -> None:
    """cassetter spells JSON anew."""
    if answer != call.answer and not (answer.startswith(b"{") and json.loads(answer) == json.loads(call.answer)):
        sys.exit(f"call {call.step} got a wrong answer: {answer[:300]!r}")


@contextlib.contextmanager
def sender(port: int, library: str = "", cassette: str = "", mode: str = "none") -> Iterator[Send]:
    """Each library is imported only for its own figures, since they include the client's start."""
    with contextlib.ExitStack() as stack:
        if library == "vcrpy":
            import vcr

            stack.enter_context(vcr.use_cassette(cassette, record_mode=mode, match_on=["method", "uri", "body"]))
        if library == "cassetter":
            import cassetter

            options = {"record_mode": mode, "match_on": ["method", "uri", "body"], "intercept": ["urllib3"]}
            stack.enter_context(cassetter.use_cassette(cassette, **options))
        if library in ("cassetter", "urllib3"):
            import urllib3

            pool = urllib3.HTTPSConnectionPool("127.0.0.1", port, retries=False)
            yield lambda call: pool.urlopen("POST", call.path, call.body, call.headers).data
        else:
            connection = connect(port, ssl.create_default_context())
            yield lambda call: post(connection, call)


def send_all(port: int, work: str, count: int, every: int, *through: str) -> None:
    chosen = [call for call in calls(work, count) if call.step % every == 0]
    with sender(port, *through) as send:
        answers = [send(chosen[0])]
        pause()
        answers += map(send, chosen[1:])
    pause()
    for call, answer in zip(chosen, answers, strict=True):
        if work != "missed":
            check(call, answer)
        elif b"retape_miss" not in answer:
            sys.exit(f"call {call.step} should have missed")


def read_stream(port: int, count: int) -> None:
    connection = connect(port, ssl.create_default_context())
    connection.request("POST", "/v1/chat/completions", b'{"model": "gpt-5", "messages": [], "stream": true}')
    response = connection.getresponse()
    response.readline()
    pause()
    lines = [(time.monotonic(), line) for line in response if line.strip()]
    pause()
    if len(lines) != count - 1:
        sys.exit(f"the stream had {len(lines) + 1} tokens")
    print(statistics.median(now - json.loads(line.removeprefix(b"data: "))["sent"] for now, line in lines))


def main(port: str, work: str, count: str, every: str, *through: str) -> None:
    if work == "stream":
        read_stream(int(port), int(count))
    else:
        send_all(int(port), work, int(count), int(every), *through)


if __name__ == "__main__":
    main(*sys.argv[1:])
