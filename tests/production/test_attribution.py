"""Whose call it is, and the bounds on memory, with no sockets."""

import asyncio
import contextlib
import gzip
import json
from types import SimpleNamespace
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retape.production import archive, attribution
from retape.production.archive import Archive
from retape.production.attribution import Attribution
from retape.production.monitor import Drop, Monitor
from retape.production.spec import PerRequestSpec, Published
from retape.production.trace_context import TraceContext, traced
from retape.proxy.exchange import Exchange
from retape.settings.schema import Settings
from retape.store.body import Body

TRACE, KEY = "4bf92f3577b34da6a3ce929d0e0e4736", "00000000000000a1"
PARENT = ("traceparent", f"00-{TRACE}-00f067aa0ba902b7-00")


class Unconnected(Exchange):
    def __init__(self, target, headers=(), sent=b""):
        super().__init__(SimpleNamespace(throttle=None), None, "GET", f"http://api.test{target}", list(headers))
        self.body = Body.of(sent) if sent else None
        self.inbox.close()

    def start(self, *arguments, **options):
        pass

    write = end = abort = detach = start


class Server:
    def __init__(self, folder):
        self.monitor, self.runs = Monitor(lambda *arguments, **fields: None), []
        self.archive = Archive(PerRequestSpec(str(folder), Published("", 1, 2)), Settings(), self.monitor)
        self.archive._task.cancel()
        self.archive.submit = self.runs.append
        self.attribution = Attribution(self.archive, self.monitor)
        self.attribution.end_startup()

    @contextlib.asynccontextmanager
    async def request(self, number, headers=(), sent=b"", target="/", reply=b"ok"):
        """Gives the headers that the server gets."""
        headers, trace = traced(list(headers), key := f"{number:016x}")
        with self.attribution.request(exchange := Unconnected(target, headers, sent), key, trace):
            yield headers
            await answer(exchange, reply)

    async def call(self, target, headers=(), body=b"ok", answer_headers=(), sent=b""):
        with self.attribution.call(exchange := Unconnected(target, headers, sent)):
            await answer(exchange, body, answer_headers)

    def closed(self):
        self.attribution.close_all()
        return [([call.target for call in run.calls], bool(+run.doubts)) for run in self.runs]


async def answer(exchange, body, headers=()):
    exchange.begin(200, "", list(headers), len(body))
    await exchange.finish([body], [])


@pytest.fixture
def story(tmp_path):
    async def tell(steps):
        await steps(server := Server(tmp_path))
        return server, server.closed()

    return lambda steps: asyncio.run(tell(steps))


def test_two_requests_of_one_trace_are_told_apart_by_tracestate_and_never_by_a_guess(story):
    async def steps(server):
        async with server.request(1, [PARENT]) as one, server.request(2, [PARENT]) as two, server.request(3) as three:
            await server.call("/two", two)
            await server.call("/one", one)
            await server.call("/either", [PARENT])
            await server.call("/three", three[:1])

    assert story(steps)[1] == [(["/one"], True), (["/two"], True), (["/three"], False)]


def test_a_late_call_goes_to_no_later_request_of_its_trace(story):
    async def steps(server):
        async with server.request(1, [PARENT]) as first:
            pass
        server.attribution.close_all()
        async with server.request(2, [PARENT]):
            await server.call("/late", first)
            await server.call("/late-with-no-state", [PARENT])

    server, runs = story(steps)
    assert runs == [([], False), ([], True)] and server.monitor.counts["late_calls"] == 1


ANN, BOB = "Ann wants to return her shoes", 'Bob asks: "où est mon colis?"\n\U0001f4e6 Merci'
IN_HANDLER = ("retape-in-handler", "1")
FORM = ("content-type", "application/x-www-form-urlencoded")


def said(*texts, **options):
    return json.dumps({"model": "gpt-4o-mini", "input": texts}, **options).encode()


@pytest.mark.parametrize(
    "brought",
    [
        {"sent": said(BOB, ensure_ascii=False)},
        {"sent": BOB.encode()},
        {"sent": f"a=1&text={quote_plus(BOB)}".encode(), "headers": [FORM]},
        {"target": f"/ask?q={quote_plus(BOB)}"},
    ],
)
@pytest.mark.parametrize("sent", [said(BOB), said(ANN, f"Translate:\n{BOB}"), said(json.dumps([BOB]))])
def test_a_worker_s_call_for_another_request_is_in_no_cassette_and_marks_both(story, brought, sent):
    async def steps(server):
        async with server.request(1, sent=said(ANN)) as ann, server.request(2, **brought):
            await server.call("/own", ann, sent=said(ANN))
            await server.call("/shared", [*ann, IN_HANDLER], sent=sent)

    server, runs = story(steps)
    assert runs == [(["/own"], True), ([], True)] and server.monitor.counts["unattributed_calls"] == 1


@pytest.mark.parametrize("source", ["its own request", "an answer", "an earlier call", "chance"])
def test_text_that_another_request_brought_too_casts_no_doubt_if_it_has_another_source(story, source):
    text = "thank you" if source == "chance" else BOB

    async def steps(server):
        await server.call("/earlier", sent=said(f"Example: {text}" if source == "an earlier call" else ""))
        own = said(f"I quote {text} to you" if source == "its own request" else ANN)
        async with server.request(1, sent=own) as ann, server.request(2, sent=said(text)):
            await server.call("/read", ann, said(text if source == "an answer" else ""))
            await server.call("/send", ann, sent=said(text))

    assert story(steps)[1] == [(["/read", "/send"], False), ([], False)]


@pytest.mark.parametrize(
    ("headers", "sent", "alone", "believed"),
    [
        ([], said("42"), False, False),
        ([], said("42"), True, True),
        ([IN_HANDLER], said("42"), False, True),
        ([], said(ANN), False, True),
        ([], said("They are on their way back"), False, True),
    ],
)
def test_a_call_after_the_response_needs_more_than_the_context_among_other_requests(
    story, headers, sent, alone, believed
):
    async def steps(server):
        async with server.request(1, sent=said(ANN), reply=said("They are on their way back")) as ann:
            pass
        async with contextlib.nullcontext() if alone else server.request(2, sent=b'{"user": 42}'):
            await server.call("/after", [*ann, *headers], sent=sent)

    expected = [(["/after"], False), ([], False)] if believed else [([], True), ([], True)]
    assert story(steps)[1] == expected[: 2 - alone]


def test_once_a_worker_has_shown_itself_only_its_calls_with_the_request_s_own_text_stay(story):
    async def steps(server):
        async with server.request(1, sent=said(ANN)) as ann, server.request(2, sent=b'{"user": 42}'):
            await server.call("/own", ann, sent=said(ANN))
            await server.call("/users/42", ann)
        await server.call("/users/43", ann)

    assert story(steps)[1] == [(["/own"], True), ([], True)]


def test_a_worker_whose_request_is_closed_or_has_no_cassette_marks_those_it_may_serve(story):
    async def steps(server):
        async with server.request(1) as first:
            pass
        server.attribution.close_all()
        async with server.request(2):
            await server.call("/late", first)
        server.attribution.close_all()
        async with server.request(3, sent=said(ANN)), server.request(4, sent=said(BOB)):
            await server.call("/started-by-a-health-check", traced([], "0" * 16)[0], sent=said(BOB))

    assert story(steps)[1] == [([], False), ([], True), ([], False), ([], True)]


def test_a_closed_request_leaves_none_of_its_text_in_the_index(story):
    async def steps(server):
        async with server.request(1, sent=said(ANN)) as ann, server.request(2, sent=said(ANN, BOB)):
            await server.call("/own", ann, sent=said(ANN))

    phrases = story(steps)[0].attribution._phrases
    assert not (phrases._unread or phrases._brought or phrases._bringers or phrases._by_word)


def test_a_token_goes_only_to_the_requests_that_send_it_and_casts_no_doubt(story):
    token = "a-token-of-some-length"

    async def steps(server):
        async with server.request(1) as one, server.request(2) as two:
            body = gzip.compress(json.dumps({"access_token": token}).encode())
            await server.call("/token", [], body, [("content-encoding", "gzip")])
            await server.call("/with", [*one, ("authorization", f"Bearer {token}")])
            await server.call("/without", [*two, ("authorization", "Bearer another-token-of-some-length")])

    server, runs = story(steps)
    assert runs == [(["/with"], False), (["/without"], False)]
    assert [[each.target for each in run.calls[0].needs] for run in server.runs] == [["/token"], []]


def test_past_the_memory_limit_a_run_is_dropped_and_its_memory_given_back(story, monkeypatch):
    monkeypatch.setattr(archive, "MEMORY_LIMIT", 100_000)

    async def steps(server):
        async with server.request(1) as small, server.request(2) as large:
            await server.call("/large", large, bytes(100_000))
            await server.call("/after", large)
            await server.call("/small", small)

    server, runs = story(steps)
    assert runs == [(["/small"], False)] and server.monitor.drops == {Drop.MEMORY: 1}
    assert server.monitor.gauges["captured_bytes"][1]() == server.runs[0].size


@pytest.mark.parametrize("step", ["used_by", "add"])
def test_a_fault_in_recording_drops_the_cassette_and_not_the_call(story, monkeypatch, step):
    monkeypatch.setattr(attribution.TokenCalls, step, lambda *arguments: 1 / 0)

    async def steps(server):
        async with server.request(1) as headers:
            await server.call("/call", headers)

    server, runs = story(steps)
    assert runs == [] and server.monitor.drops == {Drop.FAULT: 1}


def test_a_valid_trace_context_is_kept_and_an_invalid_one_replaced():
    state = ("TraceState", "congo=t61rcWkgMzE, retape=ffffffffffffffff,bad member")
    assert traced([PARENT, state], KEY) == ([PARENT, ("tracestate", f"retape={KEY},congo=t61rcWkgMzE")], TRACE)
    headers, trace = traced([("traceparent", f"00-{'0' * 32}-00f067aa0ba902b7-01"), state], KEY)
    assert trace.strip("0") and headers[1:] == [("tracestate", f"retape={KEY}")]


@given(st.lists(st.tuples(st.sampled_from(["traceparent", "TRACESTATE"]), st.text() | st.just(PARENT[1]))))
def test_whatever_a_client_sends_the_server_gets_this_request_s_context(sent):
    headers, trace = traced(sent, KEY)
    assert TraceContext.read(headers) == (trace, KEY, False)
