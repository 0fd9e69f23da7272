"""Both addons in an unmodified `mitmdump -s`."""

import contextlib
import re
import subprocess
from types import SimpleNamespace

import pytest

from support.command import BIN, ROOT, wait_for

BROKEN = """
    import importlib
    from retape.addons.replay import addons

    def explode(*arguments, **options):
        raise RuntimeError("injected")

    {place} = explode
"""


@pytest.fixture
def mitmdump(retape, retape_home):
    @contextlib.contextmanager
    def running(script, cassette="run.tape"):
        log = retape.folder / "mitmdump.log"
        options = ["--listen-host", "127.0.0.1", "-p", "0", "--set", f"confdir={retape.folder}/mitmproxy"]
        command = [BIN / "mitmdump", *options, "-s", script, "--set", f"cassette={cassette}"]
        with log.open("w") as file:
            environ = retape.environ | {"PYTHONUNBUFFERED": "1"}
            process = subprocess.Popen(command, cwd=retape.folder, env=environ, stdout=file, stderr=file)
        try:
            wait_for(lambda: "must trust" in log.read_text() or process.poll() is not None)
            port = re.search(r"listening at 127.0.0.1:(\d+)", log.read_text())
            trust = re.search(r"must trust (.*)", log.read_text())

            def curl(*arguments):
                through = ["-x", f"http://127.0.0.1:{port[1]}", "--noproxy", "", "--cacert", trust[1]]
                return subprocess.run(["curl", "-s", *through, *arguments], capture_output=True, text=True).stdout

            yield (served := SimpleNamespace(curl=curl))
        finally:
            process.terminate()
            process.wait()
        served.code, served.log = process.returncode, log.read_text()

    return running


def test_a_run_records_and_replays_and_a_miss_is_never_forwarded(mitmdump, retape, origin, tls_origin):
    urls = [f"{origin.url}/a", f"{tls_origin.url}/b"]
    with mitmdump(ROOT / "addons/record.py") as recording:
        live = recording.curl(*urls)
    assert recording.code == 0 and "recorded 2 events" in recording.log and '"/b"' in live
    connections = origin.connections, tls_origin.connections

    with mitmdump(ROOT / "addons/replay.py") as replaying:
        assert replaying.curl(*urls) == live
    assert replaying.code == 0
    with mitmdump(ROOT / "addons/replay.py") as replaying:
        assert replaying.curl(f"{origin.url}/new", f"{tls_origin.url}/new").count('"retape_miss"') == 2
    assert replaying.code == 123
    assert retape.replay(["curl", "-s", *urls]).stdout == live
    assert (origin.connections, tls_origin.connections) == connections


@pytest.mark.parametrize(
    "place",
    [
        "importlib.import_module('retape.addons.hosted').take_over",
        "importlib.import_module('retape.session.from_cassette').FromCassette.handle",
        "importlib.import_module('retape.proxy.listener').Listener.accept",
    ],
)
def test_an_exception_in_the_replay_addon_forwards_nothing(mitmdump, retape, origin, tls_origin, place):
    retape.record(["curl", "-s", origin.url, tls_origin.url])
    connections = origin.connections, tls_origin.connections
    with mitmdump(retape.write("broken.py", BROKEN.format(place=place))) as replaying:
        assert "method" not in replaying.curl(origin.url, tls_origin.url)
    assert replaying.code == 125 and "injected" in replaying.log
    assert (origin.connections, tls_origin.connections) == connections


def test_a_missing_cassette_stops_mitmdump(mitmdump):
    with mitmdump(ROOT / "addons/replay.py", "absent.tape") as replaying:
        pass
    assert replaying.code == 125 and "absent.tape" in replaying.log
