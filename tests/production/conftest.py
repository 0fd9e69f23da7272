import sys
from pathlib import Path

import pytest

from support.servers import Recording, free_port

HEALTH = '[[background]]\npath = "/healthz"\n'


@pytest.fixture
def port():
    """The server's port. Retape publishes another, so that the tests need no namespace."""
    return free_port()


@pytest.fixture
def start_recording(retape):
    started = []

    def start(*arguments, rules="", **options):
        retape.write("retape.toml", HEALTH + rules)
        started.append(Recording(retape, *arguments, **options))
        return started[-1]

    yield start
    for recording in started:
        recording.kill()


@pytest.fixture
def record(start_recording, port):
    def start(command, *flags, to="tapes", **options):
        publish = ("--publish", f"{free_port()}:{port}", "--metrics", "0")
        recording = start_recording("record", to, "--per-request", *publish, *flags, "--", *command, **options)
        recording.wait_for_the_server()
        return recording

    return start


@pytest.fixture
def server(port, origin):
    """The command of server.py, whose calls go to `origin`."""
    return [sys.executable, str(Path(__file__).with_name("server.py")), str(port), origin.url]
