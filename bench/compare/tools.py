"""What the benchmark asks of a tool, and the two that every target compares: Retape and stock mitmdump."""

import contextlib
import math
import resource
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from stage import BIN, Command, Cost, Stage, Variables, Work, free_port

from retape.errors import DIVERGED


class Tool(ABC):
    key: str
    """Its name on the command line."""
    name: str
    suffix: str

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._has_run = False

    def path(self, work: Work) -> Path:
        return self.stage.folder / f"{work}.{self.suffix}"

    def cassette(self, work: Work) -> Path:
        if not self.path(work).exists():
            self.write(work)
        return self.path(work)

    def write(self, work: Work) -> None:
        self.record(work)

    def record(self, work: Work) -> Cost | None:
        """Make the cassette by recording. A tool that is not measured at that has its own `write`."""
        return None

    @abstractmethod
    def replay(self, work: Work, recorded: Work | None = None) -> Cost:
        """Send `work` to the cassette of `recorded`, or to its own."""

    @abstractmethod
    def first_answer(self, work: Work) -> None:
        """Start from nothing, and get one answer."""

    def size(self, work: Work) -> float | None:
        return self.cassette(work).stat().st_size / 1e6

    def lag(self, work: Work) -> float:
        """Milliseconds that recording adds to a token's way from the origin to the client."""
        with self.stage.origin(work):
            direct = self.stage.cost(self.stage.client(work), work.count)
        through = self.record(work)
        assert through is not None
        return (float(through.output) - float(direct.output)) * 1000

    def start_up(self, work: Work) -> float:
        self.cassette(work)
        if not self._has_run and not self.stage.quick:
            self._has_run = True
            self.first_answer(work)  # makes certificates and byte code, as any earlier use would have
        began = time.monotonic()
        self.first_answer(work)
        return time.monotonic() - began


class Retape(Tool):
    key, name, suffix = "retape", "Retape", "tape"

    def record(self, work: Work) -> Cost:
        command = [BIN / "retape", "record", self.path(work), "--force", "--", *self.stage.client(work)]
        with self.stage.origin(work):
            return self.stage.cost(command, work.count)

    def replay(self, work: Work, recorded: Work | None = None) -> Cost:
        command = self._replaying(recorded or work, self.stage.client(work))
        return self.stage.cost(command, work.count - work.at_once + 1, exit_code=DIVERGED if recorded else 0)

    def first_answer(self, work: Work) -> None:
        self.stage.check_curl(self._replaying(work, self.stage.curl()))

    def scan(self, work: Work) -> float:
        """Seconds of CPU, start-up included."""
        command = [BIN / "retape", "scan", self.cassette(work)]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        with self.stage.started(command) as process:
            process.communicate()
        self.stage.check(process.returncode in (0, 1))
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    def _replaying(self, work: Work, command: Command) -> Command:
        return [BIN / "retape", "replay", self.cassette(work), "--", *command]


class Mitmdump(Tool):
    key = name = "mitmdump"
    suffix = "flows"

    def record(self, work: Work) -> Cost:
        """It can pass a stream on or save it, but not both. Here it passes it on."""
        streaming = ("--set", "stream_large_bodies=1") if work.name == "stream" else ()
        with self.stage.origin(work), self._running("-w", self.path(work), *streaming) as (process, variables):
            cost = self.stage.cost(self.stage.client(work), work.count, process.pid, variables)
            process.terminate()
            process.wait()
        return cost

    def replay(self, work: Work, recorded: Work | None = None) -> Cost:
        every = math.ceil(work.count / 2000)  # it finds each by a hash, so a sample costs the same
        with self._replaying(work) as (process, variables):
            return self.stage.cost(self.stage.client(work, every), work.count // every, process.pid, variables)

    def first_answer(self, work: Work) -> None:
        with self._replaying(work) as (process, variables):
            self.stage.check_curl(self.stage.curl(), variables)
            process.kill()

    def _replaying(self, work: Work) -> contextlib.AbstractContextManager[tuple[subprocess.Popen[str], Variables]]:
        offline = ("connection_strategy=lazy", "upstream_cert=false", "server_replay_extra=kill")
        return self._running("-S", self.cassette(work), *(word for option in offline for word in ("--set", option)))

    @contextlib.contextmanager
    def _running(self, *options: object) -> Iterator[tuple[subprocess.Popen[str], Variables]]:
        port, home = free_port(), self.stage.folder / "mitmproxy"
        settings = ["--set", f"confdir={home}", "--set", f"ssl_verify_upstream_trusted_ca={self.stage.ca}"]
        command = [BIN / "mitmdump", "-q", "--listen-host", "127.0.0.1", "-p", port, *settings, *options]
        with self.stage.serving(command, port) as process:
            ca = str(home / "mitmproxy-ca-cert.pem")
            yield process, {"HTTPS_PROXY": f"http://127.0.0.1:{port}", "SSL_CERT_FILE": ca, "CURL_CA_BUNDLE": ca}
