"""A client that shuts down its sending side is still there. One that closes its socket is not."""

import socket
import ssl
import threading
import time

import pytest

from retape.store.events import Ending
from support.command import wait_for
from support.wire import read_until


def request(origin, path):
    return f"GET {origin.url}{path} HTTP/1.1\r\nHost: {origin.host}:{origin.port}\r\n\r\n".encode()


@pytest.mark.parametrize("paths", [["/a"], ["/a", "/b"]], ids=["one", "pipelined"])
def test_a_client_that_has_stopped_sending_gets_its_answers_and_then_the_close(wire, origin, paths):
    origin.handler = lambda received: time.sleep(0.05) or f"<{received.path}>"

    def agent(proxy):
        (sock := proxy.socket()).sendall(b"".join(request(origin, path) for path in paths))
        sock.shutdown(socket.SHUT_WR)
        return read_until(sock)

    head = b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\n"
    assert wire.round_trip(agent) == b"".join(head + f"<{path}>".encode() for path in paths)


def test_so_does_one_inside_tls(wire, tls_origin):
    tls_origin.handler = lambda _: time.sleep(0.05) or "late"

    def agent(proxy):
        with proxy.context().wrap_socket(proxy.tunnel(tls_origin.port), server_hostname="127.0.0.1") as sock:
            sock.sendall(b"GET / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            super(ssl.SSLSocket, sock).shutdown(socket.SHUT_WR)
            return read_until(sock, b"late")

    assert wire.round_trip(agent).endswith(b"\r\n\r\nlate")


def test_a_client_that_has_left_is_seen_to_be_gone_before_its_answer_comes(wire, raw_origin):
    asked, dropped = threading.Event(), threading.Event()

    def never_answers(connection):
        read_until(connection, b"\r\n\r\n")
        asked.set()
        read_until(connection)
        dropped.set()

    port = raw_origin(never_answers)

    def agent(proxy):
        with proxy.socket() as sock:
            sock.sendall(b"GET http://127.0.0.1:%d/ HTTP/1.1\r\nHost: x\r\n\r\n" % port)
            wait_for(asked.is_set)
        wait_for(dropped.is_set)

    wire.record(agent)
    assert [event.ending for event in wire.events()] == [Ending.ABANDONED]
