"""A server's outbound WebSockets and gRPC calls, and a worker that its requests share."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from websockets.sync.server import serve

from support.servers import USER, ask, chat, everything_in

pytestmark = pytest.mark.slow

SERVER = """
    import asyncio, json, sys
    import grpc, websockets
    from hypercorn.asyncio import serve
    from hypercorn.config import Config
    from retape.middleware import ASGIMiddleware

    port, socket_port, grpc_port = sys.argv[1:]
    held = {}

    async def talk(connection, text):
        await connection.send(text)
        return await connection.recv()

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            return
        text, url = "", f"ws://127.0.0.1:{socket_port}"
        if scope["path"] == "/chat":
            async with websockets.connect(url) as connection:
                text = await talk(connection, json.loads((await receive())["body"])["text"])
            held.setdefault("channel", grpc.aio.insecure_channel(f"127.0.0.1:{grpc_port}"))
            message = await held["channel"].unary_unary("/shop.Shop/Say")(bytes([10, len(text)]) + text.encode())
            text = message[2:].decode()
        elif scope["path"] == "/shared":
            held["socket"] = held.get("socket") or await websockets.connect(url)
            text = await talk(held["socket"], json.loads((await receive())["body"])["text"])
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": text.encode()})

    asyncio.run(serve(ASGIMiddleware(app), Config.from_mapping(bind=[f"127.0.0.1:{port}"], graceful_timeout=0)))
"""


@pytest.fixture
def command(retape, port):
    def repeat(connection):
        for message in connection:
            connection.send(message)

    say = grpc.unary_unary_rpc_method_handler(lambda message, _: message)
    rpc = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("shop.Shop", {"Say": say})])
    grpc_port = rpc.add_insecure_port("127.0.0.1:0")
    rpc.start()
    with serve(repeat, "127.0.0.1", 0) as sockets:
        threading.Thread(target=sockets.serve_forever, daemon=True).start()
        yield [sys.executable, retape.write("server.py", SERVER), port, sockets.socket.getsockname()[1], grpc_port]
    rpc.stop(0)


def test_websockets_and_grpc_calls_go_to_their_requests_and_replay(retape, record, command):
    recording = record(command)
    responses = chat(recording.port, users=3, each=2)
    cassettes = recording.stop()

    assert sorted(",".join(set(USER.findall(everything_in(each)))) for each in cassettes) == sorted(responses)
    assert [each.header.labels.get("incomplete") for each in cassettes] == [None] * 6
    assert retape.replay(command, tape=cassettes[-1].name).report["matched"] == 3


def test_a_websocket_that_outlives_its_request_and_serves_another_is_in_no_cassette(record, command):
    recording = record(command)
    for user in ("user-1-1", "user-2-2"):
        assert ask(recording.port, "/shared", {"text": user}).text == user
    first, second = recording.stop()

    assert "incomplete" in first.header.labels and "incomplete" in second.header.labels
    assert [each.kind for each in first.entries] == ["input", "output"]
