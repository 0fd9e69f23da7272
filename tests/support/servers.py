"""Servers under a per-request recording, and their users. The benchmark uses this too."""

import contextlib
import http.client
import json
import re
import runpy
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from retape.store.reader import open_cassette
from support.command import RETAPE, ROOT, wait_for

FOLDER = ROOT / "examples" / "servers"
PYTHON = str(FOLDER / ".venv" / "bin" / "python")
KEY = "sk-test-0123456789abcdefghij"
USER = re.compile(r"user-\d+-\d+")


_given_ports = set()


def free_port():
    """Never one that it has given before, which the kernel may do while nothing listens there yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            if (port := spare.getsockname()[1]) not in _given_ports:
                _given_ports.add(port)
                return port


def example(name, port):
    """The command of an example server."""
    if name == "express":
        return ["env", f"PORT={port}", "node", str(FOLDER / "with_express.mjs")]
    options = ["--app-dir", str(FOLDER), "--port", str(port), "--log-level", "warning", "--timeout-keep-alive", "65"]
    return [PYTHON, "-m", "uvicorn", "with_fastapi:app", *options]


def example_variables(port):
    url = f"http://127.0.0.1:{port}"
    return {"OPENAI_BASE_URL": f"{url}/v1", "SHOP_URL": url}


@contextlib.contextmanager
def stand_ins():
    """Runs the examples' model and shop, and gives the variables that name them."""
    with runpy.run_path(str(FOLDER / "stand_ins.py"))["StandIns"]() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield example_variables(server.server_port)
        server.shutdown()


def ask(port, target="/", body=None, headers=None, connection=None):
    """Gives the response, with its `text`."""
    with contextlib.ExitStack() as stack:
        if connection is None:
            connection = stack.enter_context(contextlib.closing(connect(port)))
        headers = {"content-type": "application/json", **(headers or {})} if body else headers or {}
        connection.request("POST" if body else "GET", target, body and json.dumps(body), headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def connect(port):
    return http.client.HTTPConnection("127.0.0.1", port, timeout=120)


def chat(port, users, each):
    """`users` at once send `each` requests, every third of them for a stream. Gives the responses by their text."""

    def user(number):
        with contextlib.closing(connect(port)) as connection:
            for turn in range(each):
                text = f"user-{number}-{turn}"
                body = {"text": f"Where is the order of {text}?", "stream": (number + turn) % 3 == 0}
                responses[text] = ask(port, "/chat", body, {"x-user": text}, connection)

    responses = {}
    with ThreadPoolExecutor(users) as pool:
        list(pool.map(user, range(users)))
    return responses


def everything_in(cassette):
    parts = [repr(cassette.header.labels)]
    for event in cassette.events():
        for side in filter(None, (event.request, event.response)):
            parts += [getattr(side, "target", ""), repr(side.headers), side.body.read().decode(errors="replace")]
    return "\n".join(parts)


def start_on_a_full_disk(retape, *arguments, env, **streams):
    """As `retape.start`, with no room in the folder `tapes`."""
    fill = 'mkdir tapes && mount -t tmpfs -o size=16k none tapes && { cat /dev/zero >tapes/full; exec "$@"; }'
    command = ["unshare", "-rm", "sh", "-c", fill, "sh", RETAPE, *arguments]
    return subprocess.Popen(command, cwd=retape.folder, env=retape.environ | env, **streams)


class Recording:
    """A `retape record --per-request` or `retape serve --per-request` that has begun to listen."""

    def __init__(self, retape, *arguments, env=None, start=None):
        self.folder, self._log = retape.folder / "tapes", retape.folder / "record.log"
        with self._log.open("w") as log:
            self.process = (start or retape.start)(*arguments, env=env, stderr=log, stdout=log)
        wait_for(lambda: self.lines("listening") or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self._log.read_text()
        self.listening = self.lines("listening")[0]
        self.port = int(self.listening["published"].rpartition(":")[2])

    def lines(self, event):
        found = re.findall(r'(?m)\{"time".*\}$', self._log.read_text())
        return [line for line in map(json.loads, found) if line["event"] == event]

    def wait_for_the_server(self):
        """It needs a [[background]] rule for /healthz, or its requests get cassettes too."""

        def answers():
            assert self.process.poll() is None, self._log.read_text()
            with contextlib.suppress(OSError):
                return ask(self.port, "/healthz")

        wait_for(answers, 120)

    def metrics(self):
        text = ask(int(re.search(r":(\d+)/", self.listening["metrics"])[1]), "/metrics").text
        return {name: int(value) for name, value in re.findall(r"(?m)^retape_(\S+) (\d+)$", text)}

    def stop(self):
        """Gives the cassettes, oldest first."""
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(120)
        assert self.lines("stopped") and not self.lines("internal_error"), self._log.read_text()
        return sorted(map(open_cassette, map(str, self.folder.glob("*"))), key=lambda each: each.header.time)

    def kill(self):
        self.process.kill()
        self.process.wait()
