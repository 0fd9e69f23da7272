import asyncio
import hashlib
import json
import random
import ssl

import h2.config
import h2.connection
import h2.events
import httpx
import pytest
from hyperframe.frame import GoAwayFrame

from retape.store.events import Ending
from support.origin import Reply
from support.wire import outcome


async def respond(send, *chunks, status=200, headers=()):
    await send({"type": "http.response.start", "status": status, "headers": headers})
    for chunk in chunks:
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


async def describe(scope, body, send):
    headers = [(b"link", b"</b>"), (b"link", b"</a>")]
    await respond(send, json.dumps([scope["http_version"], scope["path"], body.decode()]).encode(), headers=headers)


def posting(url, **options):
    def agent(proxy):
        response = proxy.httpx(**options).post(f"{url}/path", content=iter([b"a", b"b"]))
        return response.http_version, response.json(), response.headers.get_list("link")

    return agent


def test_a_run_recorded_over_http2_replays_over_either(wire, h2_origin):
    url = h2_origin(describe)
    answer = (["2", "/path", "ab"], ["</b>", "</a>"])
    assert wire.round_trip(posting(url, http2=True)) == ("HTTP/2", *answer)
    assert wire.replay(posting(url)) == ("HTTP/1.1", *answer)
    by_curl = wire.replay(
        lambda proxy: proxy.curl("-dab", "-Hcontent-type:", "-w%{http_version}", f"{url}/path").stdout
    )
    assert by_curl == b'["2", "/path", "ab"]2'


@pytest.mark.parametrize("tls", [True, False])
def test_a_run_recorded_over_http1_replays_over_http2(wire, start_origin, tls):
    headers = [("Link", "</b>"), ("Connection", "keep-alive"), ("Link", "</a>")]
    origin = start_origin(tls=tls, handler=lambda _: Reply(iter([b"[", b"1]"]), headers=headers))
    assert wire.record(posting(origin.url, http2=True)) == ("HTTP/1.1", [1], ["</b>", "</a>"])

    def over_http2(proxy):
        sock = proxy.tunnel(origin.port)
        if tls:
            (context := proxy.context()).set_alpn_protocols(["h2"])
            sock = context.wrap_socket(sock, server_hostname="127.0.0.1")
        (client := h2.connection.H2Connection()).initiate_connection()
        scheme, _, authority = origin.url.partition("://")
        client.send_headers(
            1, {":method": "POST", ":scheme": scheme, ":authority": authority, ":path": "/path"}.items()
        )
        client.send_data(1, b"ab", end_stream=True)
        seen = []
        with sock:
            while not any(isinstance(event, h2.events.StreamEnded) for event in seen):
                sock.sendall(client.data_to_send())
                seen += client.receive_data(sock.recv(9999))
        head = next(event.headers for event in seen if isinstance(event, h2.events.ResponseReceived))
        return head, [event.data for event in seen if getattr(event, "data", None)]

    assert wire.replay(over_http2) == ([(b":status", b"200"), (b"link", b"</b>"), (b"link", b"</a>")], [b"[", b"1]"])


def test_many_streams_share_one_connection_and_finish_in_recorded_order(wire, h2_origin):
    peers, everyone = set(), asyncio.Barrier(40)

    async def together(scope, body, send):
        peers.add(tuple(scope["client"]))
        if scope["path"] != "/first":
            await everyone.wait()
            await asyncio.sleep(random.random() / 10)
        await respond(send, scope["path"].encode())

    url = h2_origin(together)

    async def agent(proxy):
        async with httpx.AsyncClient(**proxy.options(http2=True, base_url=url)) as client:
            await client.get("/first")
            paths = [f"/{number}" for number in random.sample(range(40), 40)]
            answers = await asyncio.gather(*map(client.get, paths))
        return [answer.text for answer in answers] == paths

    assert wire.round_trip(agent)
    assert len(peers) == 1 and wire.report.matched == 41


@pytest.mark.slow
def test_bodies_larger_than_the_windows_pass_both_ways(wire, h2_origin):
    content = random.Random(2).randbytes(10 << 20)

    async def mirror(scope, body, send):
        await respond(send, *[body[at : at + (1 << 20)] for at in range(0, len(body), 1 << 20)])

    url = h2_origin(mirror)
    digest = wire.round_trip(
        lambda proxy: hashlib.sha256(proxy.httpx(http2=True).put(url, content=content).content).digest()
    )
    assert digest == hashlib.sha256(content).digest()


def test_answers_with_no_body(wire, h2_origin):
    url = h2_origin(lambda scope, _, send: respond(send, status=int(scope["path"][1:]), headers=[(b"etag", b"e")]))

    def agent(proxy):
        client = proxy.httpx(http2=True, base_url=url)
        return [
            (each.status_code, each.content) for each in (client.head("/200"), client.get("/204"), client.get("/304"))
        ]

    assert wire.round_trip(agent) == [(200, b""), (204, b""), (304, b"")]


@pytest.fixture
def scripted(raw_origin, origin_pem):
    """An HTTP/2 origin that calls `answer(connection, socket, stream)` for each request."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(origin_pem)
    context.set_alpn_protocols(["h2"])

    def start(answer):
        def serve(plain):
            (connection := h2.connection.H2Connection(h2.config.H2Configuration(False))).initiate_connection()
            with context.wrap_socket(plain, server_side=True) as sock:
                while data := sock.recv(9999):
                    for event in connection.receive_data(data):
                        if isinstance(event, h2.events.RequestReceived):
                            answer(connection, sock, event.stream_id)
                    sock.sendall(connection.data_to_send())

        return f"https://127.0.0.1:{raw_origin(serve)}"

    return start


def test_a_reset_stream_keeps_its_data_and_its_code_and_spares_the_connection(wire, scripted):
    def answer(connection, sock, stream):
        connection.send_headers(stream, [(":status", "200")])
        connection.send_data(stream, b"part", end_stream=stream > 1)
        if stream == 1:
            connection.reset_stream(stream, 11)

    url = scripted(answer)

    def agent(proxy):
        client, chunks = proxy.httpx(http2=True), []
        with pytest.raises(httpx.RemoteProtocolError) as failure, client.stream("GET", url) as response:
            chunks += response.iter_raw()
        return chunks, "error_code:11" in str(failure.value), client.get(url).text

    assert wire.round_trip(agent) == ([b"part"], True, "part")
    assert [event.ending for event in wire.events()] == [Ending.RESET, Ending.COMPLETE]


def test_a_stream_outlives_its_connections_retirement(wire, scripted):
    def answer(connection, sock, stream):
        connection.send_headers(stream, [(":status", "200")])
        sock.sendall(connection.data_to_send() + GoAwayFrame(last_stream_id=stream).serialize())
        connection.send_data(stream, b"stream %d" % stream, end_stream=True)

    url = scripted(answer)

    def agent(proxy):
        client = proxy.httpx(http2=True)
        return client.get(url).text, client.get(url).text

    assert wire.round_trip(agent) == ("stream 1", "stream 1")


def test_a_connection_that_drops_fails_its_stream(wire, scripted):
    url = scripted(lambda connection, sock, stream: sock.close())
    assert wire.round_trip(lambda proxy: outcome(proxy.httpx(http2=True).get, url)) == "RemoteProtocolError"
    assert wire.events()[0].ending in (Ending.CUT, Ending.RESET)
