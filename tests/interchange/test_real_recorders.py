"""Runs that real vcrpy recorded or real mitmdump saved, imported, and replayed with no key and no origin."""

import gzip
import re
import signal
import subprocess
import sys

import pytest

from support.command import BIN, wait_for
from support.forecaster import forecaster
from support.origin import Reply

pytestmark = pytest.mark.slow

BINARY = bytes(range(256)) * 8

PLAIN_CALLS = """
    import asyncio, hashlib, sys
    import aiohttp, httpx, requests

    url = sys.argv[1]
    for client in (requests, httpx):
        for path in ("/gzip", "/binary", "/moved", "/text"):
            got = client.get(url + path + "?q=caf\\u00e9", **({"follow_redirects": True} if client is httpx else {}))
            print(got.status_code, hashlib.sha256(got.content).hexdigest(), sorted(got.cookies.keys()))
        print(client.head(url + "/binary").headers["content-length"])
        print(client.post(url + "/echo", files={"file": ("a.bin", bytes(range(256)))}).status_code)
        print(client.post(url + "/echo", data={"name": "Zo\\u00eb & co"}).status_code)

    async def main():
        async with aiohttp.ClientSession(trust_env=True) as session, session.post(url + "/gzip", json={"n": 1}) as got:
            print(await got.text())

    asyncio.run(main())
"""


def site(request):
    cookies = [("set-cookie", "a=1111111111"), ("set-cookie", "b=2222222222")]
    replies = {
        "/gzip": Reply(gzip.compress("grüße".encode()), headers=[("content-encoding", "gzip"), *cookies]),
        "/binary": Reply(BINARY, headers=[("content-type", "application/octet-stream")]),
        "/moved": Reply(b"", 302, [("location", "/binary")]),
        "/text": Reply("a plain café, with no charset".encode(), headers=[("content-type", "text/plain")]),
        "/echo": Reply(b"", 204),
    }
    return replies.get(request.path) or forecaster(request)


def run(retape, command, env):
    done = subprocess.run(command, cwd=retape.folder, env=retape.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_holds_no_key(retape, keys, tape):
    kept = repr([(event.request.headers, event.request.target) for event in retape.events(tape)])
    assert not [key for key in keys.values() if key in kept]


def test_a_folder_of_vcrpy_cassettes_moves_in_one_command(retape, start_origin, weather_agent, keys):
    origin = start_origin(handler=site)
    under_vcr = retape.agent(
        """
        import runpy, sys, vcr
        cassette, *sys.argv = sys.argv[1:]
        with vcr.use_cassette(cassette):
            runpy.run_path(sys.argv[0], run_name="__main__")
        """,
        "under_vcr.py",
    )
    commands = {
        "models/weather": [weather_agent, origin.url, "chat", "anthropic:stream", "bedrock"],
        "plain": [retape.agent(PLAIN_CALLS)[1], origin.url],
    }
    said = {name: run(retape, [*under_vcr, f"old/{name}.yaml", *command], keys) for name, command in commands.items()}
    retape.write("old/settings.yaml", "retries: 3\n")
    connections = origin.connections

    imported = retape("import", "old", "new", expect=0)

    assert "imported 2 cassettes" in imported.stderr and "skipped old/settings.yaml" in imported.stderr
    for name, command in commands.items():
        assert retape.replay([sys.executable, *command], tape=f"new/{name}.tape").stdout == said[name]
    assert origin.connections == connections
    assert keys["OPENAI_API_KEY"] in (retape.folder / "old/models/weather.yaml").read_text()
    assert_holds_no_key(retape, keys, "new/models/weather.tape")


def test_what_mitmdump_saves_replays_as_flows_and_as_har(retape, start_origin, websocket_origin, weather_agent, keys):
    talker = websocket_origin(lambda socket: [socket.send(message[::-1]) for message in socket], tls=False)
    origin = start_origin(handler=site)
    plain = retape.agent(PLAIN_CALLS, "plain.py")[1]
    agent = retape.agent(f"""
        import os, runpy, sys
        from websockets.sync.client import connect

        streams = [{weather_agent!r}, "{origin.url}", "chat:stream", "bedrock:stream"]
        for sys.argv in (streams, [{plain!r}, "{origin.url}"]):
            runpy.run_path(sys.argv[0], run_name="__main__")
        with connect("{talker}/talk", proxy=os.environ["HTTP_PROXY"]) as socket:
            for message in ("grüße", b"\\xff\\0"):
                socket.send(message)
                print(socket.recv())
    """)
    log = retape.folder / "mitmdump.log"
    settings = ["--set", f"confdir={retape.folder}/mitmproxy", "--set", "hardump=run.har", "-w", "run.mitm"]
    with log.open("w") as output:
        command = [BIN / "mitmdump", "--listen-host", "127.0.0.1", "-p", "0", *settings]
        proxy = subprocess.Popen(
            command, cwd=retape.folder, stdout=output, env=retape.environ | {"PYTHONUNBUFFERED": "1"}
        )
    try:
        address = wait_for(lambda: re.search(r"listening at (127\.0\.0\.1:\d+)", log.read_text()))[1]
        said = run(retape, agent, keys | {"HTTP_PROXY": f"http://{address}"})
        wait_for(lambda: "WebSocket connection closed" in log.read_text())
    finally:
        proxy.send_signal(signal.SIGINT)
        proxy.wait(60)
    connections = origin.connections

    for name in ("run.mitm", "run.har"):
        imported = retape("import", name, f"{name}.tape", expect=0)

        assert "warning" not in imported.stderr
        assert retape.replay(agent, tape=f"{name}.tape").stdout == said
        assert_holds_no_key(retape, keys, f"{name}.tape")
    assert origin.connections == connections and "21 °C in Zürich" in said
