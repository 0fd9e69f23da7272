"""What the tools share: a folder, certificates, the origin, and the reading of other processes' clocks."""

import contextlib
import marshal
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil
from work import KEY, calls

from retape.proxy import descriptors
from retape.proxy.authority import Authority
from retape.proxy.certificates import create_authority, issue

HERE = Path(__file__).resolve().parent
BIN = Path(sys.executable).parent

type Command = Sequence[object]
type Variables = dict[str, str]


class Work(NamedTuple):
    name: str
    count: int
    at_once: int = 1

    def __str__(self) -> str:
        return f"{self.name}-{self.count}-{self.at_once}"


class Cost(NamedTuple):
    cpu: float
    """Milliseconds for each request."""
    memory: float
    """Peak megabytes."""
    whole: float
    """Seconds of CPU until the last answer, start-up included."""
    output: str
    """What the client printed after that."""


class ToolError(Exception):
    pass


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return int(sock.getsockname()[1])


def _cpu(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # Linux's id for the CPU clock of a process


def _peak(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


class Stage:
    def __init__(self, folder: Path, quick: bool) -> None:
        """With `quick`, nothing is warmed up."""
        descriptors.raise_limit()
        self.folder, self.quick, self.port = folder, quick, free_port()
        create_authority(authority := Authority(folder / "origin-ca"))
        self.ca, self.pem = authority.certificate, folder / "origin.pem"
        self.pem.write_bytes(issue(authority, "127.0.0.1"))
        dropped = ("_PROXY", "PYTHONDONTWRITEBYTECODE")
        self._environ = {name: value for name, value in os.environ.items() if not name.upper().endswith(dropped)}
        self._environ |= {"RETAPE_HOME": str(folder / "home"), "SSL_CERT_FILE": str(self.ca), "OPENAI_API_KEY": KEY}

    @contextlib.contextmanager
    def started(self, command: Command, variables: Variables | None = None) -> Iterator[subprocess.Popen[str]]:
        pipe, environ = subprocess.PIPE, self._environ | (variables or {})
        with (
            open(self.folder / "log", "a") as log,
            subprocess.Popen(
                [*map(str, command)], cwd=self.folder, env=environ, stdin=pipe, stdout=pipe, stderr=log, text=True
            ) as process,
        ):
            try:
                yield process
            finally:
                process.terminate()

    @contextlib.contextmanager
    def serving(self, command: Command, port: int) -> Iterator[subprocess.Popen[str]]:
        with self.started(command) as process:
            while True:
                self.check(process.poll() is None)
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.002)
            yield process

    def answers(self, work: Work) -> Path:
        if not (path := self.folder / f"{work}.answers").exists():
            path.write_bytes(marshal.dumps([call.answer for call in calls(work.name, work.count)]))
        return path

    def origin(self, work: Work) -> contextlib.AbstractContextManager[subprocess.Popen[str]]:
        arguments = [self.port, self.pem, self.answers(work), work.name, work.at_once]
        return self.serving([sys.executable, HERE / "origin.py", *arguments], self.port)

    def client(self, work: Work, every: int = 1, port: int = 0) -> Command:
        if work.name in ("tasks", "threads"):
            return [sys.executable, HERE / "burst.py", self.port, *work]
        return [sys.executable, HERE / "client.py", port or self.port, work.name, work.count, every]

    def curl(self, port: int = 0) -> Command:
        """The first of the small calls."""
        first = next(calls("small", 1))
        headers = [word for name, value in first.headers.items() for word in ("-H", f"{name}: {value}")]
        return [
            "curl",
            "-sS",
            *headers,
            "-d",
            first.body.decode(),
            f"https://127.0.0.1:{port or self.port}{first.path}",
        ]

    def check_curl(self, command: Command, variables: Variables | None = None) -> None:
        with self.started(command, variables) as process:
            self.check(process.communicate()[0] == next(calls("small", 1)).answer.decode())

    def cost(
        self, command: Command, requests: int, server: int = 0, variables: Variables | None = None, exit_code: int = 0
    ) -> Cost:
        """Of the process `server`. Without one: of what `command` runs around the client, or else of the client."""
        with self.started(command, variables) as process:
            assert process.stdin and process.stdout
            clocks = []
            for _ in range(2):
                self.check((client := process.stdout.readline().strip()).isdecimal())
                tree = [process.pid, *(child.pid for child in psutil.Process(process.pid).children(recursive=True))]
                pids = [server] if server else [pid for pid in tree if pid != int(client)] or tree
                clocks.append(sum(map(_cpu, pids)))
                # A forked process shares most of its pages, so only its own are added.
                memory = _peak(pids[0]) + sum(psutil.Process(pid).memory_full_info().uss for pid in pids[1:]) / 2**20
                print(file=process.stdin, flush=True)
            output = process.stdout.read()
            self.check(process.wait() == exit_code)
        return Cost((clocks[1] - clocks[0]) * 1000 / max(requests - 1, 1), memory, clocks[1], output)

    def check(self, holds: bool) -> None:
        if not holds:
            raise ToolError(f"it failed, or gave a wrong answer:\n{(self.folder / 'log').read_text()[-2000:]}")
