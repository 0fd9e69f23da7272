"""What a run reaches outside itself is named, or blocked, or marked as local."""

import os
import socket
import sys
import threading

import pytest

from retape.sandbox.outside import OTHER, OWN, ConnectionAttempt, is_system_socket
from retape.sandbox.peers import from_psutil, with_server
from retape.settings.local import lists_socket, read_target
from support.world import NO_NAMESPACES, python

CLIENT = """
    import socket, sys
    for call, path in zip(sys.argv[1::2], sys.argv[2::2]):
        path = path.replace("@", "\\0")
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM if call == "connect" else socket.SOCK_DGRAM)
        try:
            if call == "connect":
                sock.connect(path), sock.send(b"write"), sock.recv(1)
            else:
                sock.sendto(b"write", path) if call == "sendto" else sock.sendmsg([b"write"], [], 0, path)
        except OSError as error:
            print(type(error).__name__)
"""


class Service:
    """A Unix socket outside the run, which notes what it is sent."""

    def __init__(self, path, kind=socket.SOCK_STREAM, answer=b"k"):
        self.path, self._heard, self._answer = str(path), [], answer
        self._socket = socket.socket(socket.AF_UNIX, kind)
        self._socket.bind(self.path)
        os.chmod(path, 0o777)
        if kind == socket.SOCK_STREAM:
            self._socket.listen()
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            with self._socket.accept()[0] as client:
                self._heard.append(client.recv(1000))
                client.send(self._answer)

    def heard(self):
        while self._socket.type == socket.SOCK_DGRAM:
            try:
                self._heard.append(self._socket.recv(100, socket.MSG_DONTWAIT))
            except BlockingIOError:
                break
        heard, self._heard = self._heard, []
        return heard


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("5432", 5432),
        ("localhost:1", 1),
        ("[::1]:80", 80),
        ("unix:///a/b", "/a/b"),
        ("@bus", "@bus"),
        ("a.sock", "a.sock"),
    ],
)
def test_a_local_target_is_a_port_or_a_socket(text, target):
    assert read_target(text) == target


@pytest.mark.parametrize("text", ["db.example.com:5432", "10.0.0.1:5432", "http://db/x", "0", "70000", "", "localhost"])
def test_a_local_target_cannot_be_another_machine(text):
    with pytest.raises(ValueError, match="loopback"):
        read_target(text)


def test_a_socket_is_listed_by_its_path_its_folder_or_a_glob():
    assert all(
        lists_socket([1, each], "/srv/pg/.s.PGSQL.1") for each in ("/srv/pg/.s.PGSQL.1", "/srv/pg", "/srv/*/.s*")
    )
    assert not any(lists_socket([each], "/srv/pg/.s.PGSQL.1") for each in ("/srv", "/srv/p", "@pg"))


def test_only_the_c_librarys_own_sockets_pass_without_a_word():
    assert all(map(is_system_socket, ["/var/run/nscd/socket", "/dev/log", "/run/systemd/userdb/io.systemd.Home"]))
    assert not any(map(is_system_socket, ["/run/docker.sock", "/run/dbus/system_bus_socket", "/run/systemd/private"]))


@pytest.mark.parametrize("find", [lambda *known: with_server(*known).server, from_psutil])
def test_a_server_is_found_without_connecting_to_it(find, user):
    path = str(user.folder / "a.sock")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.create_server(path, family=socket.AF_UNIX) as unix:
        attempts = [ConnectionAttempt("tcp", *tcp.getsockname()), ConnectionAttempt("unix", path)]
        assert [find(each, os.getpid()) for each in attempts] == [OWN, OWN]
        with user.start(["cat"], stdin=-1) as other:
            if find is from_psutil:
                assert [find(each, other.pid) for each in attempts] == [OTHER, OTHER]
        for server in (tcp, unix):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()
    assert [find(each, os.getpid()) for each in attempts] == ["nobody", "nobody"]


@pytest.mark.slow
def test_unix_sockets_are_named_or_blocked_or_local(user):
    stream = Service(user.folder / "ledger.sock")
    first, second = (Service(user.folder / name, socket.SOCK_DGRAM) for name in ("one.sock", "two.sock"))
    services = [stream, first, second]
    agent = python(CLIENT, "connect", "ledger.sock", "sendto", first.path, "sendmsg", second.path, "connect", "/none")
    addresses = [f"unix://{each.path}" for each in services]
    assert f"{addresses[0]} is outside the run" in user.record(agent).err
    assert [each.heard() for each in services] == [[b"write"]] * 3

    named = user.replay(agent, "--isolate", "on")
    assert (named.code, named.out, named.report["unrecorded"]) == (0, "FileNotFoundError\n", addresses)
    assert all(address in named.err for address in addresses) and "0 live calls, 3 unrecorded" in named.err
    assert [each.heard() for each in services] == [[b"write"]] * 3

    strict = user.replay(agent, "--isolate", "strict", "--local", "two.sock")
    assert (strict.code, strict.report["unrecorded"], strict.report["local"]) == (123, [], {addresses[2]: 1})
    assert [each["operation"] for each in strict.report["divergences"]] == addresses[:2]
    assert [each.heard() for each in services] == [[], [], [b"write"]]


@pytest.mark.slow
def test_the_runs_own_sockets_and_the_systems_lookups_are_quiet(user):
    agent = python(
        """
        import contextlib, os, pwd, socket, syslog
        for path in ("own.sock", "\\0own"):
            with socket.create_server(path, family=socket.AF_UNIX), socket.socket(socket.AF_UNIX) as client:
                client.connect(path)
        socket.socket(socket.AF_UNIX).connect_ex("own.sock"), os.unlink("own.sock")
        pwd.getpwuid(0), syslog.syslog("hello"), socket.getaddrinfo("api.example.test", 443)
        """
    )
    user.record(agent)
    replayed = user.replay(agent, "--isolate", "strict")
    assert (replayed.code, replayed.err) == (0, "retape: replayed: 0 matched, 0 blocked, 0 live calls\n")


@pytest.mark.slow
def test_a_databases_socket_goes_to_the_listener_and_needs_no_file_in_replay(user):
    # The listener tells a protocol by its bytes, so HTTP shows the capture as well as any.
    service = Service(user.folder / "redis.sock", answer=b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi")
    agent = ["curl", "-sS", "--unix-socket", "redis.sock", "--noproxy", "*", "http://cache/get"]
    recorded = user.record(agent)
    assert (recorded.out, recorded.err.count("warning"), len(service.heard())) == ("hi", 0, 1)


@pytest.mark.slow
def test_a_local_port_is_reached_from_the_namespace_and_counted(user):
    agent = python(
        """
        import socket, urllib.request
        print(urllib.request.urlopen("http://localhost:11434/").status)
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.settimeout(60), sock.sendto(b"ping", ("127.0.0.1", 8125)), sock.recv(100)
        """
    )
    flags = "--isolate", "strict", "--local", "11434", "--local", "localhost:8125"
    assert "recorded 0 events" in user.record(agent, *flags).err
    replayed = user.run([sys.executable, "-m", "retape", "replay", "run.tape", *flags, "--", *agent])
    assert (replayed.code, replayed.out, len(replayed.contacts)) == (0, "200\n", 2)
    assert "0 live calls, 2 local connections" in replayed.err
    assert user.replay(agent).reasons == ["unexpected"]


@pytest.mark.slow
def test_without_a_namespace_direct_connections_and_abstract_sockets_are_named(user):
    host = (
        "import socket, subprocess, sys; bus = socket.create_server('\\0bus', family=1); subprocess.run(sys.argv[1:])"
    )
    agent = python("import socket; socket.socket(1).connect('\\0bus'); socket.create_connection(('192.0.2.10', 5432))")
    user.record(["true"])
    replay = [sys.executable, "-m", "retape", "replay", "run.tape", "--", *agent]
    replayed = user.run([*python(host), *NO_NAMESPACES, *replay])
    assert "unix://@bus was reached live" in replayed.err and "tcp://192.0.2.10:5432 was reached live" in replayed.err
    assert "0 live calls, 2 unrecorded" in replayed.err


@pytest.mark.slow
def test_where_the_kernel_refuses_a_listener_the_verdict_says_so(user):
    user.record(["true"])
    retape = [sys.executable, "-m", "retape"]
    inner = [*retape, "replay", "run.tape", "--isolate", "off", "--", "true"]
    nested = user.run([*retape, "record", "outer.tape", "--", *inner])
    assert "0 live calls seen (direct connections were not watched)" in nested.err
