"""The pytest plugin on Python for Windows, under Wine."""

import pytest

pytestmark = pytest.mark.slow

SUITE = """
    import http.server, os, subprocess, sys, threading
    import aiohttp, httpx, httpx2, pytest

    pytestmark = pytest.mark.retape
    URL, PROMPT = os.environ["URL"], os.environ.get("PROMPT_TEXT", "Hi")

    @pytest.fixture(scope="module")
    def login():
        return httpx2.get(f"{URL}/login", timeout=60).json()  # It has Windows verify the certificate.

    @pytest.mark.parametrize("name", ["a:b", "NUL"])
    def test_sync(name, login):
        assert httpx.post(URL, json={"prompt": PROMPT}, timeout=60).json()["method"] == "POST"

    @pytest.mark.asyncio
    async def test_asyncio():
        async with httpx.AsyncClient(timeout=60) as client, aiohttp.ClientSession() as session:
            assert (await client.get(f"{URL}/httpx")).json()["target"] == "/httpx"
            async with session.get(f"{URL}/aiohttp", ssl=False) as response:
                assert (await response.json())["target"] == "/aiohttp"

    def test_own_server():
        with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
            threading.Thread(target=server.handle_request).start()
            assert httpx.get(f"http://127.0.0.1:{server.server_port}", timeout=60).status_code == 501

    def test_subprocess():
        child = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
        subprocess.run([sys.executable, "-c", child, f"{URL}/child"], check=True)
"""

# Wine 8 refuses the last field of this structure, which truststore leaves at zero.
OLDER_CHAIN_ENGINE = """
    from truststore import _windows

    def create(settings, engine, original=_windows.CertCreateCertificateChainEngine):
        settings.contents.cbSize -= 8
        return original(settings, engine)

    _windows.CertCreateCertificateChainEngine = create
"""


def test_marked_tests_record_and_replay_and_a_changed_prompt_fails(windows, start_origin):
    tls_origin = start_origin(tls=True, host="localhost")  # Wine matches no IP address with a certificate.
    windows.environ["URL"] = tls_origin.url
    windows.write("test_agent.py", SUITE)
    windows.write("conftest.py", OLDER_CHAIN_ENGINE)
    windows.pytest("--retape", "record", passed=5)
    assert len(tls_origin.requests) == 6
    connections = tls_origin.connections

    assert "unrecorded" not in windows.pytest(passed=5)
    output = windows.pytest("-n", "2", "-k", "test_sync", env={"PROMPT_TEXT": "Hello"}, failed=2)
    assert "diverged" in output and "Hello" in output
    assert tls_origin.connections == connections


def test_a_vcrpy_suite_is_migrated(windows, origin):
    windows.write(
        "test_old.py",
        """
        import os, urllib.request, vcr

        @vcr.use_cassette("cassettes/old.yaml")
        def test_call():
            urllib.request.urlopen(os.environ["URL"], os.environ.get("BODY", "old").encode())
        """,
    )
    windows.environ["URL"] = origin.url
    windows.pytest(passed=1)
    windows("migrate", "--", "python", "-m", "pytest", expect=0)
    windows.pytest(passed=1)
    assert "diverged" in windows.pytest(env={"BODY": "new"}, failed=1)
    assert len(origin.requests) == 1
