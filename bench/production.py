"""Per-request recording at full size: whose text each cassette holds, what it adds to a request, and its memory.

python bench/production.py [users] [disk] [latency] [memory] [--server fastapi|express] [--help]

`latency` alone takes under a minute. It needs scripts/install-servers.
Each request makes three calls. It exits 1 if a check of `users` or `disk` fails; `disk` needs user namespaces.
"""

from __future__ import annotations

import argparse
import contextlib
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import servers
from support.command import Command, clean_environment, wait_for

WARM_UP, ROUNDS = 20, 2


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(command: list[str], port: int, environ: dict[str, str]) -> Iterator[None]:
    with subprocess.Popen(command, env=environ) as process:
        try:
            wait_for(lambda: listens(port), 120)
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def recorded(name: str, *flags: str, disk_full: bool = False) -> Iterator[tuple[Any, Command, list[str]]]:
    """Gives the recording, a way to run `retape` beside it, and the server's command."""
    apis, port = servers.free_port(), servers.free_port()
    with tempfile.TemporaryDirectory(prefix="retape-bench-") as folder:
        environ = clean_environment() | servers.example_variables(apis) | {"RETAPE_HOME": f"{folder}/home"}
        retape, command = Command(Path(folder), environ), servers.example(name, port)
        retape.write("retape.toml", '[[background]]\npath = "/healthz"\n')
        publish = ("--publish", f"{servers.free_port()}:{port}", "--metrics", "0", *flags)
        with running([sys.executable, str(servers.FOLDER / "stand_ins.py"), str(apis)], apis, environ):
            arguments = ("record", "tapes", "--per-request", *publish, "--", *command)
            start = partial(servers.start_on_a_full_disk, retape) if disk_full else None
            recording = servers.Recording(retape, *arguments, env={"OPENAI_API_KEY": servers.KEY}, start=start)
            try:
                recording.wait_for_the_server()
                yield recording, retape, command
            except Exception:
                print((retape.folder / "record.log").read_text()[-20_000:], file=sys.stderr)
                raise
            finally:
                recording.kill()


def wait_until_written(recording: Any) -> None:
    while recording.metrics()["captured_bytes"]:
        time.sleep(0.2)


def users(name: str, sizes: argparse.Namespace) -> bool:
    with recorded(name, "--label-header", "x-user") as (recording, retape, command):
        responses = servers.chat(recording.port, sizes.users, sizes.requests // sizes.users)
        wait_until_written(recording)
        cassettes = recording.stop()
        answered = sum(each.status == 200 for each in responses.values())
        own = sum(
            set(servers.USER.findall(servers.everything_in(each))) == {each.header.labels["x-user"]}
            and "incomplete" not in each.header.labels
            for each in cassettes
        )
        print(f"{name}: {sizes.users} users, {answered:,} of {len(responses):,} requests answered")
        print(f"  {own:,} of {len(cassettes):,} cassettes are complete, and hold only their own user's text")
        chosen = random.sample(cassettes, min(sizes.replays, len(cassettes)))
        replayed = sum(retape.replay(command, tape=each.name, expect=None).returncode == 0 for each in chosen)
        changed = retape.replay(command, tape=chosen[0].name, env={"SIGNATURE": "A robot"}, expect=None).returncode
    print(f"  {replayed} of {len(chosen)} replay alone; a changed reply exits {changed}")
    return answered == own == len(cassettes) == len(responses) and replayed == len(chosen) and changed == 123


def disk(name: str, sizes: argparse.Namespace) -> bool:
    with recorded(name, disk_full=True) as (recording, _, _):
        responses = servers.chat(recording.port, sizes.users, sizes.requests // sizes.users)
        wait_until_written(recording)
        dropped = recording.metrics()['dropped_cassettes_total{reason="write"}']
    answered = sum(each.status == 200 for each in responses.values())
    print(f"{name}, with the disk full: {answered:,} of {len(responses):,} answered, {dropped:,} cassettes dropped")
    return answered == dropped == len(responses)


def writers_of(main: psutil.Process) -> list[psutil.Process]:
    return [each for each in main.children() if "retape.production.writer" in each.cmdline()]


def timed(port: int, count: int) -> list[float]:
    """Milliseconds for each of `count` requests, one after another on one connection."""
    times = []
    with contextlib.closing(servers.connect(port)) as connection:
        for number in range(count):
            began = time.perf_counter()
            assert servers.ask(port, "/chat", {"text": f"Order {number}?"}, connection=connection).status == 200
            times.append((time.perf_counter() - began) * 1000)
    return times


def latency(name: str, sizes: argparse.Namespace) -> bool:
    """In rounds that alternate. The writer is at work during Retape's, and has finished before the others."""
    port = servers.free_port()
    bare: list[float] = []
    under_retape: list[float] = []
    with (
        recorded(name, "--sample", sizes.sample) as (recording, retape, _),
        running(servers.example(name, port), port, retape.environ | {"OPENAI_API_KEY": servers.KEY}),
    ):
        main = psutil.Process(recording.process.pid)
        timed(recording.port, 1)
        wait_until_written(recording)
        started = {each: sum(each.cpu_times()[:2]) for each in (main, *writers_of(main))}
        for _ in range(ROUNDS):
            timed(port, WARM_UP)
            bare += timed(port, sizes.timed // ROUNDS)
            until = time.monotonic() + 2.5  # A cassette is written 2 s after its response.
            while time.monotonic() < until:
                timed(recording.port, WARM_UP)
            under_retape += timed(recording.port, sizes.timed // ROUNDS)
            wait_until_written(recording)
        count = recording.metrics()["requests_total"]
        used = [(sum(each.cpu_times()[:2]) - before) * 1000 / count for each, before in started.items()]
        isolation = recording.listening["isolation"]
    print(f"{name}: {len(bare):,} requests each way, --sample {sizes.sample}, isolation: {isolation}")
    for title, rank in (("median", 49), ("99th percentile", 98)):
        before, after = (statistics.quantiles(times, n=100)[rank] for times in (bare, under_retape))
        print(f"  {title}: {before:.1f} ms alone, {after:.1f} ms recorded, {after - before:+.1f} ms")
    print(f"  CPU for each request: {used[0]:.1f} ms in the proxy, {used[1]:.1f} ms in the writer")
    return True


def memory(name: str, sizes: argparse.Namespace) -> bool:
    with recorded(name, "--sample", sizes.sample) as (recording, _, _):
        main = psutil.Process(recording.process.pid)
        print(f"{name}: resident memory of Retape, and of its writer")
        sent = 0
        for _ in range(10):
            sent += len(servers.chat(recording.port, sizes.users, sizes.memory_requests // 10 // sizes.users))
            wait_until_written(recording)
            megabytes = " + ".join(f"{each.memory_info().rss / 1e6:.1f}" for each in (main, *writers_of(main)))
            print(f"  after {sent:,} requests: {megabytes} MB, {recording.metrics()['cassettes_total']:,} cassettes")
    return True


if __name__ == "__main__":
    parts = {part.__name__: part for part in (users, disk, latency, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--server", choices=["fastapi", "express"], help="the default is both")
    parser.add_argument("--users", type=int, default=50, help="at once")
    parser.add_argument("--requests", type=int, default=2000, help="for `users` and `disk`")
    parser.add_argument("--replays", type=int, default=100, help="for `users`")
    parser.add_argument("--timed", type=int, default=400, help="requests each way, for `latency`")
    parser.add_argument("--memory-requests", type=int, default=20_000, help="for `memory`")
    parser.add_argument("--sample", default="1", help="for `latency` and `memory`")
    given = parser.parse_args()
    names = [given.server] if given.server else ["fastapi", "express"]
    outcomes = [parts[part](name, given) for part in given.parts or parts for name in names]
    sys.exit(not all(outcomes))
