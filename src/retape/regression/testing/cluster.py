"""Running cases on Dask distributed. Each task carries its case, its settings and its cassette."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any

from retape.errors import RetapeError
from retape.regression.testing.job import Job, Result, error_result
from retape.regression.testing.worker import run_shipped
from retape.store.reader import cassette_bytes

_PATIENCE = 60.0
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
    staffed = time.monotonic()
    while True:
        try:
            if threads := sum(client.nthreads().values()):
                staffed = time.monotonic()
            elif time.monotonic() - staffed > _PATIENCE:
                raise TimeoutError(f"it has had no worker for {_PATIENCE:g} s")
            while len(running) < _AHEAD * max(threads, 1) and (job := next(waiting, None)):
                try:
                    shipped = replace(job, settings=job.read_settings(), cassette=cassette_bytes(job.case.cassette))
                except RetapeError as error:
                    yield error_result(job.case, str(error))
                    continue
                running[client.submit(run_shipped, shipped, os.path.relpath(job.case.folder), pure=False)] = job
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
