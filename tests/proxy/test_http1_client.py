import asyncio
import itertools
from unittest.mock import Mock

import pytest
from mitmproxy import http
from mitmproxy.net.http import http1

from retape.proxy import pooling
from retape.proxy.connection import Connection
from retape.proxy.exchange import text_headers
from retape.proxy.pooling import RequestHead
from retape.proxy.protocols.http1_client import Http1Upstream, parse_head
from retape.store.events import Origin

GET = RequestHead("GET", Origin("http", "example.test", 80), "/", [("Host", "example.test")], False, False)
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def opened():
    connection = Connection()
    connection.transport = transport = Mock()
    transport.is_closing = lambda: transport.close.called or transport.abort.called
    return Http1Upstream(connection, {})


def as_mitmproxy_reads(head, method):
    response = http1.read_response_head(head.splitlines())
    size = http1.expected_http_body_size(http.Request.make(method, "http://example.test/"), response)
    keeps_alive = size != -1 and not http1.connection_close(response.http_version, response.headers)
    return response.status_code, text_headers(response.headers.fields), -2 if size is None else size, keeps_alive


def test_a_head_frames_its_body_as_it_does_in_mitmproxy():
    firsts = [b"HTTP/1.1 200 OK", b"HTTP/1.0 200", b"HTTP/1.1 204 ", b"HTTP/1.1 304 Not Modified", b"HTTP/x 200 OK"]
    lengths = [b"Content-Length: 5", b"content-length:0", b"Content-Length: -1", b"Content-Length:", b"A: b\r\n c"]
    codings = [b"Transfer-Encoding: " + name for name in (b"Chunked", b"gzip, chunked", b"gzip", b"odd")] + [b"B:"]
    wishes = [b"Connection: close", b"Connection: a, keep-alive", b"C: d", b"D : \xe9\t", b"E:  f ", b"no colon"]
    for *lines, method in itertools.product(firsts, lengths, codings, wishes, ("GET", "HEAD")):
        head = (b"\r\n" if method == "GET" else b"\n").join(lines)
        try:
            expected = as_mitmproxy_reads(head, method)
        except ValueError:
            with pytest.raises(ValueError):
                parse_head(head, is_head_request=method == "HEAD")
        else:
            response, *framing = parse_head(head, is_head_request=method == "HEAD")
            assert (response.status, response.headers, *framing) == expected, head


@pytest.mark.parametrize(
    ("answer", "trailers"),
    [
        (b"HTTP/1.1 103 Hints\r\nLink: a\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 5, 5\r\n\r\nhello", []),
        (b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello", []),
        (CHUNKED + b"2;x=y\r\nhe\r\n3 \r\nllo\r\n0\r\nSum: 1\r\n\r\n", [("Sum", "1")]),
        (CHUNKED + b'2; a=b\r\nhe\r\n3 ;a = "b;c"\nllo\n000; end\r\n\r\n', []),
    ],
)
def test_an_answer_may_be_cut_into_reads_anywhere_on_one_connection(answer, trailers):
    async def run():
        upstream, client = opened(), Connection()
        for cut in range(1, len(answer)):
            assert upstream.has_room
            call = upstream.call(client, GET)
            upstream.connection.data_received(answer[:cut])
            upstream.connection.data_received(answer[cut:])
            assert call.inbox.closed and call.failure is None
            assert (call.response.status, await call.inbox.read(), call.response.trailers) == (200, b"hello", trailers)
            call.close()

    asyncio.run(run())


@pytest.mark.parametrize(
    "answer", [b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi", CHUNKED + b"2\r\nhi\r\n0\r\n\r\n"]
)
def test_bytes_after_an_answer_never_become_the_next_answer(answer):
    async def run():
        upstream = opened()
        call = upstream.call(Connection(), GET)
        upstream.connection.data_received(answer + b"HTTP/1.1 200 OK\r\n")
        assert (await call.inbox.read(), call.failure) == (b"hi", None)
        call.close()
        assert not upstream.has_room

    asyncio.run(run())


def test_a_malformed_chunk_fails_the_call_and_keeps_what_came_before():
    async def run():
        upstream = opened()
        call = upstream.call(Connection(), GET)
        upstream.connection.data_received(CHUNKED + b"2\r\nhi\r\nzz\r\n")
        assert (await call.inbox.read(), str(call.failure)) == (b"hi", "HTTP/1 protocol error")

    asyncio.run(run())


def test_a_connection_is_closed_when_idle_but_not_while_it_waits_for_an_answer(monkeypatch):
    monkeypatch.setattr(pooling, "_IDLE_SECONDS", 0.01)

    async def run():
        upstream = opened()
        call = upstream.call(Connection(), GET)
        await asyncio.sleep(0.05)
        upstream.connection.data_received(b"HTTP/1.1 204 No Content\r\n\r\n")
        call.close()
        assert not upstream.connection.transport.close.called
        async with asyncio.timeout(30):
            while not upstream.connection.transport.close.called:
                await asyncio.sleep(0.01)

    asyncio.run(run())
