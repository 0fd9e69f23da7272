"""Mending the cassettes of the cases that need it, offline. One is replaced only if its case then passes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from retape.errors import RetapeError
from retape.regression.cases.case import Case, MatchMode, UnreadableCase
from retape.regression.cases.judging import judge
from retape.regression.cases.observer import CaseSession
from retape.regression.testing.job import Job, Result, error_result
from retape.regression.testing.pool import run_jobs
from retape.regression.testing.report import SuiteReport
from retape.regression.updates.accepting import accept
from retape.store.reader import open_for_replay
from retape.terminal import one_line, plural, say


def stale_cases(cases: Sequence[Case | UnreadableCase], report: SuiteReport, *, accepted: bool) -> list[Case]:
    """For each cassette, the first case that diverged from it, or with `accepted` that has such steps."""
    results = {result["name"]: result for result in report["cases"]}
    found: dict[str, Case] = {}
    for case in cases:
        result = results.get(case.name)
        if isinstance(case, Case) and result and (result["firstDivergence"] or (accepted and result["acceptedSteps"])):
            found.setdefault(os.path.realpath(case.cassette), case)
    return list(found.values())


def accept_cases(cases: Sequence[Case], flags: dict[str, object]) -> None:
    accepted = []
    for result in run_jobs([Job(case, flags) for case in cases], 1, run=_accept_job):
        if "accepted" not in result:
            say(f"{one_line(result['name'])}: {result['failures'][0]}")
        elif result["accepted"]:
            accepted.append(result["accepted"])
    say(f"accepted {plural(sum(accepted), 'prompt')} in {plural(len(accepted), 'cassette')}")


def _accept_job(job: Job) -> Result:
    """The calling process gives up the network for good."""
    try:
        settings = job.read_settings()
        cassette = open_for_replay(job.case.cassette, settings.access)
        judged = judge(replace(job.case, match=MatchMode.BEHAVIOUR), cassette, settings, confine=True)
        session = judged.replayed.session
        assert isinstance(session, CaseSession)
        return {"accepted": 0 if judged.failures else len(accept(session))}
    except (RetapeError, OSError) as error:
        return error_result(job.case, str(error))
