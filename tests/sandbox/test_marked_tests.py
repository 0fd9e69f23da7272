"""What a marked test reaches around Python's sockets, as an ordinary user in a private network."""

import ctypes
import os
import socket
import struct
import sys
import textwrap
import threading

import pytest

from retape.pytest_plugin.filtering import lend_memory
from support.world import NO_NAMESPACES, forbidding, python

pytestmark = pytest.mark.slow

# As a driver written in C does it: the C library's own resolver and calls, with nothing of Python's in between.
IN_C = """
    import ctypes, os, socket, struct, subprocess, sys, pytest
    libc = ctypes.PyDLL(None, use_errno=True)

    def in_c(host, port, data=b"query\\n"):
        found, hints = ctypes.c_void_p(), struct.pack("4i32x", 0, socket.AF_INET, socket.SOCK_STREAM, 0)
        assert libc.getaddrinfo(host.encode(), b"%d" % port, hints, ctypes.byref(found)) == 0
        size, address = struct.unpack_from("16xIP", ctypes.string_at(found, 32))
        with open(libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0), "r+b", buffering=0) as sock:
            if libc.connect(sock.fileno(), ctypes.c_void_p(address), size):
                raise OSError(ctypes.get_errno(), "connect")
            sock.write(data)
            return sock.read(1000)
"""


def write(user, source):
    (user.folder / "test_it.py").write_text(textwrap.dedent(IN_C) + textwrap.dedent(source))


def run(user, *arguments, prefix=(), **variables):
    command = [
        *prefix,
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "retape.pytest_plugin.entry",
        *arguments,
    ]
    return user.run(command, variables={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "300", **variables})


def test_c_libraries_and_subprocesses_are_recorded_and_never_reach_a_remote_host_in_replay(user):
    write(
        user,
        """
        pytestmark = pytest.mark.retape
        SAVED = socket.socket.connect

        def test_c():
            assert b"200" in in_c("api.example.test", 80, b"GET / HTTP/1.1\\r\\nhost: api.example.test\\r\\n\\r\\n")

        def test_subprocess_that_ignores_the_proxy():
            subprocess.run(["curl", "-fsS", "--noproxy", "*", "http://api.example.test/"], check=True)

        def test_fixture_puts_connect_back(monkeypatch):
            import urllib.request
            monkeypatch.setattr(socket.socket, "connect", SAVED)
            urllib.request.urlopen("http://localhost:11434/").close()

        @pytest.mark.parametrize("way", ["c", "child", "datagram"])
        def test_new(way):
            if "CHANGED" in os.environ and way == "c":
                with pytest.raises(OSError):
                    in_c("db.example.test", 5432)
            elif "CHANGED" in os.environ:
                call = "socket().connect(" if way == "child" else "socket(type=2).sendmsg([b'x'], [], 0, "
                subprocess.run([sys.executable, "-c", f"import socket; socket.{call}('192.0.2.10', 8125))"])
        """,
    )
    recorded = run(user, "--retape", "record")
    assert "6 passed" in recorded.out and "recorded 3 events" in recorded.out, recorded.out
    replayed = run(user, CHANGED="1")
    assert "3 failed, 3 passed" in replayed.out and replayed.contacts == [], replayed.out
    for address in ("tcp://db.example.test:5432", "tcp://192.0.2.10:8125", "udp://192.0.2.10:8125"):
        assert address in replayed.out


def test_a_database_on_loopback_is_left_alone_and_named_or_blocked_or_local(user):
    write(
        user,
        """
        @pytest.fixture(scope="module")
        def held():
            with socket.create_connection(("localhost", 5432)) as sock:
                yield sock

        @pytest.mark.retape
        def test_c():
            assert in_c("localhost", 5432)

        @pytest.mark.retape
        def test_python():
            with socket.create_connection(("127.0.0.1", 5432)) as sock:
                sock.sendall(b"query\\n"), sock.recv(100)

        @pytest.mark.retape
        def test_held(held):
            held.sendall(b"query\\n"), held.recv(100)
        """,
    )
    assert "recorded 0 events" in run(user, "--retape", "record").out
    named = run(user)
    assert "3 passed" in named.out and len(named.contacts) == 3, named.out
    assert "tcp://127.0.0.1:5432 was reached live" in named.out
    assert all(f"test_{name}" in named.out for name in ("c", "python", "held"))
    strict = run(user, "-k", "not held", RETAPE_ISOLATE="strict")
    assert "2 failed" in strict.out and strict.contacts == [], strict.out
    local = run(user, RETAPE_ISOLATE="strict", RETAPE_LOCAL="5432")
    assert "3 passed" in local.out and "reached live" not in local.out, local.out


def test_a_server_on_any_port_is_told_from_http_by_its_first_bytes(user):
    write(
        user,
        """
        @pytest.mark.retape
        @pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX], ids=["tcp", "unix"])
        def test_call(family):
            with socket.socket(family) as sock:
                sock.connect(("127.0.0.1", int(os.environ["PORT"])) if family == socket.AF_INET else "\\0store")
                sock.sendall(b"\\1\\2\\n")
                assert sock.recv(100) == b"ok"
        """,
    )
    # It is started beside pytest, on a new port each time, as a container's would be.
    host = python(
        """
        import os, socket, subprocess, sys, threading
        def serve(server):
            with server.accept()[0] as client:
                client.recv(100), client.send(b"ok")
        servers = socket.create_server(("127.0.0.1", 0)), socket.create_server("\\0store", family=socket.AF_UNIX)
        [threading.Thread(target=serve, args=[each], daemon=True).start() for each in servers]
        subprocess.run(sys.argv[1:], env=os.environ | {"PORT": str(servers[0].getsockname()[1])})
        """
    )
    assert "2 passed" in run(user, "--retape", "record", prefix=host).out
    replayed = run(user, prefix=host).out
    assert "2 passed" in replayed and "unix://@store was reached" in replayed and "tcp://127.0.0.1" in replayed


def test_unmarked_tests_and_exit_handlers_keep_the_network_and_their_privileges(user):
    write(
        user,
        """
        import atexit
        atexit.register(lambda: print("at exit:", bool(in_c("db.example.test", 5432))))

        @pytest.mark.retape
        def test_marked():
            assert b"Seccomp:\\t2" in subprocess.check_output(["cat", "/proc/self/status"])

        def test_unmarked():
            assert in_c("db.example.test", 5432)
            assert b"NoNewPrivs:\\t0" in subprocess.check_output(["cat", "/proc/self/status"])
        """,
    )
    done = run(user, "--retape", "record")
    assert "2 passed" in done.out and "at exit: True" in done.out and "warning" not in done.out, done.out


def test_where_the_kernel_refuses_a_filter_python_is_still_held_and_the_rest_is_said(user):
    write(
        user,
        """
        SAVED = socket.socket.connect

        @pytest.mark.retape
        def test_call(monkeypatch):
            import urllib.request
            if "UNDO" in os.environ:
                monkeypatch.setattr(socket.socket, "connect", SAVED)
            urllib.request.urlopen("http://localhost:11434/").close()
        """,
    )
    recorded = run(user, "--retape", "record", prefix=forbidding("seccomp")).out
    assert "1 passed" in recorded and "the kernel refused a seccomp listener" in recorded
    undone = run(user, prefix=forbidding("seccomp"), UNDO="1")
    assert "has put the original back" in undone.out and undone.contacts == [], undone.out
    assert 'isolate is "strict"' in run(user, prefix=forbidding("seccomp"), RETAPE_ISOLATE="strict").out


def test_without_namespaces_a_remote_host_is_still_not_reached(user):
    write(
        user,
        """
        @pytest.mark.retape
        def test_c():
            assert b"200" in in_c("192.0.2.10", 80, b"GET / HTTP/1.1\\r\\nhost: api.example.test\\r\\n\\r\\n")
        """,
    )
    assert "recorded 1 event" in run(user, "--retape", "record", prefix=NO_NAMESPACES).out
    replayed = run(user, prefix=NO_NAMESPACES)
    assert "1 passed" in replayed.out and replayed.contacts == [], replayed.out


def test_pytests_process_reads_memory_for_the_watcher():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    threading.Thread(target=lend_memory, args=[theirs]).start()
    text = ctypes.create_string_buffer(b"address")
    with ours:
        for place, reply in ((ctypes.addressof(text), b"+address"), (1, b"-")):
            ours.send(struct.pack("=3Q", os.getpid(), place, 7))
            assert ours.recv(100) == reply
