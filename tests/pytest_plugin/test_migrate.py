"""Small vcrpy suites, recorded against an origin on loopback and then moved."""

import sys

import pytest

from retape.store.reader import open_cassette
from support.origin import Reply, echo

pytestmark = pytest.mark.slow

# What pytest-recording and pytest-vcr come down to.
CONFTEST = """
    import os, pytest, vcr as vcrpy

    def pytest_configure(config):
        config.addinivalue_line("markers", "vcr: use a cassette")

    @pytest.fixture(scope="session")
    def vcr():
        filters = {"filter_query_parameters": ["appid"], "filter_headers": ["authorization"]}
        return vcrpy.VCR(cassette_library_dir=os.path.abspath("cassettes"), **filters)

    @pytest.fixture(autouse=True)
    def cassette(request, vcr):
        if not request.node.get_closest_marker("vcr"):
            yield
            return
        with vcr.use_cassette(f"{request.node.name}.yaml") as opened:
            yield opened
"""
SUITE = """
    import os, uuid, pytest, requests, vcr as vcrpy
    from vcr.unittest import VCRTestCase
    URL, TOKENS = os.environ["PLAIN"], int(os.environ.get("TOKENS", 100))

    def chat(prompt, **more):
        body = {"prompt": prompt + os.environ.get("PROMPT", ""), **more}
        return requests.post(f"{URL}/chat", params={"appid": "shop"}, json=body).json()["target"]

    @pytest.mark.vcr
    @pytest.mark.parametrize("size", ["small", "large"])
    def test_buy(size, cassette):
        assert chat(size, max_tokens=TOKENS, request_id=str(uuid.uuid4())).startswith("/chat")
        assert size in str(cassette.requests[0].body) and "appid" not in cassette.requests[0].uri

    @pytest.mark.vcr
    def test_makes_no_call():
        pass

    @pytest.mark.parametrize("word", ["one", "two"])
    def test_shared(vcr, word):
        with vcr.use_cassette("shared.yaml") as cassette:
            chat(word)
        assert len(cassette) == 1 and cassette.play_count == ("TOKENS" in os.environ or word == "two")

    @vcrpy.use_cassette("cassettes/polls.yaml", allow_playback_repeats=True)
    def test_unused_and_repeated():
        for path in ["poll"] * 3 if "TOKENS" in os.environ else ["poll", "unused"]:
            requests.get(f"{URL}/{path}")

    def test_closed_port(vcr):
        with vcr.use_cassette("none.yaml"), pytest.raises(Exception):
            requests.get(os.environ["CLOSED"])

    class TestShop(VCRTestCase):
        def test_list(self):
            assert requests.get(f"{URL}/list").ok

    def test_plain():
        pass
"""


def test_a_suite_moves_with_no_edit_and_is_then_strict(project, retape, origin, unused_tcp_port):
    project.origin = origin
    project.write("pytest.ini", "[pytest]\naddopts = -p retape.pytest_plugin.entry\n")
    project.write("conftest.py", CONFTEST)
    project.write("test_shop.py", SUITE)
    env = {"PLAIN": origin.url, "CLOSED": f"http://localhost:{unused_tcp_port}/", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    project.run(env=env, passed=9)
    project.write("cassettes/left_over.yaml", "interactions: []")
    yaml = {path: path.read_bytes() for path in project.folder.rglob("*.yaml")}
    env |= {"TOKENS": "200"}
    calls, pytest_command = len(origin.requests), ["--", sys.executable, "-m", "pytest"]

    declined = retape("migrate", *pytest_command, env=env, expect=123).stderr
    assert "max_tokens: 2 tests (recorded 100, now 200)" in declined and "prompt: 1 test" in declined
    assert "request_id" not in declined and "appid" not in declined and "left_over.yaml: no test opened" in declined
    rules = (project.folder / "retape.toml").read_text()
    assert 'query = "appid"' in rules and "request_id" in rules

    retape("migrate", *pytest_command, env=env, input="y\n", expect=0)
    assert (project.folder / "retape.toml").read_text() == rules
    assert {path: path.read_bytes() for path in yaml} == yaml and len(origin.requests) == calls
    for path in yaml:
        path.unlink()
    assert "never saw today's prompts" in project.replay(env=env, passed=9)
    changed = project.replay(env=env | {"PROMPT": "!"}, passed=5, failed=4)
    assert 'received "small!"' in changed

    project.record("-k", "large", env=env | {"PROMPT": "!"}, passed=1)
    project.replay("-k", "large", env=env | {"PROMPT": "!"}, passed=1)


def migrate(project, retape, env, expect=0):
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **env}
    return retape("migrate", "--accept", "--", sys.executable, "-m", "pytest", env=env, expect=expect).stderr


@pytest.fixture
def suite(project, origin):
    """A project with vcrpy, which records from plain HTTP."""
    project.origin = origin
    project.write("pytest.ini", "[pytest]\naddopts = -p retape.pytest_plugin.entry\n")
    return project


def test_noise_is_learned_in_a_field_that_the_recording_lacks(suite, retape, origin):
    suite.write(
        "test_shop.py",
        f"""
        import os, uuid, requests, vcr

        @vcr.use_cassette("buy.yaml")
        def test_buy():
            more = {{"trace": str(uuid.uuid4()), "size": os.environ["SIZE"]}} if "SIZE" in os.environ else {{}}
            assert requests.post("{origin.url}/buy", json={{"item": "tea", **more}}).ok
        """,
    )
    suite.run(passed=1)

    said = migrate(suite, retape, {"SIZE": "small"})

    assert "1 test no longer sends what was recorded" in said and "learned 1 rule" in said
    suite.replay(env={"SIZE": "small"}, passed=1)
    assert 'received "large"' in suite.replay(env={"SIZE": "large"}, failed=1)


def test_what_the_filters_kept_out_of_the_yaml_stays_out_of_new_cassettes(suite, retape, origin):
    origin.handler = lambda request: Reply(echo(request), headers=[("Shop-Trace", "trace-1")])
    suite.write(
        "test_shop.py",
        f"""
        import os, requests, vcr

        def scrub(response):
            return response

        tape = vcr.VCR(
            filter_headers=["X-Shop", "authorization", "x-stainless-lang", "Shop-Trace"],
            filter_query_parameters=[("appid", "hidden"), "api_key"],
            filter_post_data_parameters=["pin"],
            before_record_response=scrub,
        )

        @tape.use_cassette("buy.yaml")
        def test_buy():
            own = os.environ.get("OWN", "dummy")
            body = {{"pin": f"{{own}}-pin", "about": os.environ.get("ABOUT", "python")}}
            headers = {{"X-Shop": f"{{own}}-shop", "x-stainless-lang": "python"}}
            assert requests.post(f"{origin.url}/buy?appid={{own}}-app", json=body, headers=headers).ok
        """,
    )
    suite.run(passed=1)

    def stored():
        (event,) = open_cassette(str(suite.folder / "buy.tape")).events()
        return f"{event.request.target}{event.request.headers}{event.request.body.read()}{event.response.body.read()}"

    said = migrate(suite, retape, {"OWN": "private", "ABOUT": "more python"})

    assert "will not run on new recordings" in said and "\n  scrub\n" in said and "accepted in 1 cassette" in said
    assert "private" not in stored() and "more python" in stored()
    rules = (suite.folder / "retape.toml").read_text()
    assert not [name for name in ("authorization", "api_key", "stainless", "shop-trace") if name in rules]
    suite.record(env={"OWN": "private"}, passed=1)
    assert "private" not in stored() and "python" in stored()
    suite.replay(passed=1)
    suite.replay(env={"ABOUT": "tea"}, failed=1)


def test_marked_tests_still_replay_once_the_vcrpy_plugin_is_gone(suite, retape, origin):
    suite.write("conftest.py", CONFTEST)
    suite.write(
        "test_shop.py",
        f"""
        import os, pytest, requests

        @pytest.mark.vcr
        @pytest.mark.parametrize("size", ["small"])
        def test_buy(size):
            assert requests.post("{origin.url}/buy", json={{"size": os.environ.get("SIZE", size)}}).ok

        @pytest.mark.vcr
        def test_broken():
            raise KeyError("no such shop")
        """,
    )
    suite.run(passed=1, failed=1)
    assert "test_broken: it fails under vcrpy when offline (KeyError: 'no such shop')" in migrate(suite, retape, {})

    suite.write("conftest.py", "")
    suite.write("vcr.py", "raise ImportError")

    suite.replay("--strict-markers", "-k", "buy", passed=1)
    assert 'received "large"' in suite.replay("-k", "buy", env={"SIZE": "large"}, failed=1)


def test_a_suite_that_forbids_sockets_has_them_only_while_it_replays(suite, retape, origin):
    # What pytest-socket's --disable-socket comes down to.
    suite.write(
        "pytest_socket.py",
        """
        import socket
        real = socket.socket

        class Guarded(real):
            def __new__(*_):
                raise RuntimeError("no sockets")

        def enable_socket():
            socket.socket = real

        def pytest_runtest_setup():
            socket.socket = Guarded

        def pytest_runtest_teardown():
            enable_socket()
        """,
    )
    suite.write(
        "test_shop.py",
        f"""
        import os, socket, pytest, requests, vcr

        def test_buy():
            with vcr.use_cassette("buy.yaml"):
                assert requests.get("{origin.url}/buy").ok
            if "PYTEST_PLUGINS" in os.environ:
                pytest.raises(RuntimeError, socket.socket)
        """,
    )
    suite.run(passed=1)
    env = {"PYTEST_PLUGINS": "pytest_socket"}

    assert "not carried over" not in migrate(suite, retape, env)

    (suite.folder / "buy.yaml").unlink()
    suite.replay(env=env, passed=1)


def test_a_command_that_lacks_the_plugin_is_told_how_to_get_it(retape):
    retape.write("test_a.py", "def test_a(): pass")
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "clients/python" in retape("migrate", "--", sys.executable, "-m", "pytest", env=env, expect=125).stderr


def test_imported_cassettes_are_found_by_vcrpys_names_and_a_filtered_key_does_not_count(project, retape, origin):
    project.origin = origin
    for name in ("test_shop/test_buy[small]", "TestShop.test_list"):
        project.write(
            f"cassettes/{name}.yaml",
            f"""
            interactions:
            - request: {{method: GET, uri: "{origin.url}/buy?size=small", body: null, headers: {{}}}}
              response: {{status: {{code: 200, message: OK}}, headers: {{}}, body: {{string: bought}}}}
            """,
        )
    project.write(
        "test_shop.py",
        f"""
        import os, unittest, httpx, pytest
        pytestmark = pytest.mark.retape

        def buy():
            query = {{"size": "small", os.environ.get("NAME", "api_key"): "k-123"}}
            return httpx.get("{origin.url}/buy", params=query, headers={{"x-api-key": "k"}}).text

        @pytest.mark.parametrize("size", ["small"])
        def test_buy(size):
            assert buy() == "bought"

        class TestShop(unittest.TestCase):
            def test_list(self):
                assert buy() == "bought"
        """,
    )
    retape("import", "cassettes", "tapes", expect=0)
    project.replay(passed=2)
    assert "query.colour" in project.replay(env={"NAME": "colour"}, failed=2)


def test_the_marker_names_shares_and_repeats_and_a_fixture_has_the_requests(project):
    project.write(
        "test_named.py",
        """
        import os, httpx, pytest
        pytestmark = pytest.mark.retape
        URL = os.environ["URL"]

        @pytest.mark.retape("shop/order")
        @pytest.mark.parametrize("turn", "12")
        def test_shared(turn, retape_requests):
            httpx.post(f"{URL}/order?a=1", json={"size": 2}, headers={"X-Shop": "north"})
            (request,) = retape_requests
            assert (request.method, request.url) == ("POST", f"{URL}/order?a=1")
            assert (request.json(), request.headers["x-shop"]) == ({"size": 2}, "north")

        @pytest.mark.retape(allow="repeats")
        def test_polls():
            for _ in range(int(os.environ.get("POLLS", 1))):
                httpx.get(f"{URL}/poll").raise_for_status()
        """,
    )
    project.record(passed=3)
    assert project.cassettes == ["cassettes/shop/order.tape", "cassettes/test_named/test_polls.tape"]
    project.write(
        "test_quiet.py",
        """
        import pytest
        pytestmark = pytest.mark.retape

        def test_makes_no_call(): pass
        def test_skips(): pytest.skip("not today")
        """,
    )
    assert "unused" not in project.replay(env={"POLLS": "3"}, passed=4, skipped=1)
