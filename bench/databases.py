"""Retape's CPU time for each of many small Postgres queries, and its peak memory for one large result.

It needs scripts/install-databases, and Linux. Usage: python bench/databases.py [QUERIES [MEGABYTES]]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import psutil

from retape.proxy.authority import Authority
from retape.proxy.certificates import create_authority
from support.command import RETAPE, clean_environment
from support.databases import PASSWORD, PYTHON, Postgres

QUERIES = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
MEGABYTES = int(sys.argv[2]) if len(sys.argv) > 2 else 200
CPU_LIMIT, MEMORY_LIMIT = 0.3, 200

# Each agent prints a digest of what it read, and then waits, so that Retape can be looked at before it exits.
AGENT = """
import hashlib, sys, psycopg
digest = hashlib.sha256()
with psycopg.connect(sslmode="disable", autocommit=True) as db:
    {}
print(digest.hexdigest(), flush=True)
sys.stdin.readline()
"""
SMALL = """for number in range({}):
        digest.update(repr(db.execute("SELECT %s::int id, 'order' kind, now()::date", [number]).fetchall()).encode())"""
LARGE = """for row in db.cursor().stream(
        "SELECT n, repeat(md5(n::text), 32) FROM generate_series(1, {}) n"
    ):
        digest.update(row[1].encode())"""


def measure(mode: str, work: str, folder: Path, environ: dict[str, str]) -> tuple[str, float, float]:
    """The agent's digest, and Retape's CPU seconds and peak megabytes, from its start until the agent is done."""
    command = [RETAPE, mode, "run.tape", *["--force"] * (mode == "record"), "--", PYTHON, "-c", AGENT.format(work)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, env=environ, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as run:
        assert run.stdout is not None
        digest, seconds = run.stdout.readline(), sum(psutil.Process(run.pid).cpu_times()[:2])
        status = Path(f"/proc/{run.pid}/status").read_text()
        errors = run.communicate("\n")[1]
    if run.returncode:
        sys.exit(errors)
    return digest, seconds, int(status.split("VmHWM:")[1].split()[0]) / 1024


def round_trip(work: str, folder: Path, server: Postgres) -> list[tuple[str, float, float]]:
    environ = clean_environment() | server.environ | {"RETAPE_HOME": os.fspath(folder / "home")}
    recorded = measure("record", work, folder, environ | {"PGPASSWORD": PASSWORD})
    with server.down():
        replayed = measure("replay", work, folder, environ)
    if replayed[0] != recorded[0]:
        sys.exit("the replay gave other rows than the recording")
    return [recorded, replayed]


def main(folder: Path) -> bool:
    create_authority(authority := Authority(folder / "ca"))
    server = Postgres(authority)
    try:
        small = round_trip(SMALL.format(QUERIES), folder, server)
        large = round_trip(LARGE.format(MEGABYTES << 10), folder, server)
    finally:
        server.remove()
    record, replay = (seconds * 1000 / QUERIES for _, seconds, _ in small)
    print(f"{QUERIES:,} queries, CPU for each with start-up: {record:.2f} ms recording, {replay:.2f} ms replaying")
    print(f"a result of {MEGABYTES} MB, peak memory: {large[0][2]:.0f} MB recording, {large[1][2]:.0f} MB replaying")
    return replay < CPU_LIMIT and all(peak < MEMORY_LIMIT for _, _, peak in large)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(0 if main(Path(temporary)) else f"over {CPU_LIMIT} ms a query, or over {MEMORY_LIMIT} MB")
