"""A set of cases, from start to report."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from dataclasses import replace

from retape.regression.cases.case import Case, UnreadableCase
from retape.regression.testing.job import Job, error_result
from retape.regression.testing.pool import run_jobs, warm_up
from retape.regression.testing.report import SuiteReport, build_report, shard_of
from retape.regression.testing.text import with_progress
from retape.settings.loading import load_settings


def run_cases(
    cases: list[Case | UnreadableCase],
    flags: dict[str, object],
    warnings: list[str],
    *,
    timeout: float | None = None,
    jobs: int | None = None,
    shard: tuple[int, int] | None = None,
    scheduler: str | None = None,
) -> SuiteReport:
    began = time.monotonic()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    load_settings(flags)  # a wrong flag or variable is one error, not one for each case
    part = cases[shard[0] - 1 :: shard[1]] if shard else cases
    work = [Job(replace(case, timeout=timeout or case.timeout), flags) for case in part if isinstance(case, Case)]
    if scheduler is None:
        warm_up()
        finishing = run_jobs(work, jobs or _cpus())
    else:
        from retape.regression.testing.cluster import run_on_cluster

        finishing = run_on_cluster(work, scheduler)
    with contextlib.closing(finishing):
        results = with_progress(finishing, len(work))
    results += [error_result(case, case.problem) for case in part if isinstance(case, UnreadableCase)]
    return build_report(results, warnings, time.monotonic() - began, shard_of(cases, *shard) if shard else None)


def _cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
