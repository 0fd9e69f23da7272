"""Real agent traffic through the installed command. One loopback origin stands in for every host."""

import json
import pickle
import re
import sys
from urllib.parse import urlsplit

import pytest

from support import corpus
from support.command import Command, clean_environment
from support.origin import Origin, Reply

pytestmark = pytest.mark.slow

AGENT = """
    import http.client, os, pickle, ssl, sys
    from urllib.parse import urlsplit

    proxy, context, connections, answers = urlsplit(os.environ["HTTPS_PROXY"]), ssl.create_default_context(), {}, []
    for method, url, headers, body in pickle.load(open(sys.argv[1], "rb")):
        parts = urlsplit(url)
        if (connection := connections.get(parts[:2])) is None:
            if parts.scheme == "https":
                connection = http.client.HTTPSConnection(proxy.hostname, proxy.port, context=context)
            else:
                connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
            connection.set_tunnel(parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
            connections[parts[:2]] = connection
        connection.putrequest(method, "/" + url.split("/", 3)[3], skip_accept_encoding=True)
        for name, value in headers:
            connection.putheader(name, value)
        connection.putheader("content-length", len(body))
        connection.endheaders(body)
        answer = connection.getresponse()
        answers.append((answer.status, answer.reason, answer.getheaders(), answer.read()))
    pickle.dump(answers, open("answers", "wb"))
"""
FRAMING = ("connection", "content-encoding", "content-length", "host", "keep-alive", "transfer-encoding")
PLACEHOLDER = re.compile(rb"RetapeSecret|Rtp[ACEG]|7e7a9e5e")


def unframed(headers):
    return [(name, value) for name, value in headers if name.lower() not in FRAMING]


def as_sent(exchange):
    # Calls to localhost do not go through a corporate proxy, so they would not reach the origin.
    url = re.sub(r"(?<=://)(localhost|127\.0\.0\.1)\b", "local.test", exchange.url)
    return exchange.method, url, unframed(exchange.request_headers), exchange.request_body


class Pairs(list):
    pass


class Number(str):
    pass


def respelled(body, change):
    """`body` after `change` has seen every value in it, or None if it is not JSON. Numbers keep their digits."""

    def spell(value):
        value = change(value)
        if isinstance(value, Pairs):
            return "{" + " , ".join(f"{json.dumps(name)}:{spell(member)}" for name, member in value) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(spell, value)) + "]"
        return value if isinstance(value, Number) else json.dumps(value)

    try:
        return spell(json.loads(body, object_pairs_hook=Pairs, parse_float=Number)).encode()
    except ValueError:
        return None


def reordered(method, url, headers, body):
    return method, url, headers, respelled(body, lambda v: Pairs(v[::-1]) if isinstance(v, Pairs) else v) or body


def changed(number, method, url, headers, body):
    """One string gets a suffix: a different one from request to request, and the URL if the body has none."""
    strings = []
    respelled(body, lambda value: strings.append(value) or value if type(value) is str else value)
    if not strings:
        return method, re.sub(r"(\?|$)", r"-changed\1", url, count=1), headers, body
    chosen = iter(range(len(strings)))

    def change(value):
        return value + " changed" if type(value) is str and next(chosen) == number % len(strings) else value

    return method, url, headers, respelled(body, change)


class Recording:
    def __init__(self, retape, origin):
        self.retape, self.origin = retape, origin
        self.exchanges = [exchange for _, exchange in corpus.http_exchanges()]
        self.requests = [*map(as_sent, self.exchanges)]
        self.agent = [sys.executable, str(retape.write("agent.py", AGENT)), "requests"]
        origin.handler = self.answer
        self.live = self.send(retape.record, self.requests, env=origin.as_proxy)[1]

    def answer(self, request):
        exchange = self.exchanges[len(self.origin.requests) - 1]
        body = iter(exchange.response_chunks) if exchange.is_event_stream else exchange.response_body
        return Reply(body, exchange.status, unframed(exchange.response_headers))

    def send(self, run, requests, **options):
        (self.retape.folder / "requests").write_bytes(pickle.dumps(requests))
        done = run(self.agent, **options)
        return done, pickle.loads((self.retape.folder / "answers").read_bytes())

    def replay(self, requests, expect=0):
        connections = self.origin.connections
        done, answers = self.send(self.retape.replay, requests, expect=expect)
        assert self.origin.connections == connections
        return done.report, answers


@pytest.fixture(scope="module")
def recording(tmp_path_factory, retape_home, origin_authority):
    settings = {"RETAPE_HOME": str(retape_home), "RETAPE_UPSTREAM_CA": str(origin_authority.certificate)}
    origin = Origin(origin_authority)
    yield Recording(Command(tmp_path_factory.mktemp("corpus"), clean_environment() | settings), origin)
    origin.stop()


def test_recording_changes_nothing_in_either_direction(recording):
    assert len(recording.exchanges) == 1057
    for exchange, seen, (status, _, headers, body) in zip(
        recording.exchanges, recording.origin.requests, recording.live, strict=True
    ):
        parts = urlsplit(exchange.url)
        assert (seen.method, seen.path, seen.body) == (exchange.method, parts.path, exchange.request_body)
        assert (status, body) == (exchange.status, exchange.response_body)
        assert unframed(headers) == unframed(exchange.response_headers)


@pytest.mark.parametrize("spelling", [lambda *request: request, reordered], ids=["as recorded", "keys reordered"])
def test_every_exchange_replays_byte_for_byte(recording, spelling):
    report, answers = recording.replay([spelling(*request) for request in recording.requests])
    assert (report["verdict"], report["matched"]) == ("matched", 1057)
    redacted = 0
    for live, replayed in zip(recording.live, answers, strict=True):
        assert replayed[:2] == live[:2]
        if PLACEHOLDER.search(replayed[3]):
            redacted += 1
        else:
            assert replayed[3] == live[3]
            for pair, was in zip(unframed(replayed[2]), unframed(live[2]), strict=True):
                assert pair == was or (pair[0] == was[0] and PLACEHOLDER.search(pair[1].encode()))
    assert redacted <= 10


def test_no_request_is_answered_once_one_string_in_it_is_changed(recording):
    requests = [changed(number, *request) for number, request in enumerate(recording.requests)]
    report, answers = recording.replay(requests, expect=123)
    answered = [request[1] for request, answer in zip(requests, answers, strict=True) if "Retape" not in answer[1]]
    assert (answered, report["matched"]) == ([], 0)
