import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from retape.store.events import Ending


def unary(request, context):
    context.send_initial_metadata([("served-by", "one")])
    context.set_trailing_metadata([("cost", "3"), ("trace-bin", b"\0\xff")])
    if request == b"missing":
        context.abort(grpc.StatusCode.NOT_FOUND, "no such point: é")
    return request.upper()


def stall(request, context):
    done = threading.Event()
    context.add_callback(done.set)
    yield b"first"
    done.wait(30)


def fail_midway(request, context):
    yield b"first"
    context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "quota")


def greet(requests, context):
    yield b"hello"
    yield from (request * 2 for request in requests)


METHODS = {
    "Unary": grpc.unary_unary_rpc_method_handler(unary),
    "Spell": grpc.unary_stream_rpc_method_handler(lambda request, _: (bytes([byte]) for byte in request)),
    "Stall": grpc.unary_stream_rpc_method_handler(stall),
    "FailMidway": grpc.unary_stream_rpc_method_handler(fail_midway),
    "Join": grpc.stream_unary_rpc_method_handler(lambda requests, _: b"+".join(requests)),
    "Double": grpc.stream_stream_rpc_method_handler(lambda requests, _: (request * 2 for request in requests)),
    "Greet": grpc.stream_stream_rpc_method_handler(greet),
}


@pytest.fixture(scope="module")
def ports(origin_pem):
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("t", METHODS)])
    pem = origin_pem.read_bytes()
    secure = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
    plain = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield {True: secure, False: plain}
    server.stop(0)


@pytest.fixture
def on_channel(ports, monkeypatch):
    """Makes an agent of a function that takes a channel."""
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)

    def agent_for(work, *, tls=True, port=None):
        def agent(proxy):
            target, options = f"127.0.0.1:{port or ports[tls]}", [("grpc.http_proxy", proxy.url)]
            trust = grpc.ssl_channel_credentials(Path(proxy.ca).read_bytes())
            with (
                grpc.secure_channel(target, trust, options)
                if tls
                else grpc.insecure_channel(target, options) as channel
            ):
                return work(channel)

        return agent

    return agent_for


def drained(call):
    seen = []
    try:
        seen += call
    except grpc.RpcError as error:
        seen += [error.code().name, error.details()]
    return seen


@pytest.mark.parametrize("tls", [True, False])
def test_a_unary_call_keeps_its_metadata_and_trailers(wire, on_channel, tls):
    def work(channel):
        answer, call = channel.unary_unary("/t/Unary").with_call(b"\x08abc", timeout=60)
        return answer, dict(call.initial_metadata()), dict(call.trailing_metadata())

    expected = (b"\x08ABC", {"served-by": "one"}, {"cost": "3", "trace-bin": b"\0\xff"})
    assert wire.round_trip(on_channel(work, tls=tls)) == expected


def test_a_status_comes_back_with_its_details(wire, on_channel):
    def work(channel):
        names = ("/t/Unary", "/t/Unknown", "/t/FailMidway")
        return [drained(channel.unary_stream(name)(b"missing")) for name in names]

    assert wire.round_trip(on_channel(work)) == [
        ["NOT_FOUND", "no such point: é"],
        ["UNIMPLEMENTED", "Method not found!"],
        [b"first", "RESOURCE_EXHAUSTED", "quota"],
    ]


def test_streams_in_each_direction(wire, on_channel):
    def work(channel):
        return (
            list(channel.unary_stream("/t/Spell")(b"abc")),
            list(channel.unary_stream("/t/Spell")(b"")),
            channel.stream_unary("/t/Join")(iter([b"a", b"", b"c" * 100_000])),
            channel.stream_unary("/t/Join")(iter([])),
        )

    assert wire.round_trip(on_channel(work)) == ([b"a", b"b", b"c"], [], b"a++" + b"c" * 100_000, b"")


@pytest.mark.parametrize(("method", "expected"), [("Double", [b"aa", b"bb"]), ("Greet", [b"hello", b"aa", b"bb"])])
@pytest.mark.slow
def test_a_dialogue_in_which_each_side_waits_for_the_other(wire, on_channel, method, expected):
    def work(channel):
        turn = threading.Semaphore(method == "Double")
        call = channel.stream_stream(f"/t/{method}")(word for word in (b"a", b"b") if turn.acquire(timeout=30))
        return [(answer, turn.release())[0] for answer in call]

    assert wire.round_trip(on_channel(work)) == expected


def test_compression_does_not_count(wire, on_channel):
    def calling(compression):
        return on_channel(lambda channel: channel.unary_unary("/t/Unary")(b"a" * 5000, compression=compression))

    assert wire.record(calling(grpc.Compression.Gzip)) == wire.replay(calling(None)) == b"A" * 5000


@pytest.mark.parametrize(
    ("words", "reason"),
    [([b"x", b"b"], "changed"), ([b"a", b"x"], "changed"), ([b"a"], "changed"), ([b"a", b"b", b"c"], "changed")],
)
def test_other_messages_are_a_miss(wire, on_channel, words, reason):
    def sending(words):
        return on_channel(lambda channel: drained(channel.stream_stream("/t/Join")(iter(words))))

    assert wire.record(sending([b"a", b"b"])) == [b"a+b"]
    code, details = wire.replay(sending(words), diverges=True)
    assert code == "FAILED_PRECONDITION" and "Retape" in details
    assert wire.report.divergences[0].reason == reason


@pytest.mark.slow
def test_a_deadline_passes_again(wire, on_channel):
    def work(channel):
        grpc.channel_ready_future(channel).result(60)
        return drained(channel.unary_stream("/t/Stall")(b"", timeout=1.5))[:2]

    assert wire.round_trip(on_channel(work)) == [b"first", "DEADLINE_EXCEEDED"]


def test_a_cancelled_stream_is_kept(wire, on_channel):
    def work(channel):
        first = next(call := channel.unary_stream("/t/Stall")(b""))
        call.cancel()
        return first, channel.unary_unary("/t/Unary")(b"then")

    assert wire.round_trip(on_channel(work)) == (b"first", b"THEN")
    assert wire.events()[0].ending is Ending.ABANDONED


def test_a_server_that_is_down_is_unavailable_as_with_no_proxy(wire, on_channel, closed_port):
    agent = on_channel(lambda channel: drained(channel.unary_stream("/t/Unary")(b"")), port=closed_port)
    assert wire.round_trip(agent) == ["UNAVAILABLE", "the connection failed (refused)"]
