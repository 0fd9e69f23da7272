"""The warm process that runs cases for one thread of a Dask worker, which has too many threads to fork safely."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

from retape.regression.testing.job import Job, Result, error_result
from retape.regression.testing.pool import run_jobs, warm_up

_own = threading.local()


def run_shipped(job: Job, relative_folder: str) -> Result:
    """The Dask task. Where the client's path does not exist, the case's folder is sought from the worker's own."""
    if not job.case.folder.is_dir():
        job = replace(job, case=replace(job.case, folder=Path(relative_folder).absolute()))
    process: subprocess.Popen[bytes] | None = getattr(_own, "process", None)
    if process is None or process.poll() is not None:
        command = [sys.executable, "-P", "-m", __name__]
        process = _own.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdin and process.stdout
    try:
        pickle.dump(job, process.stdin)
        process.stdin.flush()
        result: Result = pickle.load(process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        process.kill()
        process.wait()
        return error_result(job.case, "the process that ran it died. The Dask worker's log may say why.")
    return result


def main() -> None:
    """Ends when the Dask worker does, since its stdin closes."""
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt), open(os.dup(1), "wb") as results:
        os.dup2(2, 1)
        warm_up()
        while True:
            for result in run_jobs([pickle.load(sys.stdin.buffer)], 1, 0 if os.name == "posix" else None):
                pickle.dump(result, results)
                results.flush()


if __name__ == "__main__":
    main()
