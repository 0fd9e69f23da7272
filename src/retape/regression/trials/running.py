"""One candidate against one recorded run, saved as a fork."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from retape.matching.report import Divergence
from retape.regression.cases.streams import streams, written
from retape.regression.trials.plan import Candidate, Subject, TrialPlan
from retape.regression.trials.session import TrialSession
from retape.regression.updates.live_model import Budget
from retape.regression.updates.running import run_live
from retape.sandbox.spec import Stdio
from retape.session.spec import SessionSpec, keep_quiet

DEFAULT_TIMEOUT = 600.0


@dataclass(frozen=True, slots=True)
class Tried:
    """All of its text has been redacted."""

    location: str
    variables: dict[str, str]
    exit_code: int
    timed_out: bool
    stdout: str
    stderr: str
    live_calls: int
    misses: list[Divergence]
    """Numbered as the parent's steps are."""
    refusals: list[str]
    warnings: list[str]


def try_candidate(plan: TrialPlan, subject: Subject, candidate: Candidate, location: str, budget: Budget) -> Tried:
    case = subject.case
    own = {**os.environ, **case.env, **candidate.variables, "PWD": str(case.folder)}
    settings = replace(subject.settings, labels={"candidate": candidate.name})
    session = TrialSession(SessionSpec(settings, own, case.folder, keep_quiet), plan, subject, location, budget)
    redact = session.redactor.text
    with streams(case.stdin) as files:
        exited = run_live(session, case.command, Stdio(*files), case.timeout or DEFAULT_TIMEOUT)
        stdout, stderr = (redact(written(file)) for file in (files.stdout, files.stderr))
    if exited.interrupted:
        raise KeyboardInterrupt
    return Tried(
        session.location,
        {name: redact(value) for name, value in candidate.variables.items()},
        exited.code,
        exited.timed_out,
        stdout,
        stderr,
        session.sent["model"],
        session.recording.matcher.report.divergences,
        list(dict.fromkeys(session.refusals)),
        session.report.warnings,
    )
