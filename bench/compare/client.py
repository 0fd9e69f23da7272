"""Sends the work over one keep-alive HTTPS connection, and checks every answer.

Usage: client.py PORT WORK COUNT EVERY [VCRPY-CASSETTE]

It sends one call in EVERY. After the first it prints its process id and waits for a line, and after the last it
does so again, so that the benchmark can read the clocks. With WORK `ticks` it prints a stream's median lag.
"""

import contextlib
import http.client
import json
import os
import ssl
import statistics
import sys
import time
from urllib.parse import urlsplit

from work import calls


def connect(port: int) -> http.client.HTTPConnection:
    context = ssl.create_default_context()
    if not (proxy := urlsplit(os.environ.get("HTTPS_PROXY", ""))).port:
        return http.client.HTTPSConnection("127.0.0.1", port, context=context)
    connection = http.client.HTTPSConnection("127.0.0.1", proxy.port, context=context)
    connection.set_tunnel("127.0.0.1", port)
    return connection


def pause() -> None:
    print(os.getpid(), flush=True)
    input()


def send(port: int, work: str, count: int, every: int) -> None:
    chosen = [call for call in calls(work, count) if call.step % every == 0]
    connection = connect(port)
    for call in chosen:
        connection.request("POST", call.path, call.body, call.headers)
        if (answer := connection.getresponse().read()) != call.answer:
            sys.exit(f"call {call.step} got a wrong answer: {answer[:300]!r}")
        if call is chosen[0]:
            pause()
    pause()


def lag(port: int) -> float:
    connection = connect(port)
    connection.request("GET", "/ticks")
    lines = ((time.monotonic(), line) for line in connection.getresponse() if line.strip())
    return statistics.median(now - json.loads(line.removeprefix(b"data: "))["sent"] for now, line in lines)


def main(port: str, work: str, count: str, every: str, cassette: str = "") -> None:
    if work == "ticks":
        print(lag(int(port)))
        return
    with contextlib.ExitStack() as stack:
        if cassette:
            import vcr

            stack.enter_context(vcr.use_cassette(cassette, record_mode="none", match_on=["method", "uri", "body"]))
        send(int(port), work, int(count), int(every))


if __name__ == "__main__":
    main(*sys.argv[1:])
