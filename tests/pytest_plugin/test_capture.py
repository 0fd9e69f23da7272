import socket
import sys

import pytest

ASYNC = ("-p", "pytest_asyncio.plugin", "-o", "asyncio_default_fixture_loop_scope=function")


@pytest.mark.slow
def test_every_kind_of_client_is_captured(project):
    project.write(
        "test_clients.py",
        """
        import asyncio, http.client, json, os, subprocess, sys
        import aiohttp, httpx, pytest, requests, retape

        pytestmark = pytest.mark.retape
        URL = os.environ["URL"]
        EARLY, SESSION = httpx.Client(trust_env=False), requests.Session()
        CHILD = [sys.executable, "-c", f"import urllib.request as u; print(u.urlopen('{URL}/child').read().decode())"]

        @pytest.mark.parametrize("turn", "12")
        def test_built_at_import_time(turn):
            assert EARLY.get(f"{URL}/{turn}").json()["target"] == SESSION.get(f"{URL}/{turn}").json()["target"]

        def test_ignores_the_variables():
            connection = http.client.HTTPSConnection(URL.removeprefix("https://"))
            connection.request("GET", "/bare")
            assert json.load(connection.getresponse())["target"] == "/bare"
            connection.close()

        @pytest.mark.asyncio
        async def test_async():
            async with httpx.AsyncClient() as one, aiohttp.ClientSession() as other:
                first, second = await asyncio.gather(one.get(f"{URL}/httpx"), other.get(f"{URL}/aiohttp"))
                assert (first.json()["target"], (await second.json())["target"]) == ("/httpx", "/aiohttp")

        @pytest.mark.parametrize("env", [None, {}])
        def test_subprocess(env):
            assert json.loads(subprocess.check_output(CHILD, env=env))["target"] == "/child"

        def test_shell():
            import shlex
            assert os.system(shlex.join(CHILD)) == 0

        @retape.boundary("id")
        def ticket():
            return os.urandom(8).hex()

        def test_boundary():
            EARLY.get(f"{URL}/{ticket()}").raise_for_status()

        def teardown_module():
            EARLY.close(), SESSION.close()
        """,
    )
    project.record(*ASYNC, passed=8)
    assert len(project.origin.requests) == 11
    project.replay(*ASYNC, passed=8)


@pytest.mark.slow
def test_sdks_built_at_import_time_need_no_key_and_no_name_server(project, origin):
    message = {"role": "assistant", "content": "hello"}
    origin.handler = lambda request: {"choices": [{"message": message}], "content": [{"type": "text", "text": "hi"}]}
    project.origin = origin
    project.write("app.py", "import openai\nclient = openai.OpenAI()")
    project.write("tests/deep/conftest.py", "import os\nKEY = os.environ['SHOP_API_KEY']")
    project.write("tests/deep/test_a_plain.py", "import app\ndef test_plain(): pass")
    project.write(
        "tests/deep/test_b_live.py",
        """
        import os, pytest

        @pytest.mark.skipif("OPENAI_API_KEY" not in os.environ, reason="it needs a real key")
        def test_live():
            assert os.environ["OPENAI_API_KEY"].startswith("sk-proj-real")
        """,
    )
    project.write(
        "tests/deep/test_sdk.py",
        """
        import os, app, pytest
        KEY = os.environ["SHOP_API_KEY"]

        @pytest.mark.retape
        def test_chat():
            reply = app.client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])
            assert reply.choices[0].message.content == "hello" and os.environ["OPENAI_API_KEY"]
        """,
    )
    keys = {"OPENAI_API_KEY": "sk-proj-real0123456789abcdefghij", "SHOP_API_KEY": "shop-key-0123456789"}
    lenient = ("-W", "ignore")
    project.record(*lenient, env=keys | origin.as_proxy, passed=3)
    assert origin.requests[0].headers["authorization"] == f"Bearer {keys['OPENAI_API_KEY']}"
    project.replay(*lenient, passed=2, skipped=1)
    project.replay(*lenient, "tests/deep/test_sdk.py", passed=1)
    project.replay(*lenient, env=keys | origin.as_proxy, passed=3)


@pytest.mark.slow
def test_a_client_shared_with_unmarked_tests_is_live_for_them_alone(project, origin):
    project.write(
        "test_shared.py",
        """
        import os, socket, httpx, pytest
        CONNECT, ENVIRON = socket.socket.connect, dict(os.environ)

        @pytest.fixture(scope="session")
        def client():
            with httpx.Client(base_url=os.environ["PLAIN"]) as client:
                client.get("/login")
                yield client
                client.get("/logout")

        @pytest.mark.parametrize("name", [pytest.param("marked1", marks=pytest.mark.retape), "live1",
            pytest.param("marked2", marks=pytest.mark.retape), "live2",
            pytest.param("marked3", marks=pytest.mark.retape)])
        def test_call(client, name):
            assert client.get(f"/{name}").json()["target"] == f"/{name}"
            if "live" in name:
                assert socket.socket.connect is CONNECT
                assert {name for name, _ in os.environ.items() ^ ENVIRON.items()} == {"PYTEST_CURRENT_TEST"}
        """,
    )
    assert "recorded 3 events" in project.record(env={"PLAIN": origin.url}, passed=5)
    origin.requests.clear()
    project.run(env={"PLAIN": origin.url}, passed=5)
    assert [request.target for request in origin.requests] == ["/login", "/live1", "/live2", "/logout"]


@pytest.mark.slow
def test_calls_made_by_fixtures_replay_whichever_tests_are_chosen(project):
    project.write(
        "conftest.py",
        """
        import os, httpx, pytest

        @pytest.fixture(scope="session")
        def client(tmp_path_factory):
            with httpx.Client(base_url=os.environ["URL"]) as client:
                client.get("/login").raise_for_status()
                yield client
                client.get("/logout").raise_for_status()

        @pytest.fixture
        def order(client):
            client.post("/order").raise_for_status()
            yield
            if "FORGET" not in os.environ:
                client.delete("/order").raise_for_status()
        """,
    )
    project.write(
        "test_orders.py",
        """
        import pytest

        @pytest.mark.retape
        @pytest.mark.parametrize("name", ["one", "two"])
        def test_order(client, order, name):
            client.get(f"/{name}").raise_for_status()
        """,
    )
    project.record(passed=2)
    assert len(project.cassettes) == 4
    project.replay(passed=2)
    project.replay("-k", "two", passed=1)
    assert "unconsumed" in project.replay("-k", "two", env={"FORGET": "1"}, passed=1, error=1)


@pytest.mark.slow
def test_direct_sockets_are_blocked_and_reported_in_replay(project, origin):
    project.write(
        "test_direct.py",
        """
        import os, socket, pytest
        pytestmark = pytest.mark.retape
        PORT = int(os.environ.get("PORT", 0))

        @pytest.mark.parametrize("host", ["127.0.0.1", "database.invalid"])
        def test_connect(host):
            if PORT:
                with pytest.raises(OSError, match="Retape blocks"):
                    socket.create_connection((host, PORT))

        def test_connect_ex():
            with socket.socket() as sock:
                assert not PORT or sock.connect_ex(("localhost", PORT))

        def test_datagram():
            if PORT:
                with socket.socket(type=socket.SOCK_DGRAM) as sock, pytest.raises(OSError, match="Retape blocks"):
                    sock.sendto(b"x", ("metrics.invalid", PORT))
        """,
    )
    project.record(passed=4)
    output = project.replay(env={"PORT": str(origin.port)}, failed=4)
    assert f"tcp://database.invalid:{origin.port}" in output and "The test's own failure" not in output
    assert origin.connections == 0


@pytest.mark.slow
def test_servers_of_the_tests_own_and_earlier_database_connections_are_left_alone(project):
    project.write(
        "test_own.py",
        """
        import http.server, os, socket, subprocess, sys, threading, httpx, pytest
        DATABASE = socket.create_connection(("127.0.0.1", int(os.environ["DATABASE"])))
        pytestmark = pytest.mark.retape

        def test_thread():
            with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
                threading.Thread(target=server.handle_request).start()
                assert httpx.get(f"http://localhost:{server.server_port}/pytest.ini").is_success

        def test_child():
            serve = "import socket; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1], flush=True)"
            with subprocess.Popen([sys.executable, "-c", serve + "; s.accept()[0].send(b'hi')"], stdout=-1) as child:
                with socket.create_connection(("127.0.0.1", int(child.stdout.readline()))) as sock:
                    assert sock.recv(2) == b"hi"

        def test_database():
            with DATABASE:
                DATABASE.sendall(b"query")
        """,
    )
    with socket.create_server(("127.0.0.1", 0)) as database:
        env = {"DATABASE": str(database.getsockname()[1])}
        assert "recorded 0 events" in project.record(env=env, passed=3)
        project.replay(env=env, passed=3)


@pytest.mark.slow
def test_without_dev_fd_or_seccomp_own_servers_and_socket_pairs_are_left_alone(project):
    project.write(
        "conftest.py",
        """
        import types
        from retape.pytest_plugin import connections, worker_client
        connections.sys = worker_client.sys = types.SimpleNamespace(platform="win32")
        """,
    )
    project.write(
        "test_portable.py",
        """
        import os, socket, httpx, pytest

        @pytest.mark.retape
        def test_call():
            with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
                client.setblocking(False)  # as socket.socketpair does on Windows
                client.connect_ex(server.getsockname())
                with server.accept()[0] as accepted:
                    assert accepted.getpeername() == client.getsockname()
            httpx.get(os.environ["URL"]).raise_for_status()
        """,
    )
    assert "recorded 1 event" in project.record(passed=1)
    project.replay(passed=1)


@pytest.mark.slow
def test_learn_finds_the_noise_of_a_marked_test(project, retape):
    project.write(
        "test_noisy.py",
        """
        import os, urllib.request, pytest

        @pytest.mark.retape
        def test_call():
            urllib.request.urlopen(f"{os.environ['URL']}/?ticket=T{os.urandom(8).hex()}").close()
        """,
    )
    project.record(passed=1)
    env = {"URL": project.origin.url, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    retape("learn", project.cassettes[0], "--", sys.executable, "-m", "pytest", env=env, expect=0)
    assert "ticket" in (project.folder / "retape.toml").read_text()
    project.replay(passed=1)
