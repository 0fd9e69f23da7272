"""Running cases on Dask distributed. Each task carries its case, its settings and its cassette.

A Dask worker has too many threads to fork safely, so each of its threads runs cases in a warm process: this module.
"""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from retape.errors import RetapeError
from retape.paths import relative_path
from retape.regression.testing.job import Job, Result, error_result
from retape.regression.testing.pool import run_jobs, warm_up
from retape.store.reader import cassette_bytes

_NO_WORKER_SECONDS = 60.0
"""How long a cluster may have no worker."""

_CONNECTING = 10
_AHEAD = 3
"""Tasks submitted for each worker thread. The rest of the cassettes stay on disk."""


def run_on_cluster(jobs: Iterable[Job], address: str) -> Generator[Result]:
    """One result for each job. Dask runs a lost worker's tasks again, and gives one result for each."""
    try:
        import distributed
    except ImportError:
        raise RetapeError("--scheduler needs Dask. Install it with: pip install 'retape[dask]'") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=_CONNECTING)
    except (OSError, ValueError) as error:
        raise RetapeError(
            f"cannot reach a Dask scheduler at {address}: {error}. Give its address, as in tcp://HOST:8786."
        ) from None
    with client:
        waiting = iter(jobs)
        try:
            yield from _results(dask, client, waiting)
        except RetapeError as error:
            yield from (error_result(job.case, str(error)) for job in waiting)


def _results(dask: Any, client: Any, waiting: Iterator[Job]) -> Iterator[Result]:
    running: dict[Any, Job] = {}
    last_worker_seen = time.monotonic()
    while True:
        try:
            if threads := sum(client.nthreads().values()):
                last_worker_seen = time.monotonic()
            elif time.monotonic() - last_worker_seen > _NO_WORKER_SECONDS:
                raise TimeoutError(f"it has had no worker for {_NO_WORKER_SECONDS:g} s")
            while len(running) < _AHEAD * max(threads, 1) and (job := next(waiting, None)):
                try:
                    shipped = replace(job, settings=job.read_settings(), cassette=cassette_bytes(job.case.cassette))
                except RetapeError as error:
                    yield error_result(job.case, str(error))
                    continue
                running[client.submit(run_shipped, shipped, relative_path(job.case.folder), pure=False)] = job
        except Exception as error:  # Dask reports a lost scheduler in many ways.
            problem = (
                f"the cluster cannot run it: {error or type(error).__name__}. Check the scheduler and its workers."
            )
            yield from (error_result(job.case, problem) for job in running.values())
            raise RetapeError(problem) from None
        if not running:
            return
        try:
            dask.wait(list(running), timeout=1, return_when="FIRST_COMPLETED")
        except Exception:  # A time-out, or a task that was cancelled: each future says which.
            time.sleep(0.01)
        for future in [future for future in running if future.done()]:
            try:
                result = future.result(timeout=_CONNECTING)
            except TimeoutError:
                continue  # its worker was lost with the result, so it is being run again
            except Exception as error:
                result = error_result(running[future].case, _task_problem(dask, error))
            del running[future]
            yield result


def _task_problem(dask: Any, error: Exception) -> str:
    if isinstance(error, dask.KilledWorker):
        return "every worker that took it died. Run it alone, without --scheduler."
    return (
        f"the cluster cannot run it: {type(error).__name__}: {error}. "
        "The scheduler and each worker need this version of retape[dask]."
    )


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
    """Run the jobs that arrive on stdin, until the Dask worker closes it."""
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt), open(os.dup(1), "wb") as results:
        os.dup2(2, 1)
        warm_up()
        while True:
            for result in run_jobs([pickle.load(sys.stdin.buffer)], 1, 0 if os.name == "posix" else None):
                pickle.dump(result, results)
                results.flush()


if __name__ == "__main__":
    main()
