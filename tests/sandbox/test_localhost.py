"""Localhost holds tools on the host, the agent's own servers and closed ports, and each must act as itself."""

import subprocess

import pytest

from support.world import RETAPE, need, python

both_ways = pytest.mark.parametrize("isolate", ["on", "off"])

OWN_SERVER = """
    import http.server, socket, sys, threading, time, urllib.error, urllib.request
    bind, dial, port = sys.argv[1], sys.argv[2] or socket.gethostname(), int(sys.argv[3])
    server = http.server.HTTPServer((bind, port), http.server.SimpleHTTPRequestHandler, bind_and_activate=False)
    server.allow_reuse_address = True
    server.server_bind()
    url = f"http://{dial}:{server.server_port}/"

    def serve():
        server.server_activate()
        server.serve_forever()

    starter = threading.Thread(target=serve, daemon=True)
    while True:
        try:
            print(urllib.request.urlopen(url).status)
            break
        except urllib.error.HTTPError:
            raise
        except OSError:
            if starter.ident is None:
                starter.start()
    print(urllib.request.urlopen("https://api.example.test/").read())
"""
PROBE = "import socket, sys; print(socket.socket().connect_ex(('127.0.0.1', int(sys.argv[1]))) == 0)"
CALL = """
    import sys, urllib.request
    try:
        print(urllib.request.urlopen(sys.argv[1]).status)
    except OSError:
        print("failed")
"""
SERVE = """
    import http.server, sys
    server = http.server.HTTPServer(("127.0.0.1", 8000), http.server.SimpleHTTPRequestHandler)
    print("up", flush=True)
    server.handle_request()
"""


@pytest.mark.parametrize(
    ("isolate", "bind", "dial", "port"),
    [
        ("on", "127.0.0.1", "localhost", 8000),
        ("on", "127.0.0.1", "127.0.0.1", 0),
        ("on", "0.0.0.0", "0.0.0.0", 0),
        ("on", "0.0.0.0", "", 0),
        ("off", "127.0.0.1", "localhost", 0),
    ],
)
@pytest.mark.slow
def test_an_agent_waits_for_its_own_server_and_nothing_of_that_is_recorded(user, isolate, bind, dial, port):
    recorded = user.round_trip(python(OWN_SERVER, bind, dial, port), "--isolate", isolate, events=1)
    assert recorded.out.startswith("200\n") and "warning" not in recorded.err


@both_ways
@pytest.mark.slow
def test_a_node_agent_talks_to_its_own_server(user, isolate):
    need("node")
    agent = """
        const server = require("http").createServer((_, response) => response.end("mine")).listen(0, async () => {
          console.log(await (await fetch(`http://localhost:${server.address().port}`)).text());
          server.close();
        });
    """
    assert user.round_trip(["node", "-e", agent], "--isolate", isolate, events=0).out == "mine\n"


def test_an_agents_own_sockets_win_over_the_hosts_on_the_same_ports(user):
    agent = python("""
        import socket
        with socket.create_server(("::1", 5432), family=socket.AF_INET6) as server:
            socket.create_connection(("::1", 5432)).send(b"tcp")
            print(server.accept()[0].recv(9))
        with socket.socket(type=socket.SOCK_DGRAM) as server:
            server.bind(("", 8125))
            server.sendto(b"udp", ("127.0.0.1", 8125))
            print(server.recv(9))
    """)
    recorded = user.round_trip(agent, events=0)
    assert (recorded.out, recorded.contacts) == ("b'tcp'\nb'udp'\n", [])


@pytest.mark.slow
def test_many_connections_at_once_all_reach_an_own_server(user):
    agent = python("""
        import asyncio

        async def main():
            server = await asyncio.start_server(lambda _, writer: writer.write(b"!"), "127.0.0.1", backlog=512)
            address = server.sockets[0].getsockname()
            links = await asyncio.gather(*(asyncio.open_connection(*address) for _ in range(300)))
            print(len(b"".join([await reader.read(1) for reader, _ in links])))

        asyncio.run(main())
    """)
    assert user.record(agent).out == "300\n"


@both_ways
@pytest.mark.slow
def test_a_tool_on_the_host_replays_after_it_is_gone(user, isolate):
    agent = python(CALL, "http://localhost:8000/")
    with user.start(python(SERVE)) as tool:
        tool.stdout.readline()
        assert user.record(agent, "--isolate", isolate).out == "200\n"
    replayed = user.replay(agent, "--isolate", isolate)
    assert (replayed.code, replayed.out) == (0, "200\n")


@pytest.mark.parametrize(("first", "bound"), [("::1", "127.0.0.1"), ("127.0.0.1", "::")])
@pytest.mark.slow
def test_a_tool_that_listens_on_one_of_localhosts_addresses_is_found_every_time(user, first, bound):
    tool = """
        import socket, sys
        server = socket.create_server((sys.argv[1], 8000), family=socket.getaddrinfo(sys.argv[1], 0)[0][0])
        print(flush=True)
        for _ in range(2):
            with server.accept()[0] as link:
                link.recv(1000)
                link.sendall(b"HTTP/1.0 204 Fine\\r\\n\\r\\n")
    """
    agent = """
        import socket, sys
        for _ in range(2):
            for address in sorted(["::1", "127.0.0.1"], key=sys.argv[1].__ne__):
                try:
                    link = socket.create_connection((address, 8000))
                    break
                except ConnectionRefusedError:
                    pass
            link.sendall(b"GET / HTTP/1.1\\r\\nHost: localhost:8000\\r\\n\\r\\n")
            print(link.recv(100).split()[1])
    """
    with user.start(python(tool, bound)) as running:
        running.stdout.readline()
        try:
            assert user.round_trip(python(agent, first), events=2).out == "b'204'\n" * 2
        finally:
            running.kill()


def test_a_tool_may_come_up_after_the_run_began(user):
    agent = python("print(flush=True); input()\nif 1:" + CALL, "http://localhost:8000/")
    with user.start([RETAPE, "record", "run.tape", "--", *agent], stdin=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        with user.start(python(SERVE)) as tool:
            tool.stdout.readline()
            assert recorder.communicate("\n")[0] == "200\n"


@pytest.mark.slow
def test_a_port_that_was_closed_stays_closed_even_if_the_host_now_uses_it(user):
    assert user.round_trip(python(PROBE, 8000), events=0).out == "False\n"
    with user.start(python(SERVE)) as tool:
        tool.stdout.readline()
        replayed = user.replay(python(PROBE, 8000))
        tool.kill()
    assert (replayed.code, replayed.out) == (0, "False\n")


@both_ways
@pytest.mark.slow
def test_a_new_call_to_a_closed_port_diverges(user, isolate):
    user.record(["true"])
    replayed = user.replay(python(CALL, "http://localhost:8000/"), "--isolate", isolate)
    assert (replayed.code, replayed.out, replayed.reasons) == (123, "failed\n", ["blocked"])
    assert ":8000" in replayed.err


@both_ways
@pytest.mark.slow
def test_a_new_call_to_a_tool_on_the_host_is_a_miss(user, isolate):
    user.record(["true"])
    replayed = user.replay(python(CALL, "http://localhost:11434/"), "--isolate", isolate)
    assert (replayed.code, replayed.reasons) == (123, ["unexpected"])


@pytest.mark.parametrize("mode", ["record", "replay"])
@pytest.mark.slow
def test_a_published_port_is_reachable_from_the_host(user, mode):
    if mode == "replay":
        user.record(["true"])
    with user.start([RETAPE, mode, "run.tape", "--publish", "8000", "--", *python(SERVE)]) as run:
        run.stdout.readline()
        assert user.run(python(CALL, "http://localhost:8000/")).out == "200\n"
        assert run.wait() == 0


def test_publishing_a_port_that_is_taken_is_an_error(user):
    recorded = user.record(["touch", "ran"], "--publish", "11434")
    assert recorded.code == 125 and "cannot publish port 11434" in recorded.err
    assert not (user.folder / "ran").exists()
