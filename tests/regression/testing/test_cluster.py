import json
import subprocess
import sys

import pytest

from support.cases import SHOP, checked, player, write_case
from support.command import wait_for
from support.steps import http, write_tape

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(retape):
    """A scheduler and two workers on loopback, in a folder from which the cassettes' paths lead nowhere."""
    folder, started = retape.folder / "cluster", []
    folder.mkdir()

    def start(module, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.{module}", "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", "scheduler.json", *arguments]
        environ = retape.environ | {"WORKER": str(len(started))}
        started.append(subprocess.Popen(command, cwd=folder, env=environ, stderr=subprocess.DEVNULL))

    def address():
        file = folder / "scheduler.json"
        return file.exists() and file.read_text().rstrip().endswith("}") and json.loads(file.read_text())["address"]

    try:
        start("dask_scheduler", "--port", "0")
        for _ in range(2):
            start("dask_worker", "--nthreads", "1", "--no-nanny", "--local-directory", ".")
        yield wait_for(address, 120), started
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_every_case_is_reported_once_though_a_worker_is_killed_midway(retape, cluster):
    address, processes = cluster
    write_tape(retape.folder / "run.tape", [http("POST", SHOP, {"amount": 40})])
    # Worker 1 stalls in its first case, and worker 2 waits for that, so the kill is sure to lose work.
    stall = (
        'case $WORKER in 1) touch stalled; sleep 600 ;; *) until [ -e stalled ]; do sleep 0.05; done ;; esac; exec "$@"'
    )
    for n in range(12):
        command = player(retape, ("POST", SHOP, {"amount": 400 if n == 5 else 40}))
        write_case(retape, f"{n:02}", ["sh", "-c", stall, "sh", *command], cassette="../run.tape")
    write_case(retape, "lost", ["true"], cassette="gone.tape")
    with retape.start("test", "cases", "--scheduler", address, "--report", "report.json") as running:
        try:
            wait_for((retape.folder / "cases/stalled").exists, 120)
            processes[1].kill()
            output = running.communicate(timeout=120)
        finally:
            running.kill()
    assert running.returncode == 1, output
    report = checked(retape.folder / "report.json", "test")
    assert [case["name"] for case in report["cases"]] == [*(f"{n:02}" for n in range(12)), "lost"]
    assert [case["name"] for case in report["cases"] if not case["passed"]] == ["05", "lost"]
    assert report["liveCalls"] == 0 and output[1] == ""


def test_an_address_that_is_no_scheduler_s_is_an_error(retape):
    write_tape(retape.folder / "run.tape", [])
    write_case(retape, "case", ["true"])
    done = retape("test", "cases", "--scheduler", "nonsense://127.0.0.1:1", expect=125)
    assert "cannot reach a Dask scheduler" in done.stderr
