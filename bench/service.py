"""The service's four figures: runs at once, memory over many runs, a killed recorder, and the plugin's cost.

python bench/service.py [parallel] [memory] [killed] [plugin]
"""

from __future__ import annotations

import base64
import contextlib
import http.client
import json
import os
import random
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from retape.client import Client, Run
from retape.proxy.authority import Authority
from retape.proxy.certificates import create_authority
from support.command import clean_environment, wait_for
from support.origin import Origin

RUNS_AT_ONCE, STEPS = 200, 10
RUNS_IN_A_ROW, WARM_UP = 10_000, 1_000
KILLS, RECORDINGS = 10, 8
TESTS, ROUNDS = 200, 5


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        create_authority(authority := Authority(folder / "origin-ca"))
        # Every answer is new, so one that comes from another run or another step is seen.
        self.origin = Origin(authority, tls=True, handler=lambda request: {"answer": os.urandom(8).hex()})
        own = {"RETAPE_HOME": str(folder / "home"), "RETAPE_UPSTREAM_CA": str(authority.certificate)}
        self.environ = clean_environment() | own

    @contextlib.contextmanager
    def serving(self, mode: str) -> Iterator[Client]:
        log = self.folder / "service.log"
        command = ["retape", "serve", "--mode", mode, "--cassettes", "tapes", "--listen", "127.0.0.1:0"]
        with (
            log.open("w") as stderr,
            subprocess.Popen(command, cwd=self.folder, env=self.environ, stderr=stderr) as own,
        ):
            self.process = psutil.Process(own.pid)
            try:
                wait_for(lambda: "\n" in log.read_text())
                with Client(json.loads(log.read_text().partition("\n")[0])["url"]) as client:
                    self.trust = ssl.create_default_context(cadata=client.certificate().decode())
                    yield client
            finally:
                own.terminate()

    def talk(self, run: Run, steps: list[int] | range) -> Iterator[Any]:
        """An agent: one HTTPS connection through the proxy, and a request for each step."""
        proxy = urlsplit(run.port_proxy or run.proxy)
        login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        connection = http.client.HTTPSConnection("127.0.0.1", proxy.port, context=self.trust, timeout=120)
        connection.set_tunnel("127.0.0.1", self.origin.port, {"proxy-authorization": f"Basic {login}"})
        with contextlib.closing(connection):
            for step in steps:
                connection.request("POST", "/step", json.dumps({"step": step}), {"content-type": "application/json"})
                yield json.load(connection.getresponse()).get("answer")

    def record(self, client: Client, name: str, steps: int) -> list[str]:
        with client.run(name) as run:
            return list(self.talk(run, range(steps)))


def parallel(bench: Bench) -> None:
    with bench.serving("record") as client:
        recorded = [bench.record(client, f"parallel/{n}", STEPS) for n in range(RUNS_AT_ONCE)]
    live = bench.origin.connections
    with bench.serving("replay") as client:
        all_open = threading.Barrier(RUNS_AT_ONCE)

        def agent(n: int) -> tuple[bool, bool]:
            run, diverges = client.start(f"parallel/{n}", port=n % 2 == 1), n % 5 == 0
            all_open.wait(120)
            answers = list(bench.talk(run, [*range(STEPS - 1), 1000 + n if diverges else STEPS - 1]))
            all_open.wait(120)
            first = run.finish()["firstDivergence"]
            expected = [{"path": "body.step", "expected": STEPS - 1, "received": 1000 + n}] if diverges else None
            own = [*recorded[n][:-1], None if diverges else recorded[n][-1]]
            return answers == own, (first and first["differences"]) == expected

        began = time.perf_counter()
        with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
            answers, verdicts = map(sum, zip(*pool.map(agent, range(RUNS_AT_ONCE)), strict=True))
        took, memory = time.perf_counter() - began, bench.process.memory_info().rss / 1e6
    print(
        f"{RUNS_AT_ONCE} runs at once, of {STEPS} HTTPS steps (half on ports of their own, a fifth diverging): "
        f"{answers} got their own answers, {verdicts} the right verdict; {took:.1f} s, {memory:.0f} MB"
    )
    assert (answers, verdicts, bench.origin.connections) == (RUNS_AT_ONCE, RUNS_AT_ONCE, live)


def memory(bench: Bench) -> None:
    with bench.serving("record") as client:
        recorded = bench.record(client, "memory", 3)
    with bench.serving("replay") as client:
        began, samples = time.perf_counter(), {}
        for n in range(1, RUNS_IN_A_ROW + 1):
            run, diverges = client.start("memory", port=n % 10 == 3), n % 10 == 7
            assert list(bench.talk(run, [0, 1, n + 2 if diverges else 2]))[:2] == recorded[:2]
            assert run.finish()["verdict"] == ("diverged" if diverges else "matched")
            if n in (WARM_UP, RUNS_IN_A_ROW // 2, RUNS_IN_A_ROW):
                samples[n] = f"{bench.process.memory_info().rss / 1e6:.1f} MB and {bench.process.num_fds()} files"
        each = (time.perf_counter() - began) / RUNS_IN_A_ROW * 1000
    trend = "; ".join(f"{sample} after {n:,}" for n, sample in samples.items())
    print(f"{RUNS_IN_A_ROW:,} runs in a row, of 3 HTTPS steps: {trend}; {each:.1f} ms a run")


def killed(bench: Bench) -> None:
    chance = random.Random(0)
    delivered: dict[str, list[str]] = {}

    def agent(run: Run, answers: list[str]) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            for answer in bench.talk(run, range(100_000)):
                answers.append(answer)

    for kill in range(KILLS):
        with bench.serving("record") as client, ThreadPoolExecutor(RECORDINGS) as pool:
            for name in (f"killed/{kill}-{n}" for n in range(RECORDINGS)):
                pool.submit(agent, client.start(name), delivered.setdefault(name, []))
            wait_for(lambda: all(delivered.values()))
            time.sleep(chance.uniform(0, 0.3))
            bench.process.kill()
    with bench.serving("replay") as client:
        lost = sum(
            replayed != answer
            for name, answers in delivered.items()
            for replayed, answer in zip(bench.talk(client.start(name), range(len(answers))), answers, strict=True)
        )
    total = sum(map(len, delivered.values()))
    print(f"{KILLS} SIGKILLs, each amid {RECORDINGS} busy recordings: {lost} of {total:,} delivered events lost")
    assert lost == 0


def plugin(bench: Bench) -> None:
    """The same tests with and without the mark. Unmarked, they call the origin, which answers at once."""
    project = bench.folder / "project"
    project.mkdir()
    source = f"""
import http.client, os, pytest, ssl
TRUST = ssl.create_default_context(cafile=os.environ["RETAPE_UPSTREAM_CA"])
MARK
@pytest.mark.parametrize("n", range({TESTS}))
def test_call(n):
    connection = http.client.HTTPSConnection("127.0.0.1", {bench.origin.port}, context=TRUST)
    connection.request("GET", f"/{{n}}")
    assert b"answer" in connection.getresponse().read()
    connection.close()
"""
    (project / "test_marked.py").write_text(source.replace("MARK", "@pytest.mark.retape"))
    (project / "test_plain.py").write_text(source.replace("MARK", ""))
    (bench.folder / "test_one.py").write_text("def test_one(): pass\n")

    def pytest(*arguments: str, loaded: bool = True) -> float:
        command = ["pytest", "-q", *(["-p", "retape.pytest_plugin.entry"] if loaded else []), *arguments]
        environ, began = bench.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, time.perf_counter()
        subprocess.run(command, cwd=bench.folder, env=environ, check=True, stdout=subprocess.DEVNULL)
        return (time.perf_counter() - began) * 1000

    pytest("project/test_marked.py", "--retape", "record")
    added = [pytest("project/test_marked.py") - pytest("project/test_plain.py", loaded=False) for _ in range(ROUNDS)]
    start = [pytest("test_one.py") - pytest("test_one.py", loaded=False) for _ in range(ROUNDS * 4)]
    print(
        f"the plugin adds {statistics.median(added) / TESTS:.1f} ms per marked test ({TESTS} tests of one HTTPS call, "
        f"its start included), and {statistics.median(start):.0f} ms to a session with no marked test"
    )


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (parallel, memory, killed, plugin)}
    with tempfile.TemporaryDirectory() as temporary:
        shared = Bench(Path(temporary))
        for chosen in sys.argv[1:] or measures:
            measures[chosen](shared)
