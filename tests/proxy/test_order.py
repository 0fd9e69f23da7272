import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from retape.matching.rules import OptionalRule
from retape.matching.wording import summary
from retape.settings.schema import Order
from support.command import ROOT
from support.origin import Reply


def in_turn(url, *paths):
    return lambda proxy: [proxy.httpx().get(url + path).status_code for path in paths]


def in_parallel(url, *paths):
    """The paths, as their answers come."""

    def agent(proxy):
        client, finished = proxy.httpx(), []
        with ThreadPoolExecutor(len(paths)) as pool:
            calls = {pool.submit(client.get, url + path): path for path in paths}
            finished += [calls[call] for call in as_completed(calls) if call.result().is_success]
        return finished

    return agent


@pytest.fixture
def overlapping(wire, origin):
    """A cassette in which /a, /b and /c overlap, and finish in that order."""
    everyone = threading.Barrier(3)
    origin.handler = lambda request: (everyone.wait(20), time.sleep("abc".index(request.path[1]) * 0.3), "")[2]
    assert wire.record(in_parallel(origin.url, "/c", "/b", "/a")) == ["/a", "/b", "/c"]


@pytest.mark.usefixtures("overlapping")
def test_an_answer_waits_for_those_that_came_before_it(wire, origin):
    def agent(proxy):
        client = proxy.httpx(base_url=origin.url)
        with ThreadPoolExecutor() as pool:
            last = pool.submit(client.get, "/c")
            client.get("/a")
            time.sleep(0.2)
            early = last.done()
            return early, client.get("/b").status_code, last.result().status_code

    assert wire.replay(agent, order_wait=60) == (False, 200, 200)


@pytest.mark.usefixtures("overlapping")
def test_calls_that_overlapped_may_come_one_at_a_time_in_any_order(wire, origin):
    assert wire.replay(in_turn(origin.url, "/c", "/b", "/a"), order_wait=0.1) == [200] * 3


@pytest.mark.usefixtures("overlapping")
def test_a_call_that_never_comes_holds_nothing_up_for_good(wire, origin):
    assert sorted(wire.replay(in_parallel(origin.url, "/c", "/b"), order_wait=0.1, diverges=True)) == ["/b", "/c"]
    assert [(each.reason, each.operation[-2:]) for each in wire.report.divergences] == [("unconsumed", "/a")]


def test_swapped_steps_are_out_of_order_unless_order_is_relaxed(wire, origin):
    wire.record(in_turn(origin.url, "/check", "/pay"))
    swapped = in_turn(origin.url, "/pay", "/check")
    assert wire.replay(swapped, order_wait=0.1, diverges=True) == [200, 200]
    assert [(each.seq, each.reason) for each in wire.report.divergences] == [(1, "out_of_order")]
    assert wire.replay(swapped, order=Order.ANY, order_wait=600) == [200, 200]


def test_an_early_request_waits_for_the_step_before_it(wire, origin):
    wire.record(in_turn(origin.url, "/first", "/second"))

    def agent(proxy):
        with ThreadPoolExecutor() as pool:
            early = pool.submit(in_turn(origin.url, "/second"), proxy)
            time.sleep(0.2)
            return in_turn(origin.url, "/first")(proxy) + early.result()

    assert wire.replay(agent, order_wait=60) == [200, 200]


@pytest.mark.slow
def test_a_slow_call_waits_for_one_that_the_agent_makes_by_its_own_clock(wire, origin):
    beaten = threading.Event()
    origin.handler = lambda request: (
        (beaten.wait(20) and time.sleep(0.2) if request.path == "/slow" else beaten.set()) or ""
    )

    def agent(proxy):
        with ThreadPoolExecutor() as pool:
            beat = pool.submit(lambda: (time.sleep(1.5), in_turn(origin.url, "/heartbeat")(proxy))[1])
            return in_turn(origin.url, "/slow", "/next")(proxy) + beat.result()

    assert wire.record(agent) == wire.replay(agent, order_wait=0.5) == [200] * 3


def test_a_call_made_while_reading_a_stream_does_not_deadlock(wire, origin):
    called = threading.Semaphore(0)

    def handler(request):
        if request.path == "/tool":
            return called.release() or "result"
        return Reply(chunk for chunk in (b"1", b"2", b"3") if chunk == b"1" or called.acquire(timeout=20))

    def agent(proxy):
        client = proxy.httpx(base_url=origin.url)
        with client.stream("GET", "/stream") as response:
            return [chunk + client.get("/tool").content for chunk in response.iter_raw()]

    origin.handler = handler
    assert wire.record(agent) == wire.replay(agent, order_wait=600) == [b"1result", b"2result", b"3result"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether the agent is busy")
@pytest.mark.slow
def test_a_quick_tool_is_not_answered_while_the_agent_is_still_starting_others(retape, raw_origin):
    def serve(connection):
        time.sleep(2 if b"/slow" in connection.recv(1000) else 0)
        connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\ndone")

    agent = retape.agent(f"""
        import http.client, os, select, time

        url, proxy = "http://127.0.0.1:{raw_origin(serve)}", os.environ["HTTP_PROXY"].removeprefix("http://")
        slow, quick = http.client.HTTPConnection(proxy), http.client.HTTPConnection(proxy)
        slow.request("GET", url + "/slow")
        time.sleep(0.5)
        quick.request("GET", url + "/quick")
        busy_until = time.monotonic() + 0.1
        while time.monotonic() < busy_until:
            pass
        print(select.select([quick.sock], [], [], 0)[0], quick.getresponse().read(), slow.getresponse().read())
    """)
    assert retape.round_trip(agent).stdout == "[] b'done' b'done'\n"


@pytest.mark.parametrize("style", ["threads", "tasks"])
@pytest.mark.slow
def test_twenty_tools_go_into_the_next_prompt_in_recorded_order(retape, origin, style):
    origin.handler = lambda request: (
        time.sleep(hash(request.target) % 50 / 1000),
        request.target + request.body.decode(),
    )[1]
    agent = ["python", str(ROOT / "bench" / "parallel_agent.py"), style, origin.url]
    recorded = retape.record(agent).stdout
    assert recorded.count("/tool") == 20
    assert [retape.replay(agent).stdout for _ in range(3)] == [recorded] * 3


def test_a_skipped_step_is_reported_as_that_and_the_next_request_is_served(wire, origin):
    def calls(*paths):
        return in_turn(origin.url, *paths)

    wire.record(calls("/a", "/side", "/b"))
    assert wire.replay(calls("/a", "/b"), order_wait=0.05, diverges=True) == [200, 200]
    assert [(each.seq, each.reason) for each in wire.report.divergences] == [(2, "unconsumed")]
    assert "skipped" in summary(wire.report) and "retape learn" in summary(wire.report)
    optional = (OptionalRule.read({"path": "/side"}, "a test"),)
    assert wire.replay(calls("/a", "/b"), optional=optional, order_wait=600) == [200] * 2
    assert wire.replay(calls("/a", "/side", "/side", "/b", "/side"), optional=optional, order_wait=600) == [200] * 5
