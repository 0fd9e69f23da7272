"""The wrapper, the service, pytest and mitmdump make the same cassette of one agent, and give the same verdicts."""

import re
import shutil
import subprocess
import sys

import pytest

from support.mitmdump import RECORD, REPLAY, mitmdump
from support.origin import sse
from support.service import Service

pytestmark = pytest.mark.slow

KEY = "sk-proj-Zx81kQm4Tn7Vb2Lr9Yc5Wd3H"

SETTINGS = """
    input_files = ["prompt.txt"]

    [[ignore]]
    host = "shop.test"
    json = "note"
    pattern = 'ref ([0-9a-f]{32})'
    reason = "the agent's own reference"
"""

AGENT = """
    import datetime, json, os, urllib.request

    def post(url, body):
        headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["SHOP_API_KEY"]}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        return urllib.request.build_opener().open(request).read()

    def main():
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        assert post("https://model.test/stream", {"now": now}) == b"data: one\\n\\ndata: two\\n\\n"
        post("https://shop.test/orders", {"item": os.environ["ITEM"], "note": "ref " + os.urandom(16).hex()})

    if __name__ == "__main__":
        main()
"""

TEST = """
    import agent, pytest

    @pytest.mark.retape
    def test_run():
        agent.main()
"""


def run(retape, *command, env):
    environ = retape.environ | env
    return subprocess.run([sys.executable, *command], cwd=retape.folder, env=environ, capture_output=True, text=True)


def run_through(retape, port, env):
    proxy, ca = f"http://127.0.0.1:{port}", f"{retape.environ['RETAPE_HOME']}/ca/ca.pem"
    run(retape, "agent.py", env=env | {"HTTPS_PROXY": proxy, "SSL_CERT_FILE": ca})


# Each front end records to, or replays, run.tape. It gives whether the run passed, and what Retape said.


def wrapper(retape, mode, env):
    done = retape(mode, "run.tape", "--", sys.executable, "agent.py", env=env)
    return done.returncode == 0, done.stderr


def service(retape, mode, env):
    served = Service(retape, retape.folder / "service.log", mode, "--cassette", "run", env=env, cassettes=".")
    run_through(retape, served.port, env)
    return served.stop() == 0, served.output


def plugin(retape, mode, env):
    options = ["-q", "--tb=short", "-p", "retape.pytest_plugin.entry", "--retape", mode]
    done = run(retape, "-m", "pytest", *options, env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"})
    if mode == "record":
        shutil.copy(next(retape.folder.rglob("test_run.tape")), retape.folder / "run.tape")
    return done.returncode == 0, done.stdout


def addon(retape, mode, env):
    with mitmdump(retape, "-s", RECORD if mode == "record" else REPLAY, env=env) as served:
        run_through(retape, served.ports[0], env)
    return served.code == 0, served.log


def without_noise(body):
    return re.sub(rb"\d{4}-\d\d-\d\dT[\d:+]+|[0-9a-f]{32}", b"NOISE", body.read())


def result(front_end, retape, origin, trust):
    """The cassette, after checking the verdicts: the same agent passes, and another item diverges."""
    env = {"SHOP_API_KEY": KEY, "ITEM": "lamp"}
    passed, said = front_end(retape, "record", env | origin.as_proxy | trust)
    assert passed, said
    calls = len(origin.requests)
    passed, said = front_end(retape, "replay", env)
    assert passed, said
    passed, said = front_end(retape, "replay", env | {"ITEM": "sofa"})
    assert not passed and re.search(r"item\b.*lamp.*sofa", said, re.DOTALL), said
    assert len(origin.requests) == calls
    return [
        (event.kind, event.role, event.ending, event.request.method, event.request.url, event.request.headers,
         without_noise(event.request.body), event.response.status, event.response.headers,
         [chunk.data for chunk in event.response.body.chunks()])
        for event in retape.events()
    ]  # fmt: skip


@pytest.fixture(scope="module")
def first():
    """Holds the cassette of the first front end that ran, which all others must equal."""
    return {}


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "PIP_CERT"])
@pytest.mark.parametrize("front_end", [wrapper, service, plugin, addon])
def test_every_front_end_gives_the_same_cassette_and_verdicts(retape, origin, front_end, variable, first):
    trust = {variable: retape.environ.pop("RETAPE_UPSTREAM_CA")}
    origin.handler = lambda request: sse("one", "two") if request.path == "/stream" else {"key": KEY}
    for name, text in {
        "retape.toml": SETTINGS,
        "prompt.txt": "Be brief.",
        "agent.py": AGENT,
        "test_a.py": TEST,
    }.items():
        retape.write(name, text)

    cassette = result(front_end, retape, origin, trust)

    kept, stream, order = cassette
    assert "prompt.txt" in kept[4] and b"Be brief." in b"".join([kept[6], *kept[9]])
    assert stream[9] == [b"data: one\n\n", b"data: two\n\n"]
    assert order[7] == 200 and KEY not in repr(cassette)
    assert cassette == first.setdefault("cassette", cassette)
