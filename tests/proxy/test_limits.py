import contextlib
import gzip
import itertools
import threading
import time

import pytest

from retape.errors import LimitError
from retape.proxy.exchange import HEAD_LIMIT
from support.origin import Reply
from support.wire import outcome, read_until

BLOCK = bytes(1 << 20)
BUFFERS = 64
"""Megabytes: more than the sockets on the way can hold."""


def fails_the_run(run, agent, match):
    """What the agent saw, in a run that must fail."""
    seen = []
    with pytest.raises(LimitError, match=match):
        run(lambda proxy: seen.append(agent(proxy)))
    return seen[0]


def test_headers_far_larger_than_real_ones_pass(wire, raw_origin):
    value = "v" * 90_000
    answer = f"HTTP/1.1 200 OK\r\nx-large: {value}\r\ncontent-length: 0\r\n\r\n".encode()
    url = f"http://127.0.0.1:{raw_origin(lambda sock: (read_until(sock, b'\r\n\r\n'), sock.sendall(answer)))}"
    assert wire.round_trip(lambda proxy: proxy.httpx().get(url, headers={"x-large": value}).headers["x-large"]) == value


def test_a_head_past_the_limit_is_refused_in_both_modes(wire, tls_origin):
    def agent(proxy):
        response = proxy.httpx().get(tls_origin.url, headers={"x-large": "v" * HEAD_LIMIT})
        return response.status_code, "limit of 256 KB" in response.text

    wire.record(lambda _: None)
    assert fails_the_run(wire.replay, agent, "256 KB") == fails_the_run(wire.record, agent, "256 KB") == (431, True)
    assert not tls_origin.requests


@pytest.mark.parametrize(("times", "seen"), [(1, 431), (3, "Error")])
def test_a_head_past_the_limit_is_refused_over_http2(wire, h2_origin, times, seen):
    url, headers = h2_origin(None), [("x-large", "a" * 4000)] * 70 * times
    agent = lambda proxy: outcome(lambda: proxy.httpx(http2=True).get(url, headers=headers).status_code)  # noqa: E731
    assert str(fails_the_run(wire.record, agent, "256 KB")).endswith(str(seen))


def test_an_answers_head_past_the_limit_fails_the_recording(wire, origin):
    origin.handler = lambda _: Reply(headers=[("x-large", "v" * HEAD_LIMIT)])
    assert "256 KB" in fails_the_run(
        wire.record, lambda proxy: proxy.httpx().get(origin.url).text, "an answer's headers"
    )


def test_a_request_that_expands_past_the_limit_is_refused(wire, origin, monkeypatch):
    monkeypatch.setattr("retape.proxy.codings.DECODED_REQUEST_LIMIT", 2 << 20)
    bomb = {"content": gzip.compress(BLOCK * 3), "headers": {"content-encoding": "gzip"}}
    wire.record(lambda _: None)
    for run in (wire.replay, wire.record):
        assert "limit of 2 MB" in fails_the_run(run, lambda proxy: proxy.httpx().post(origin.url, **bomb).text, "2 MB")


def test_json_that_is_too_deep_is_compared_as_bytes(wire, origin):
    def sending(core):
        body = b"[" * 100_000 + core + b"]" * 100_000
        return lambda proxy: proxy.httpx().post(origin.url, content=body).status_code

    origin.handler = lambda _: "ok"
    assert wire.round_trip(sending(b"1,2")) == 200
    assert wire.replay(sending(b"1, 2"), diverges=True) == 400


def stalled(counter):
    """The count, once it has stopped growing."""
    before = -1
    while before != (before := len(counter)) or not counter:
        time.sleep(0.3)
    return before


def counted(counter, most=BUFFERS * 2):
    for _ in range(most):
        counter.append(None)
        yield BLOCK


def test_a_slow_reader_holds_the_origin_back(wire, origin):
    sent = []
    origin.handler = lambda _: Reply(counted(sent))

    def agent(proxy):
        with proxy.httpx().stream("GET", origin.url):
            return stalled(sent)

    assert wire.record(agent) < BUFFERS


def test_a_slow_origin_holds_the_upload_back(wire, raw_origin):
    sent, held, done = [], [], threading.Event()
    port = raw_origin(lambda _: (held.append(stalled(sent)), done.set()))

    def agent(proxy):
        with contextlib.suppress(Exception):
            proxy.httpx().put(
                f"http://127.0.0.1:{port}", content=itertools.takewhile(lambda _: not held, counted(sent))
            )

    wire.record(agent)
    assert done.wait(30) and held[0] < BUFFERS
