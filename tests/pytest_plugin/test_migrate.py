"""Small vcrpy suites, recorded against an origin on loopback and then moved."""

import sys

import pytest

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
