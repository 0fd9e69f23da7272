import socket

import pytest

from support.origin import Reply
from support.wire import read_until


def test_answers_with_no_body_keep_their_length_and_their_connection(wire, tls_origin):
    replies = {
        "/head": Reply(b"", 200, [("content-length", "1234"), ("content-encoding", "gzip")]),
        "/stream": Reply(iter([b"never sent"])),
        "/204": Reply(b"", 204),
        "/304": Reply(b"", 304, [("content-length", "77"), ("etag", '"v1"')]),
        "/empty": Reply(b""),
    }
    tls_origin.handler = lambda request: replies[request.path]

    def agent(proxy):
        client = proxy.httpx(base_url=tls_origin.url)
        answers = [client.head("/head"), client.head("/stream"), *map(client.get, ("/204", "/304", "/empty"))]
        return [(each.status_code, each.headers.get("content-length"), each.content) for each in answers]

    expected = [(200, "1234", b""), (200, None, b""), (204, None, b""), (304, "77", b""), (200, "0", b"")]
    assert wire.round_trip(agent) == expected
    assert tls_origin.connections == 1


def test_a_client_that_expects_100_continue_gets_it(wire, origin):
    def agent(proxy):
        sock = proxy.tunnel(origin.port)
        sock.sendall(b"PUT / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n")
        interim = read_until(sock, b"\r\n\r\n")
        sock.sendall(b"body")
        return interim, read_until(sock, b"}").endswith(b'"body": "body"}')

    assert wire.round_trip(agent) == (b"HTTP/1.1 100 Continue\r\n\r\n", True)


def test_an_origins_interim_answers_are_skipped(wire, raw_origin):
    interim = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n"

    def serve(sock):
        sock.recv(9999)
        for byte in interim + b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok":
            sock.sendall(bytes([byte]))

    port = raw_origin(serve)
    assert wire.round_trip(lambda proxy: proxy.httpx().get(f"http://127.0.0.1:{port}").text) == "ok"


def test_each_hop_of_a_redirect_is_an_event(wire, origin, tls_origin):
    origin.handler = lambda _: Reply(b"", 307, [("location", f"{tls_origin.url}/there")])
    answer = wire.round_trip(lambda proxy: proxy.requests().post(f"{origin.url}/here", data="kept").json())
    assert answer == {"method": "POST", "target": "/there", "body": "kept"}
    assert [event.request.url for event in wire.events()] == [f"{origin.url}/here", f"{tls_origin.url}/there"]


def test_repeated_headers_keep_their_order_and_spelling(wire, origin):
    sent = [("Link", "</b>"), ("X-Empty", ""), ("link", "</a>"), ("X-Name", "caf\xe9")]
    origin.handler = lambda _: Reply(b"", 299, sent)

    def agent(proxy):
        response = proxy.httpx().get(origin.url, headers=[("x-tag", "2"), ("x-tag", "1")])
        return response.status_code, [(name.decode(), value.decode("latin-1")) for name, value in response.headers.raw]

    assert wire.round_trip(agent) == (299, [*sent, ("content-length", "0")])
    assert origin.requests[0].headers.get_all("x-tag") == ["2", "1"]


def test_cookies_are_set_in_order_and_sent_back(wire, origin):
    origin.handler = lambda _: Reply(b"", 200, [("set-cookie", "b=first-value; Path=/"), ("set-cookie", "a=other")])

    def agent(proxy):
        client = proxy.httpx()
        names = [line.partition("=")[0] for line in client.get(origin.url).headers.get_list("set-cookie")]
        return names, client.get(f"{origin.url}/again").request.headers["cookie"].count("=")

    assert wire.round_trip(agent) == (["b", "a"], 2)
    assert sorted(origin.requests[1].headers["cookie"].split("; ")) == ["a=other", "b=first-value"]


def test_each_range_gets_its_own_part(wire, origin):
    def part(request):
        first, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
        return Reply(b"0123456789"[first : last + 1], 206, [("content-range", f"bytes {first}-{last}/10")])

    def fetching(*ranges):
        return lambda proxy: [proxy.curl("-r", each, origin.url).stdout for each in ranges]

    origin.handler = part
    assert wire.round_trip(fetching("0-3", "8-9")) == [b"0123", b"89"]
    assert b"retape_miss" in wire.replay(fetching("0-4"), diverges=True)[0]


def test_a_chunked_upload_matches_however_it_is_cut(wire, tls_origin):
    def sending(content):
        return lambda proxy: proxy.httpx().post(tls_origin.url, content=content).json()["body"]

    assert wire.record(sending(iter([b"ab", b"cd"]))) == "abcd"
    assert wire.replay(sending(iter([b"a", b"bcd"]))) == wire.replay(sending(b"abcd")) == "abcd"


def test_an_upload_matches_with_a_new_boundary_but_not_with_other_content(wire, origin):
    def uploading(content):
        return lambda proxy: proxy.requests().post(origin.url, files={"file": ("a.bin", content)}).status_code

    assert wire.round_trip(uploading(b"\0\xff")) == 200
    assert wire.replay(uploading(b"\0\xfe"), diverges=True) == 400


def test_trailers_follow_a_chunked_answer(wire, origin):
    origin.handler = lambda _: Reply(iter([b"data"]), trailers=[("x-checksum", "7")])
    raw = wire.round_trip(lambda proxy: proxy.curl("--raw", origin.url).stdout)
    assert raw == b"4\r\ndata\r\n0\r\nx-checksum: 7\r\n\r\n"


def test_polling_gets_each_answer_once_and_in_order(wire, origin):
    states = iter(["queued", "running", "done"])
    origin.handler = lambda _: next(states)

    def polling(times):
        return lambda proxy: [proxy.httpx().get(origin.url).text for _ in range(times)]

    assert wire.round_trip(polling(3)) == ["queued", "running", "done"]
    assert "retape_miss" in wire.replay(polling(4), diverges=True)[3]
    assert len(origin.requests) == 3


@pytest.mark.parametrize("tls", [False, True])
def test_an_ipv6_literal(wire, start_origin, tls):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    origin = start_origin(host="::1", tls=tls)
    assert wire.round_trip(lambda proxy: proxy.requests().get(f"{origin.url}/six").json()["target"]) == "/six"
    assert wire.events()[0].request.url == f"{origin.url}/six"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_international_host_name_is_one_host_in_both_spellings(wire, origin, scheme):
    wire.record(lambda proxy: proxy.httpx().get(f"{scheme}://Bücher.test/straße?q=é"), origin.as_proxy)
    url = f"{scheme}://xn--bcher-kva.test/stra%C3%9Fe?q=%C3%A9"
    assert wire.events()[0].request.url == url
    assert wire.replay(lambda proxy: proxy.curl("-f", url).returncode) == 0


def test_the_origin_sees_one_connection_for_each_of_the_agents(wire, origin):
    def agent(proxy):
        for client in (proxy.httpx(), proxy.httpx()):
            client.get(origin.url), client.get(origin.url)

    wire.record(agent)
    assert origin.connections == 2


def test_an_http_1_0_client_gets_a_stream_with_no_chunks(wire, origin):
    origin.handler = lambda _: Reply(iter([b"one", b"two"]))
    assert wire.round_trip(lambda proxy: proxy.curl("--http1.0", "--raw", origin.url).stdout) == b"onetwo"


def test_pipelined_requests_are_answered_in_order(wire, origin):
    origin.handler = lambda request: request.path + request.body.decode()

    def agent(proxy):
        sock = proxy.tunnel(origin.port)
        sock.sendall(
            b"POST /a HTTP/1.1\r\nhost: h\r\ncontent-length: 1\r\n\r\n!\r\n\r\n"
            b"GET /b HTTP/1.1\r\nhost: h\r\n\r\nGET /c HTTP/1.1\r\nhost: h\r\nconnection: close\r\n\r\n"
        )
        return [answer.rpartition(b"\n")[2] for answer in read_until(sock).split(b"HTTP/1.1 200")[1:]]

    assert wire.round_trip(agent) == [b"/a!", b"/b", b"/c"]
