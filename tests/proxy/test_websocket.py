import json
import socket
import time

import aiohttp
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from retape.store.events import Ending
from support import corpus


def opened(proxy, url, **options):
    context = proxy.context() if url.startswith("wss") else None
    return connect(url, proxy=proxy.url, ssl=context, open_timeout=60, max_size=None, **options)


def rest(connection):
    """All that is still to come, and then the close code and reason."""
    heard = []
    try:
        while True:
            heard.append(connection.recv(60))
    except ConnectionClosed as closed:
        return [*heard, closed.rcvd and (closed.rcvd.code, closed.rcvd.reason)]


def listening(url):
    def agent(proxy):
        with opened(proxy, url) as connection:
            return rest(connection)

    return agent


def echo(connection):
    for message in connection:
        connection.send(message)


def saying(url, *messages, code=1000):
    def agent(proxy):
        heard = []
        with opened(proxy, url) as connection:
            try:
                for message in messages:
                    connection.send(message)
                    heard.append(connection.recv(60))
            except ConnectionClosed:
                return heard + rest(connection)
            connection.close(code)
        return [*heard, connection.close_code]

    return agent


@pytest.mark.parametrize("tls", [True, False])
def test_text_binary_and_the_clients_close_code(wire, websocket_origin, tls):
    url, large = websocket_origin(echo, tls=tls), bytes(range(256)) * 8000
    agent = saying(url, "héllo", b"\0\xff", "", ["in ", "pieces"], large, code=4001)
    assert wire.round_trip(agent) == ["héllo", b"\0\xff", "", "in pieces", large, 4001]
    assert wire.events()[0].ending is Ending.COMPLETE


def test_the_servers_greeting_subprotocol_and_close_code(wire, websocket_origin):
    url = websocket_origin(lambda each: (each.send("hi"), each.close(4008, "over quota")), subprotocols=["realtime"])

    def agent(proxy):
        with opened(proxy, url, subprotocols=["realtime"]) as connection:
            return connection.subprotocol, rest(connection)

    assert wire.round_trip(agent) == ("realtime", ["hi", (4008, "over quota")])


@pytest.mark.parametrize("tls", [True, False])
def test_aiohttp(wire, websocket_origin, tls):
    url = websocket_origin(echo, tls=tls)

    async def agent(proxy):
        options = {"proxy": proxy.url, "ssl": proxy.context(), "compress": 15}
        async with aiohttp.ClientSession() as session, session.ws_connect(url, **options) as connection:
            await connection.send_json({"n": 1})
            return await connection.receive_json()

    assert wire.round_trip(agent) == {"n": 1}


def test_a_server_message_waits_for_the_client_messages_before_it(wire, websocket_origin):
    url = websocket_origin(lambda each: each.send(each.recv() + each.recv()))

    def agent(proxy):
        with opened(proxy, url) as connection:
            connection.send("a")
            assert connection.ping().wait(60)
            with pytest.raises(TimeoutError):
                connection.recv(0.1)
            connection.send("b")
            return rest(connection)

    assert wire.round_trip(agent) == ["ab", (1000, "")]


def test_pings_are_answered_during_a_paced_pause(wire, websocket_origin):
    url = websocket_origin(lambda each: (time.sleep(0.2), each.send("late")))

    def pinging(proxy):
        with opened(proxy, url, close_timeout=0) as connection:
            return connection.ping().wait(30)

    wire.record(listening(url))
    assert wire.replay(pinging, pace=1000)


def test_a_changed_message_names_the_message_and_the_field(wire, websocket_origin):
    url = websocket_origin(echo)
    wire.record(saying(url, "{}", '{"type": "say", "item": {"voice": "ash"}}'))
    assert wire.replay(saying(url, "{ }", '{"item": {"voice": "ash"}, "type": "say"}'))[-1] == 1000
    heard = wire.replay(saying(url, "{}", '{"type": "say", "item": {"voice": "sage"}}'), diverges=True)
    assert heard == ["{}", (1008, "Retape: replay diverged at step 1 (changed)")]
    [difference] = wire.report.divergences[0].differences
    assert (difference.path, difference.expected, difference.received) == ("messages[2].item.voice", "ash", "sage")


@pytest.mark.parametrize("messages", [["a"], ["a", "b", "c"], ["a", b"b"]], ids=["fewer", "more", "binary"])
def test_other_messages_diverge(wire, websocket_origin, messages):
    wire.record(saying(url := websocket_origin(echo), "a", "b"))
    wire.replay(saying(url, *messages), diverges=True)
    assert wire.report.divergences[0].differences[0].path.startswith("messages[")


@pytest.mark.slow
def test_one_message_too_many_before_the_server_closes_diverges(wire, websocket_origin):
    url = websocket_origin(lambda each: (each.send(each.recv()), time.sleep(0.1)))

    def sending(*messages):
        def agent(proxy):
            with opened(proxy, url) as connection:
                for message in messages:
                    connection.send(message)
                return rest(connection)

        return agent

    assert wire.record(sending("a")) == wire.replay(sending("a", "b"), diverges=True, pace=10)
    assert wire.report.divergences[0].reason == "unexpected"


def test_a_client_that_leaves_early_diverges_even_in_a_pause(wire, websocket_origin):
    url = websocket_origin(lambda each: (time.sleep(0.1), each.send("go on"), each.recv()))

    def agent(proxy):
        with opened(proxy, url) as connection:
            connection.send(connection.recv())

    def leaving(proxy):
        with opened(proxy, url) as connection:
            connection.socket.shutdown(socket.SHUT_RDWR)

    wire.record(agent)
    wire.replay(leaving, diverges=True, pace=1000)
    assert wire.report.divergences[0].reason == "unconsumed"


def test_a_connection_that_the_server_drops_is_dropped_again(wire, websocket_origin):
    url = websocket_origin(lambda each: (each.send("bye"), each.socket.shutdown(socket.SHUT_RDWR)))
    assert wire.round_trip(listening(url)) == ["bye", None]
    assert wire.events()[0].ending is Ending.CUT


def test_a_refused_handshake_and_a_missing_one(wire, websocket_origin):
    url = websocket_origin(echo, process_request=lambda each, _: each.respond(401, "who?"))

    def status_of(url):
        def agent(proxy):
            with pytest.raises(InvalidStatus) as refused:
                listening(url)(proxy)
            return refused.value.response.status_code

        return agent

    assert wire.round_trip(status_of(url)) == 401
    assert wire.replay(status_of(f"{url}/other"), diverges=True) == 400


@pytest.mark.slow
def test_the_conversations_of_the_corpus_round_trip(wire, websocket_origin):
    runs = corpus.websocket_runs()

    def play(connection, run, side):
        heard = []
        for sender, text in run.messages:
            connection.send(text) if sender == side else heard.append(connection.recv(60))
        return heard

    url = websocket_origin(lambda each: (play(each, runs[int(each.request.path[1:])], "server"), rest(each)))

    def agent(proxy):
        transcripts = []
        for number, run in enumerate(runs):
            with opened(proxy, f"{url}/{number}") as connection:
                transcripts.append(play(connection, run, "client"))
        return transcripts

    said = [[text for sender, text in run.messages if sender == "server"] for run in runs]
    assert len(runs) == 25 and wire.record(agent) == said
    replayed = wire.replay(agent)
    assert [len(each) for each in replayed] == [len(each) for each in said]
    changed = [
        pair for run in zip(said, replayed, strict=True) for pair in zip(*run, strict=True) if pair[0] != pair[1]
    ]
    assert all("RetapeSecret" in new and json.loads(new).keys() == json.loads(old).keys() for old, new in changed)
