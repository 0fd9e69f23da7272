"""What isolation adds to a run: `retape replay` with --isolate on and off, in alternating pairs.

Usage: python bench/isolation.py [PAIRS]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RETAPE = str(Path(sys.executable).with_name("retape"))
CLOCK = ["date", "+%s%N"]
OWN_SERVER = """
import socket, statistics, time
server, times = socket.create_server(("127.0.0.1", 0)), []
for _ in range(1000):
    began = time.perf_counter()
    with socket.create_connection(server.getsockname()), server.accept()[0]:
        times.append(time.perf_counter() - began)
print(statistics.median(times) * 1000)
"""


def retape(folder: Path, *arguments: str) -> str:
    # As after an ordinary install, the sources are compiled once and not in every run.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    return subprocess.run(
        [RETAPE, *arguments], cwd=folder, env=variables, capture_output=True, text=True, check=True
    ).stdout


def replay(folder: Path, isolate: str, command: list[str]) -> str:
    printed = retape(folder, "replay", "empty.tape", "--isolate", isolate, "--report", "report.json", "--", *command)
    report = json.loads((folder / "report.json").read_text())
    assert (report["verdict"], report["isolation"]) == ("matched", "namespace" if isolate == "on" else "variables")
    return printed


def start_up(folder: Path, isolate: str) -> tuple[float, float]:
    """Milliseconds until the command runs, and until Retape has exited."""
    began = time.time_ns()
    started = int(replay(folder, isolate, CLOCK))
    return (started - began) / 1e6, (time.time_ns() - began) / 1e6


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 40
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        retape(folder, "record", "empty.tape", "--", *CLOCK)
        direct, steered = (float(replay(folder, each, [sys.executable, "-c", OWN_SERVER])) for each in ("off", "on"))
        pairs = [(start_up(folder, "off"), start_up(folder, "on")) for _ in range(count)]
    for index, title in enumerate(("until the command runs", "whole run")):
        plain = statistics.median(off[index] for off, _ in pairs)
        low, middle, high = statistics.quantiles(on[index] - off[index] for off, on in pairs)
        print(f"{title}: {plain:.0f} ms without isolation, {middle:+.1f} ms with (quartiles {low:+.1f}, {high:+.1f})")
    print(f"connecting to the agent's own server: {direct:.2f} ms without isolation, {steered:.2f} ms with")


if __name__ == "__main__":
    main()
