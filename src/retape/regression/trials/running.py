"""One candidate against one recorded run, saved as a fork."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from retape.matching.report import Divergence
from retape.proxy.authority import Authority
from retape.regression.cases.streams import streams, written
from retape.regression.trials.plan import Candidate, Subject, TrialPlan
from retape.regression.trials.session import Budget, TrialSession
from retape.runner.wrapper import start, supervise
from retape.sandbox.spec import NetworkSpec, SandboxSpec, Stdio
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
    case, authority = subject.case, Authority.load(public_roots=False)
    own = {**os.environ, **case.env, **candidate.variables, "PWD": str(case.folder)}
    settings = replace(subject.settings, labels={"candidate": candidate.name})
    session = TrialSession(SessionSpec(settings, own, case.folder, keep_quiet), plan, subject, location, budget)
    recorded, redact = session.replay_plan, session.redactor.text
    addresses = recorded.addresses | {(each.origin.host, each.origin.port) for each in subject.live}
    with streams(case.stdin) as files:
        sandbox = SandboxSpec(
            case.command,
            # The model needs its real key. A tool's key that is not set gets a placeholder, as in replay.
            {**recorded.placeholders, **own},
            NetworkSpec(settings.isolate, (), addresses, recorded.refused, settings.local),
            case.folder,
            Stdio(*files),
            case.timeout or DEFAULT_TIMEOUT,
        )
        exited = supervise(start(session, sandbox, authority), session, always_replace=True)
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
        session.report.live_calls,
        session.tools.matcher.report.divergences,
        list(dict.fromkeys(session.model.refusals)),
        session.report.warnings,
    )
