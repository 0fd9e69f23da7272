"""The httptools reader against mitmproxy's: whichever reads a request must read the same one."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retape.proxy.connection import Connection
from retape.proxy.protocols.http1 import Http1Server, LenientHttp1Server
from retape.proxy.protocols.table import Port
from retape.proxy.route import Route

REFUSED = "refused"


class Transport:
    def __init__(self):
        self.sent, self.closed = b"", False

    def write(self, data):
        self.sent += data

    def close(self):
        self.closed = True

    def is_closing(self):
        return self.closed

    def pause_reading(self):
        pass

    resume_reading = pause_reading


async def feed(server, raw, size):
    connection, seen = Connection(), []
    connection.transport = Transport()

    async def handle(exchange):
        body = b""
        while data := await exchange.inbox.read():
            body += data
        seen.append((exchange.method, str(exchange.origin), exchange.target, exchange.headers, body))
        exchange.answer(200, [], b"")

    connection.attach(server(connection, Port(Route("http", ("h", 80), False), handle, lambda _: seen.append(REFUSED))))
    for start in range(0, len(raw), size):
        if not connection.transport.closed:
            connection.data_received(raw[start : start + size])
            await asyncio.sleep(0)
    return seen, connection.transport


def read(server, raw, size=1 << 20):
    return asyncio.run(feed(server, raw, size))[0]


UNUSUAL = {
    "unknown method": b"FROBNICATE /a HTTP/1.1\r\nhost: h\r\n\r\n",
    "lower-case method": b"get /a HTTP/1.1\r\nhost: h\r\n\r\n",
    "asterisk": b"OPTIONS * HTTP/1.1\r\nhost: h\r\n\r\n",
    "absolute": b"GET http://h/a?b=//c HTTP/1.1\r\nhost: h\r\n\r\n",
    "raw target": 'GET /é/{a|b}?q="ü"&%zz HTTP/1.1\r\nhost: h\r\n\r\n'.encode(),
    "two spaces": b"GET  /a  HTTP/1.1\r\nhost: h\r\n\r\n",
    "no headers": b"GET /a HTTP/1.0\r\n\r\n",
    "line feeds": b"POST /a HTTP/1.1\nhost: h\ncontent-length: 4\n\n\r\n\r\n",
    "mixed line ends": b"GET /a HTTP/1.1\r\nhost: h\n\r\n",
    "folded header": b"GET /a HTTP/1.1\r\nhost: h\r\nx: one\r\n two\r\n\r\n",
    "padded header": b"GET /a HTTP/1.1\r\nhost:h\r\nx: \t a  b \t\r\nempty:\r\n\r\n",
    "raw header": b"GET /a HTTP/1.1\r\nhost: h\r\nx: \xff\x01\r\n\r\n",
    "space before colon": b"GET /a HTTP/1.1\r\nhost: h\r\nx : y\r\n\r\n",
    "body on a GET": b"GET /a HTTP/1.1\r\nhost: h\r\ncontent-length: 2\r\n\r\nab",
    "chunk extension": b"PUT /a HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\nA;x=1\r\n0123456789\r\n000\r\n\r\n",
    "both framings": b"PUT /a HTTP/1.1\r\ncontent-length: 9\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
    "identity": b"PUT /a HTTP/1.1\r\ntransfer-encoding: identity\r\ncontent-length: 1\r\n\r\na",
    "h2c offer": b"PUT /a HTTP/1.1\r\nconnection: upgrade\r\nupgrade: h2c\r\ncontent-length: 1\r\n\r\na",
    "h2c offer, chunked": (
        b"PUT /a HTTP/1.1\r\nconnection: upgrade\r\nupgrade: h2c\r\n"
        b"transfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"
    ),
}
MALFORMED = {
    "no version": b"GET /a\r\n\r\n",
    "other protocol": b"GET /a RTSP/1.0\r\n\r\n",
    "space in target": b"GET /a b HTTP/1.1\r\n\r\n",
    "no colon": b"GET /a HTTP/1.1\r\nhost\r\n\r\n",
    "negative length": b"PUT /a HTTP/1.1\r\ncontent-length: -1\r\n\r\n",
    "two lengths": b"PUT /a HTTP/1.1\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab",
    "unknown coding": b"PUT /a HTTP/1.1\r\ntransfer-encoding: rot13\r\n\r\n",
    "bad chunk": b"PUT /a HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n",
}


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
@pytest.mark.parametrize("name", UNUSUAL)
def test_both_read_an_unusual_request_alike(name, size):
    [request] = read(Http1Server, UNUSUAL[name], size)
    assert request != REFUSED and [request] == read(LenientHttp1Server, UNUSUAL[name], size)


@pytest.mark.parametrize("name", MALFORMED)
def test_both_refuse_a_malformed_request(name):
    for server in (Http1Server, LenientHttp1Server):
        seen, transport = asyncio.run(feed(server, MALFORMED[name], 1 << 20))
        assert seen == [REFUSED] and transport.sent.startswith(b"HTTP/1.1 400 Retape")


def test_tls_sent_to_the_proxys_port_is_refused_at_once():
    assert read(Http1Server, b"\x16\x03\x01\x02\0\x01") == [REFUSED]


def test_a_requests_trailers_are_not_its_headers():
    [request] = read(Http1Server, b"PUT /a HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\nx: y\r\n\r\n")
    assert request[3:] == ([("transfer-encoding", "chunked")], b"a")


@pytest.mark.parametrize(
    ("head", "closed"),
    [
        (b"HTTP/1.1", False),
        (b"HTTP/1.1\r\nConnection: Close", True),
        (b"HTTP/1.0", True),
        (b"HTTP/1.0\r\nConnection: Keep-Alive", False),
    ],
)
def test_the_connection_stays_open_if_the_client_wants_it(head, closed):
    assert asyncio.run(feed(Http1Server, b"GET / %b\r\n\r\n" % head, 99))[1].closed is closed


@st.composite
def requests(draw):
    printable = st.characters(min_codepoint=0x21, max_codepoint=0xFF, exclude_characters="\x7f")
    method = draw(st.sampled_from(["GET", "POST", "PATCH", "QUERY", "PURGE", "x-y"]))
    names = st.text("abXY-_.!", min_size=1, max_size=5)
    headers = draw(st.lists(st.tuples(names, st.text(printable | st.sampled_from(" \t"), max_size=9)), max_size=4))
    chunks = draw(st.lists(st.binary(min_size=1, max_size=20), max_size=3))
    if draw(st.booleans()):
        headers.append(("Transfer-Encoding", "chunked"))
        body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
    else:
        headers.append(("Content-Length", len(body := b"".join(chunks))))
    lines = [
        f"{method} /{draw(st.text(printable, max_size=9))} HTTP/1.1",
        *[f"{name}:{value}" for name, value in headers],
    ]
    return draw(st.sampled_from(["\r\n", "\r\n", "\n"])).join([*lines, "", ""]).encode("latin-1") + body


@given(requests(), st.integers(1, 200))
def test_both_read_any_request_alike_however_it_arrives(raw, size):
    [request] = read(Http1Server, raw, size)
    assert request != REFUSED and [request] == read(LenientHttp1Server, raw)
