"""Whether a chat of 1,000 turns costs more for each byte than one of 250, and how much memory it takes.

The chat is a coding agent's, with the time in each turn and a session id in its first message. `replay` sends the
recorded id. `learn` sends a new one, so it finds a rule and then replays with the id bound. The figures are those of
Retape's main process, start-up included. bench/reading.py does the same for `show`, `diff` and the page.

Usage: python bench/long_chat.py [TURNS...]    (Linux)
"""

import contextlib
import http.client
import os
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
from compare import chat

RETAPE = Path(sys.executable).with_name("retape")


def agent(port: str, turns: str, session: str) -> None:
    named = f'"Session {uuid.uuid4() if session == "new" else session}. Fix https://'.encode()
    connection = http.client.HTTPConnection("127.0.0.1", int(port))
    for request, _ in chat.turns(int(turns), dated=True):
        body = request.replace(b'"Fix https://', named, 1)
        connection.request("POST", chat.PATH, body, {"content-type": "application/json"})
        response = connection.getresponse()
        if not response.read() or response.status != 200:
            sys.exit(1)


class Model(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1
    answers: list[bytes]

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(self.answers[0])))
        self.end_headers()
        self.wfile.write(self.answers.pop(0))

    def log_message(self, format: str, *args: object) -> None:
        pass


def cost(folder: str, *arguments: object) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    seconds = peak = 0.0
    command, environ = [*map(str, (RETAPE, *arguments))], os.environ | {"RETAPE_HOME": f"{folder}/home"}
    with open(f"{folder}/log", "w+") as log:
        process = psutil.Popen(command, cwd=folder, env=environ, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                seconds = sum(process.cpu_times()[:2])
                peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
            time.sleep(0.02)
        if process.returncode and arguments[0] != "scan":  # which finds the addresses in Python's source
            sys.exit(Path(log.name).read_text()[-2000:])
    return seconds, peak


def measure(turns: int) -> None:
    Model.answers, size = [], 0
    for request, answer in chat.turns(turns, dated=True):
        Model.answers.append(answer)
        size += len(request)
    with HTTPServer(("127.0.0.1", 0), Model) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        run, session = (
            ["--", sys.executable, Path(__file__).resolve(), "agent", server.server_port, turns],
            uuid.uuid4(),
        )
        for name, rest in {
            "record": [*run, session],
            "replay": [*run, session],
            "scan": [],
            "learn": [*run, "new"],
        }.items():
            seconds, peak = cost(folder, name, "chat.tape", *rest)
            print(f"{turns} turns, {name}: {seconds:.1f} s, {seconds / size * 1e9:.1f} ms for each MB, {peak:.0f} MB")
        server.shutdown()


if __name__ == "__main__":
    if sys.argv[1:2] == ["agent"]:
        agent(*sys.argv[2:])
    else:
        for count in sys.argv[1:] or (250, 1000):
            measure(int(count))
