import asyncio
import socket
import ssl
import threading

import aiohttp
import anthropic
import httpx
import openai
import pytest
import requests

from retape.store.events import Ending
from support.origin import CUT, RESET, Reply
from support.wire import outcome


def by_every_client(url):
    async def by_aiohttp(proxy):
        try:
            async with aiohttp.request("POST", url, proxy=proxy.url, ssl=proxy.context()) as response:
                return await response.read()
        except aiohttp.ClientError as error:
            return type(error).__name__

    def agent(proxy):
        return {
            "httpx": outcome(proxy.httpx(http2=True).post, url),
            "requests": outcome(proxy.requests().post, url),
            "aiohttp": asyncio.run(by_aiohttp(proxy)),
            "curl": proxy.curl("-d", "", url).returncode,
        }

    return agent


def fails_in_every_client(wire, url):
    seen = wire.round_trip(by_every_client(url))
    assert issubclass(getattr(httpx, seen["httpx"]), httpx.TransportError)
    assert issubclass(getattr(requests.exceptions, seen["requests"]), requests.RequestException)
    assert issubclass(getattr(aiohttp, seen["aiohttp"]), aiohttp.ClientError)
    assert seen["curl"] in (18, 52, 56)
    return seen


def endings(wire):
    return {event.ending for event in wire.events()}


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_refused_connection_is_an_event(wire, closed_port, scheme):
    fails_in_every_client(wire, f"{scheme}://127.0.0.1:{closed_port}/pay")
    assert endings(wire) == {Ending.REFUSED}
    assert {event.request.path for event in wire.events()} == {"/pay"}
    assert "connection refused" in wire.warnings[0]


def test_a_name_that_does_not_resolve_is_an_event(wire, monkeypatch):
    resolve = socket.getaddrinfo

    def without_asking_a_server(host, *arguments, **options):
        if host == "nowhere.invalid":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", without_asking_a_server)
    fails_in_every_client(wire, "https://nowhere.invalid/")
    assert endings(wire) == {Ending.DNS}


def test_an_origin_that_does_not_speak_tls_is_an_event(wire, raw_origin):
    port = raw_origin(lambda sock: (sock.recv(9999), sock.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")))
    fails_in_every_client(wire, f"https://127.0.0.1:{port}/")
    assert endings(wire) == {Ending.TLS}


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (lambda: RESET, Ending.RESET),
        (lambda: CUT, Ending.CUT),
        (lambda: Reply(iter([b"half", RESET])), Ending.RESET),
        (lambda: Reply(iter([b"half", CUT])), Ending.CUT),
        (lambda: Reply(iter([b"half", CUT]), headers=[("content-length", "9")]), Ending.CUT),
    ],
    ids=["reset", "closed", "stream reset", "stream cut", "body cut"],
)
@pytest.mark.slow
def test_an_origin_that_breaks_off_looks_as_it_does_with_no_proxy(wire, start_origin, tls, reply, ending):
    origin = start_origin(tls=tls, handler=lambda _: reply())
    trusted = ssl.create_default_context(cafile=origin.authority.certificate)
    directly = outcome(httpx.post, origin.url, verify=trusted, trust_env=False, timeout=60)
    assert fails_in_every_client(wire, origin.url)["httpx"] == directly
    assert endings(wire) == {ending}


@pytest.mark.parametrize("breaks", [CUT, RESET])
def test_what_came_before_the_break_still_arrives(wire, tls_origin, breaks):
    def agent(proxy):
        chunks = []
        with proxy.httpx().stream("GET", tls_origin.url) as response, pytest.raises(httpx.TransportError):
            chunks += response.iter_raw()
        return chunks

    tls_origin.handler = lambda _: Reply(iter([b"one", b"two", breaks]))
    assert wire.round_trip(agent) == [b"one", b"two"]


def test_an_answer_that_is_not_http_is_a_failure(wire, raw_origin):
    port = raw_origin(lambda sock: (sock.recv(9999), sock.sendall(b"SSH-2.0-private words\r\n\r\n"), sock.recv(1)))
    assert (
        wire.round_trip(lambda proxy: outcome(proxy.httpx().get, f"http://127.0.0.1:{port}")) == "RemoteProtocolError"
    )
    assert wire.events()[0].detail == "Cannot parse HTTP response"


@pytest.mark.parametrize("path", ["/silent", "/stalls"])
@pytest.mark.slow
def test_a_client_that_timed_out_times_out_again_and_its_retry_is_answered(wire, origin, path):
    over, tries = threading.Event(), iter([False, True])

    def handler(request):
        if next(tries):
            return "at last"
        return (
            over.wait() and CUT if request.path == "/silent" else Reply(c or (over.wait() and CUT) for c in (b"a", b""))
        )

    def agent(proxy):
        client = proxy.httpx(base_url=origin.url)
        return outcome(client.get, path, timeout=httpx.Timeout(60, read=1)), client.get(path).text

    origin.handler = handler
    assert wire.round_trip(agent) == ("ReadTimeout", "at last")
    assert [event.ending for event in wire.events()] == [Ending.ABANDONED, Ending.COMPLETE]
    over.set()


@pytest.mark.slow
def test_a_host_that_never_shakes_hands_is_a_time_out(wire, raw_origin):
    port = raw_origin(lambda sock: [*iter(lambda: sock.recv(9999), b"")])

    def agent(proxy):
        return outcome(proxy.httpx(http2=True).get, f"https://127.0.0.1:{port}", timeout=httpx.Timeout(60, read=0.5))

    assert wire.round_trip(agent) == "ReadTimeout"
    assert endings(wire) == {Ending.ABANDONED}


def test_the_loser_of_a_race_is_cancelled_again(wire, origin):
    arrived, over = threading.Event(), threading.Event()

    def handler(request):
        if request.path == "/slow":
            arrived.set()
            over.wait()
        return request.path if arrived.wait(20) else CUT

    async def agent(proxy):
        async with httpx.AsyncClient(**proxy.options(base_url=origin.url)) as client:
            calls = [asyncio.create_task(client.get(path)) for path in ("/slow", "/fast")]
            [winner], [loser] = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            loser.cancel()
            return winner.result().text, (await client.get("/after")).text

    origin.handler = handler
    assert wire.round_trip(agent) == ("/fast", "/after")
    over.set()


def test_an_origin_that_refuses_an_upload_early_is_heard(wire, raw_origin):
    refusal = b"HTTP/1.1 413 Too Large\r\ncontent-length: 3\r\nconnection: close\r\n\r\nbig"
    port = raw_origin(lambda sock: (sock.recv(100), sock.sendall(refusal)))

    def agent(proxy):
        response = proxy.httpx().put(f"http://127.0.0.1:{port}", content=bytes(8 << 20))
        return response.status_code, response.text

    assert wire.round_trip(agent) == (413, "big")


def ask_openai(proxy, url):
    client = openai.OpenAI(api_key="key", base_url=url, max_retries=3)
    return client.chat.completions.create(model="m", messages=[]).choices[0].message.content


def ask_anthropic(proxy, url):
    client = anthropic.Anthropic(api_key="key", base_url=url, max_retries=3)
    return client.messages.create(model="m", max_tokens=9, messages=[]).content[0].text


@pytest.mark.parametrize("ask", [ask_openai, ask_anthropic])
@pytest.mark.slow
def test_an_sdks_retries_replay_in_sequence(wire, tls_origin, monkeypatch, ask):
    at_once = [("retry-after-ms", "1")]
    answer = {"choices": [{"message": {"content": "yes"}}], "content": [{"type": "text", "text": "yes"}]}
    replies = iter([RESET, Reply({}, 429, at_once), Reply({}, 500, at_once), answer])
    tls_origin.handler = lambda _: next(replies)

    def agent(proxy):
        for name, value in {"https_proxy": proxy.url, "no_proxy": "", "SSL_CERT_FILE": proxy.ca}.items():
            monkeypatch.setenv(name, value)
        return ask(proxy, tls_origin.url)

    assert wire.round_trip(agent) == "yes"
    assert [event.response and event.response.status for event in wire.events()] == [None, 429, 500, 200]
    assert (wire.report.matched, len(tls_origin.requests)) == (4, 4)
