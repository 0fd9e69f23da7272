import json
import threading
import time
import zlib

import aiohttp
import pytest

from retape.store.events import Ending
from support.origin import Reply, sse


def aws_event(payload):
    prelude = (len(payload) + 16).to_bytes(4) + bytes(4)
    message = prelude + zlib.crc32(prelude).to_bytes(4) + payload
    return message + zlib.crc32(message).to_bytes(4)


STREAMS = {
    "text/event-stream": [b"data: one\n\n", b": ping\n\n", b"data: t", b"wo\n\ndata: three\n\n"],
    "application/x-ndjson": [b'{"n": 1}\n', b'{"n": 2}\n{"n"', b": 3}\n"],
    "application/vnd.amazon.eventstream": [aws_event(b'{"n": 1}'), aws_event(b'{"n": 2}')],
    "text/plain; charset=utf-8": [b"caf\xc3", b"\xa9 \xf0\x9f", b"\x98\x80"],
    "audio/mpeg": [bytes(range(256)), b"\r\n0\r\n\r\n", b"\xff\xfb\0"],
}


@pytest.mark.parametrize("media_type", STREAMS)
def test_each_chunk_passes_at_once_and_replays_with_its_boundaries(wire, tls_origin, media_type):
    read = threading.Semaphore(0)

    def in_step_with_the_agent():
        for chunk in STREAMS[media_type]:
            yield chunk
            assert read.acquire(timeout=20)

    def agent(proxy):
        with proxy.httpx().stream("GET", tls_origin.url) as response:
            return [(chunk, read.release())[0] for chunk in response.iter_raw()]

    tls_origin.handler = lambda _: Reply(in_step_with_the_agent(), headers=[("content-type", media_type)])
    assert wire.round_trip(agent) == STREAMS[media_type]


def test_the_head_passes_before_the_first_chunk(wire, origin):
    headed = threading.Event()

    def agent(proxy):
        with proxy.httpx().stream("GET", origin.url) as response:
            headed.set()
            return response.read()

    origin.handler = lambda _: Reply(b"%d" % headed.wait(20) for _ in range(1))
    assert wire.round_trip(agent) == b"1"


def test_other_clients_see_the_same_chunks(wire, tls_origin):
    chunks = STREAMS["text/event-stream"]
    tls_origin.handler = lambda _: Reply(iter(chunks))

    async def agent(proxy):
        by_requests = list(proxy.requests().get(tls_origin.url, stream=True).iter_content(None))
        async with aiohttp.request("GET", tls_origin.url, proxy=proxy.url, ssl=proxy.context()) as response:
            by_aiohttp = [data async for data, _ in response.content.iter_chunks() if data]
        return by_requests, by_aiohttp, proxy.curl("-N", tls_origin.url).stdout

    assert wire.round_trip(agent) == (chunks, chunks, b"".join(chunks))


@pytest.mark.slow
def test_pace_scales_the_recorded_timing(wire, origin, monkeypatch):
    def slowly():
        for chunk in (b"a", b"b"):
            time.sleep(0.2)
            yield chunk

    def agent(proxy):
        client, began = proxy.httpx(), time.monotonic()
        with client.stream("GET", origin.url) as response:
            return [time.monotonic() - began for _ in response.iter_raw()]

    origin.handler = lambda _: Reply(slowly())
    wire.record(agent)
    recorded = [chunk.at for chunk in wire.events()[0].response.body.chunks()]
    for pace in (0.5, 1, 2):
        assert all(came >= at * pace for came, at in zip(wire.replay(agent, pace=pace), recorded, strict=True))
    monkeypatch.setattr("retape.session.scheduler.Wait", None)  # By default nothing waits, or this fails the run.
    assert len(wire.replay(agent)) == 2


@pytest.mark.parametrize(("last", "ending"), [("[DONE]", Ending.COMPLETE), ("goodbye", Ending.ABANDONED)])
def test_a_client_that_hangs_up_at_the_last_event_leaves_the_whole_event(wire, tls_origin, last, ending):
    over = threading.Event()

    def lingering(request):
        if request.path == "/next":
            return "next"
        reply = sse({"n": 1}, last)
        reply.body = (chunk for part in (reply.body, iter(over.wait, True)) for chunk in part)
        return reply

    def agent(proxy):
        lines, client = [], proxy.httpx()
        with client.stream("GET", tls_origin.url) as response:
            for line in filter(None, response.iter_lines()):
                lines.append(line)
                if last in line:
                    break
        return lines, client.get(f"{tls_origin.url}/next").text

    tls_origin.handler = lingering
    assert wire.round_trip(agent) == ([f"data: {json.dumps({'n': 1})}", f"data: {last}"], "next")
    assert wire.events()[0].ending is ending
    over.set()


def test_a_body_that_ends_with_its_connection_is_a_stream(wire, raw_origin):
    port = raw_origin(lambda sock: (sock.recv(9999), sock.sendall(b"HTTP/1.0 200 OK\r\n\r\nuntil the end")))
    assert wire.round_trip(lambda proxy: proxy.httpx().get(f"http://127.0.0.1:{port}").text) == "until the end"
    assert wire.events()[0].ending is Ending.COMPLETE
