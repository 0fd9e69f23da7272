"""Each tool, set up as its own documentation has it for strict, offline replay."""

import contextlib
import math
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import yaml
from stage import BIN, HERE, Command, Cost, Stage, Variables, Work, free_port
from work import calls

SMALL_SAMPLE, CHAT_SAMPLE = 50, 10
"""vcrpy and proxay scan the cassette for each request, so they get this many, evenly spread."""


class Tool(ABC):
    name: str
    suffix = ""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    def cassette(self, work: Work) -> Path:
        return self.stage.folder / f"{work}.{self.suffix}"

    @abstractmethod
    def record(self, work: Work) -> Cost | None:
        """Make the cassette. The cost is None where it is not measured."""

    @abstractmethod
    def replay(self, work: Work) -> Cost: ...

    @abstractmethod
    def first_answer(self, work: Work) -> None:
        """Start from nothing, and get one answer."""

    def lag(self) -> float | None:
        """Seconds from the origin to the client, for a piece of a stream that is being recorded."""
        return None

    def start_up(self, work: Work) -> float:
        began = time.monotonic()
        self.first_answer(work)
        return time.monotonic() - began


class Retape(Tool):
    name, suffix = "Retape", "tape"

    def record(self, work: Work) -> Cost:
        with self.stage.origin(work):
            return self.stage.cost(self._around("record", work, self.stage.client(work), "--force"), work.count)

    def replay(self, work: Work) -> Cost:
        return self.stage.cost(self._around("replay", work, self.stage.client(work)), work.count)

    def first_answer(self, work: Work) -> None:
        self.stage.check_curl(self._around("replay", work, self.stage.curl()))

    def lag(self) -> float:
        work = Work("ticks", 0)
        return float(self.stage.output(self._around("record", work, self.stage.client(work), "--force")))

    def _around(self, mode: str, work: Work, command: Command, *flags: str) -> Command:
        return [BIN / "retape", mode, self.cassette(work), *flags, "--", *command]


class Mitmdump(Tool):
    name, suffix = "mitmdump", "flows"

    def record(self, work: Work) -> Cost:
        with self.stage.origin(work), self._running("-w", self.cassette(work)) as (process, variables):
            cost = self.stage.cost(self.stage.client(work), work.count, process.pid, variables)
            process.terminate()
            process.wait()
        return cost

    def replay(self, work: Work) -> Cost:
        every = math.ceil(work.count / 5000)
        with self._replaying(work) as (process, variables):
            return self.stage.cost(self.stage.client(work, every), work.count // every, process.pid, variables)

    def first_answer(self, work: Work) -> None:
        with self._replaying(work) as (process, variables):
            self.stage.check_curl(self.stage.curl(), variables)
            process.kill()

    def lag(self) -> float:
        with self._running("-w", "ticks.flows", "--set", "stream_large_bodies=1") as (_, variables):
            return float(self.stage.output(self.stage.client(Work("ticks", 0)), variables))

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


def _every(work: Work) -> int:
    return math.ceil(work.count / (SMALL_SAMPLE if work.name == "small" else CHAT_SAMPLE))


def _write_yaml(path: Path, document: object) -> None:
    with path.open("w") as file:
        yaml.dump(document, file, getattr(yaml, "CSafeDumper", yaml.SafeDumper))


class Vcrpy(Tool):
    """It runs inside the client, so its figures include the client's own work."""

    name, suffix = "vcrpy", "yaml"

    def record(self, work: Work) -> None:
        """Written directly: its own recording takes quadratic time."""
        interactions = [
            {
                "request": {
                    "method": "POST",
                    "uri": f"https://127.0.0.1:{self.stage.port}{call.path}",
                    "headers": {name: [value] for name, value in call.headers.items()},
                    "body": call.body.decode(),
                },
                "response": {
                    "status": {"code": 200, "message": "OK"},
                    "headers": {"content-type": ["application/json"]},
                    "body": {"string": call.answer.decode()},
                },
            }
            for call in calls(*work)
        ]
        _write_yaml(self.cassette(work), {"interactions": interactions, "version": 1})

    def replay(self, work: Work) -> Cost:
        return self.stage.cost(
            [*self.stage.client(work, _every(work)), self.cassette(work)], work.count // _every(work)
        )

    def first_answer(self, work: Work) -> None:
        self.stage.cost([*self.stage.client(Work("small", 1)), self.cassette(work)], 1)


class Proxay(Tool):
    name, suffix = "proxay", "yml"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        subprocess.run(["npm", "install", "--silent", "--no-package-lock", "--ignore-scripts"], cwd=HERE, check=True)

    def record(self, work: Work) -> None:
        """Written directly: it saves the whole tape after each request."""
        interactions = [
            {
                "request": {
                    "method": "POST",
                    "path": call.path,
                    "headers": call.headers,
                    "body": {"encoding": "utf8", "data": call.body.decode()},
                },
                "response": {
                    "status": {"code": 200},
                    "headers": {"content-type": "application/json"},
                    "body": {"encoding": "utf8", "data": call.answer.decode()},
                },
            }
            for call in calls(*work)
        ]
        _write_yaml(self.cassette(work), {"http_interactions": interactions})

    def replay(self, work: Work) -> Cost:
        with self._running(work, port := free_port()) as process:
            return self.stage.cost(self.stage.client(work, _every(work), port), work.count // _every(work), process.pid)

    def first_answer(self, work: Work) -> None:
        with self._running(work, port := free_port()):
            self.stage.check_curl(self.stage.curl(port), {"CURL_CA_BUNDLE": str(self.stage.ca)})

    def _running(self, work: Work, port: int) -> contextlib.AbstractContextManager[subprocess.Popen[str]]:
        tape = [
            "--mode",
            "replay",
            "--tapes-dir",
            self.stage.folder,
            "--default-tape",
            work,
            "--exact-request-matching",
        ]
        tls = ["--https-key", self.stage.pem, "--https-cert", self.stage.pem]
        flags = [*tape, *tls, "--ignore-headers", "accept-encoding", "--port", port]
        return self.stage.serving(["node", HERE / "node_modules/proxay/dist/cli.js", *flags], port)


class Limit(Tool):
    name, suffix = "bare asyncio", "answers"

    def record(self, work: Work) -> None:
        with self.stage.origin(work):
            pass

    def replay(self, work: Work) -> Cost:
        with self.stage.origin(work) as process:
            return self.stage.cost(self.stage.client(work), work.count, process.pid)

    def first_answer(self, work: Work) -> None:
        with self.stage.origin(work):
            self.stage.check_curl(self.stage.curl(), {"CURL_CA_BUNDLE": str(self.stage.ca)})
