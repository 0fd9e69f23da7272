"""What the recorded clock, hidden caches and snapshots add to start-up, and to a run that writes 1,000 files.

Usage: python bench/environment.py [ROUNDS]

Each figure is the median difference from a plain run, taken in alternation with it. A plain replay has `--clock real
--files real`. A plain recording has the watching of files taken out, since no flag turns that off.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAIN = "from retape.cli.main import main; main()"
UNWATCHED = f"import retape.runner.restoration as module; module.watched_files = lambda *_: None; {MAIN}"
CACHE = "import os; os.makedirs(os.path.expanduser('~/.cache/library'), exist_ok=True)"
WRITER = f"""{CACHE}
os.makedirs("out", exist_ok=True)
for number in range(1000):
    with open(f"out/{{number}}.txt", "w") as file:
        file.write(f"line {{number}} of a report\\n" * 40)
"""
AGENTS = {"start-up": CACHE, "1,000 files": WRITER}
RECORDINGS = {
    "plain": (UNWATCHED, "record", "plain.tape", "--force"),
    "default": (MAIN, "record", "paths.tape", "--force"),
    "--snapshot": (MAIN, "record", "snapshot.tape", "--force", "--snapshot"),
}
REPLAYS = {
    "plain": (MAIN, "replay", "plain.tape", "--clock", "real", "--files", "real"),
    "default": (MAIN, "replay", "paths.tape"),
    "a snapshot": (MAIN, "replay", "snapshot.tape"),
}


def timed(folder: Path, arguments: tuple[str, ...], agent: str) -> float:
    """Milliseconds for one run, from a clean project and HOME."""
    for made in ("project/out", "home/.cache"):
        shutil.rmtree(folder / made, ignore_errors=True)
    variables = {"HOME": str(folder / "home"), "RETAPE_HOME": str(folder / "retape"), "RETAPE_ISOLATE": "on"}
    # As after an ordinary install, the sources are compiled once and not in every run.
    variables |= {"PATH": os.environ["PATH"], "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    command = [sys.executable, "-c", *arguments, "--", sys.executable, "-c", agent]
    began = time.perf_counter()
    subprocess.run(command, cwd=folder / "project", env=variables, capture_output=True, check=True)
    return (time.perf_counter() - began) * 1000


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for made in ("project", "home"):
            (folder / made).mkdir()
        for title, agent in AGENTS.items():
            for mode, runs in (("record", RECORDINGS), ("replay", REPLAYS)):
                rounds = [{name: timed(folder, run, agent) for name, run in runs.items()} for _ in range(count + 1)][1:]
                plain = statistics.median(each["plain"] for each in rounds)
                for name in list(runs)[1:]:
                    added = statistics.median(each[name] - each["plain"] for each in rounds)
                    print(f"{title}, {mode}, {name}: {added:+.0f} ms on {plain:.0f} ms ({added / plain:+.1%})")


if __name__ == "__main__":
    main()
