"""The other tools, each set up as its own documentation has it for strict, offline replay that matches on the body."""

import contextlib
import functools
import json
import math
import subprocess
import sys
import time
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, load_pem_private_key, pkcs12
from stage import BIN, HERE, Command, Cost, Stage, Work, free_port
from tools import Tool
from work import calls

SMALL_SAMPLE, CHAT_SAMPLE = 25, 5
"""vcrpy, proxay and WireMock scan the cassette for each request, so they get this many, evenly spread."""

WARM_UP = 10
"""Seconds for which WireMock answers the same sample before it is measured, so that the JVM has compiled it."""


def _every(work: Work) -> int:
    return math.ceil(work.count / (SMALL_SAMPLE if work.name == "small" else CHAT_SAMPLE))


def _write_yaml(path: Path, document: object) -> None:
    with path.open("w") as file:
        yaml.dump(document, file, getattr(yaml, "CSafeDumper", yaml.SafeDumper))


@functools.cache
def _node_modules() -> Path:
    subprocess.run(["npm", "install", "--silent", "--no-package-lock", "--ignore-scripts"], cwd=HERE, check=True)
    return HERE / "node_modules"


class Vcrpy(Tool):
    """It runs inside the client, so its figures include the client's own work."""

    key = name = "vcrpy"
    suffix = "yaml"

    def write(self, work: Work) -> None:
        """Its own recording takes quadratic time."""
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
            for call in calls(work.name, work.count)
        ]
        _write_yaml(self.path(work), {"interactions": interactions, "version": 1})

    def replay(self, work: Work, recorded: Work | None = None) -> Cost:
        client = self.stage.client(work, _every(work))
        return self.stage.cost([*client, "vcrpy", self.cassette(work)], work.count // _every(work))

    def first_answer(self, work: Work) -> None:
        self.stage.cost([*self.stage.client(Work("small", 1)), "vcrpy", self.cassette(work)], 1)


class Cassetter(Tool):
    """It runs inside the client too, which uses urllib3, the thinnest library that it knows.

    Its cassettes are TOML, which it loads faster than YAML. It refuses to load its own YAML of 5,000 calls.
    """

    key = name = "cassetter"
    suffix = "toml"

    def __init__(self, stage: Stage) -> None:
        """It is kept out of .venv, where pytest would load its plugin."""
        super().__init__(stage)
        folder = stage.folder / "cassetter"
        install = [BIN / "uv", "pip", "install", "--quiet", "--python", sys.executable, "--target", folder]
        subprocess.run([*install, "cassetter==0.17.0"], check=True)
        self._cost = functools.partial(stage.cost, variables={"PYTHONPATH": str(folder)})

    def record(self, work: Work) -> Cost:
        """With its saving of the cassette, and less what the client takes without it."""
        client = self.stage.client(work)
        with self.stage.origin(work):
            alone = self._cost([*client, "urllib3"], work.count)
            cost = self._cost([*client, "cassetter", self.path(work), "all"], work.count)
        return cost._replace(cpu=cost.cpu - alone.cpu)

    def replay(self, work: Work, recorded: Work | None = None) -> Cost:
        return self._cost([*self.stage.client(work), "cassetter", self.cassette(work)], work.count)

    def first_answer(self, work: Work) -> None:
        self._cost([*self.stage.client(Work("small", 1)), "cassetter", self.cassette(work)], 1)


class Proxay(Tool):
    key = name = "proxay"
    suffix = "yml"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._program = _node_modules() / "proxay/dist/cli.js"

    def write(self, work: Work) -> None:
        """Its own recording saves the whole tape after each request."""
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
            for call in calls(work.name, work.count)
        ]
        _write_yaml(self.path(work), {"http_interactions": interactions})

    def replay(self, work: Work, recorded: Work | None = None) -> Cost:
        with self._running(work, port := free_port()) as process:
            return self.stage.cost(self.stage.client(work, _every(work), port), work.count // _every(work), process.pid)

    def first_answer(self, work: Work) -> None:
        with self._running(work, port := free_port()):
            self.stage.check_curl(self.stage.curl(port), {"CURL_CA_BUNDLE": str(self.stage.ca)})

    def _running(self, work: Work, port: int) -> contextlib.AbstractContextManager[subprocess.Popen[str]]:
        tape = ["--tapes-dir", self.stage.folder, "--default-tape", self.cassette(work).stem]
        matching = ["--mode", "replay", "--exact-request-matching", "--ignore-headers", "accept-encoding"]
        tls = ["--https-key", self.stage.pem, "--https-cert", self.stage.pem]
        return self.stage.serving(["node", self._program, *tape, *matching, *tls, "--port", port], port)


class WireMock(Tool):
    key, name, suffix = "wiremock", "WireMock", "wiremock/mappings/stubs.json"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._jar = next((_node_modules() / "wiremock/build").glob("*.jar"))
        pem, self._keys = stage.pem.read_bytes(), stage.folder / "origin.p12"
        key, chain = load_pem_private_key(pem, None), x509.load_pem_x509_certificates(pem)
        lock = BestAvailableEncryption(b"password")  # WireMock's default
        self._keys.write_bytes(pkcs12.serialize_key_and_certificates(b"origin", key, chain[0], chain[1:], lock))

    def write(self, work: Work) -> None:
        """Its recorder would write `equalToJson`. `equalTo` is its quickest way to match a body."""
        mappings = [
            {
                "request": {"method": "POST", "url": call.path, "bodyPatterns": [{"equalTo": call.body.decode()}]},
                "response": {"headers": {"content-type": "application/json"}, "body": call.answer.decode()},
            }
            for call in calls(work.name, work.count)
        ]
        self.path(work).parent.mkdir(parents=True)
        self.path(work).write_text(json.dumps({"mappings": mappings}))

    def replay(self, work: Work, recorded: Work | None = None) -> Cost:
        client = self.stage.client(work, _every(work), port := free_port())
        with self.stage.serving(self._command(work, port), port) as process:
            warm = time.monotonic() + (0 if self.stage.quick else WARM_UP)
            while True:
                last = time.monotonic() >= warm
                cost = self.stage.cost(client, work.count // _every(work), process.pid)
                if last:
                    return cost

    def first_answer(self, work: Work) -> None:
        with self.stage.serving(self._command(work, port := free_port()), port) as process:
            self.stage.check_curl(self.stage.curl(port), {"CURL_CA_BUNDLE": str(self.stage.ca)})
            process.kill()

    def _command(self, work: Work, port: int) -> Command:
        files = ["--root-dir", self.cassette(work).parents[1], "--https-keystore", self._keys]
        ports = ["--bind-address", "127.0.0.1", "--disable-http", "--https-port", port]
        for_speed = ["--no-request-journal", "--disable-request-logging", "--disable-banner"]
        return ["java", "-jar", self._jar, *files, *ports, *for_speed]


class Limit(Tool):
    """The origin, which answers from a list."""

    key, name, suffix = "limit", "bare asyncio", "answers"

    def write(self, work: Work) -> None:
        self.stage.answers(work)

    def size(self, work: Work) -> None:
        return None

    def replay(self, work: Work, recorded: Work | None = None) -> Cost:
        with self.stage.origin(work) as process:
            return self.stage.cost(self.stage.client(work), work.count, process.pid)

    def first_answer(self, work: Work) -> None:
        with self.stage.origin(work):
            self.stage.check_curl(self.stage.curl(), {"CURL_CA_BUNDLE": str(self.stage.ca)})
