"""One candidate against one recorded run, saved as a fork."""

from __future__ import annotations

import asyncio
import os
from dataclasses import dataclass, replace

from retape.matching.report import Divergence, Reason
from retape.proxy.authority import Authority
from retape.proxy.dialling import Dialler
from retape.proxy.upstream import Upstream
from retape.regression.cases.streams import streams, written
from retape.regression.lineage import fork_header, inherited_settings
from retape.regression.trials.addon import Budget, Trial
from retape.regression.trials.plan import Candidate, Subject, TrialPlan
from retape.runner.record import git_commit
from retape.sandbox.child import launch
from retape.session.journal import Journal
from retape.session.rehearsal import ReplayPlan
from retape.store.cassette import Header, Seal
from retape.store.writer import CassetteWriter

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
    unanswered: set[int]
    """The fork's steps that hold a refusal."""
    refusals: list[str]
    warnings: list[str]


def try_candidate(plan: TrialPlan, subject: Subject, candidate: Candidate, location: str, budget: Budget) -> Tried:
    case, parent = subject.case, subject.cassette
    own = {**os.environ, **case.env, **candidate.variables, "PWD": str(case.folder)}
    rehearsal = ReplayPlan(parent, replace(subject.settings, pace=0.0), own)
    # The model needs its real key. A tool's key that is not set gets a placeholder, as in replay.
    environ = {**rehearsal.placeholders, **own}
    upstream = Upstream(Dialler(subject.settings.upstream_ca, own))
    journal = _journal(plan, subject, candidate, location, own)
    trial = Trial(rehearsal, journal, upstream, subject.live, budget, allow_remote_tools=plan.allow_remote_tools)
    trial.tell = lambda _: None
    with streams(case.stdin) as files:
        try:
            child = launch(
                case.command,
                environ,
                Authority.load(public_roots=False),
                isolate=subject.settings.isolate,
                replaying=rehearsal.addresses | {(each.origin.host, each.origin.port) for each in subject.live},
                refused=rehearsal.refused,
                cwd=case.folder,
                stdin=files.stdin,
                stdout=files.stdout,
                stderr=files.stderr,
                own_group=True,
            )
        except BaseException:
            journal.writer.discard()
            raise
        trial.spacer.idle = trial.tools.spacer.idle = child.idle
        if child.weaker:
            trial.warn(child.weaker)

        async def run() -> tuple[int, bool]:
            running = asyncio.create_task(child.run(trial))
            late = (await asyncio.wait([running], timeout=case.timeout or DEFAULT_TIMEOUT))[1]
            if late:
                child.kill()
            exit_code = await running
            upstream.close()
            return exit_code, bool(late)

        exit_code, timed_out = asyncio.run(run())
        stdout, stderr = (journal.redactor.text(written(file)) for file in (files.stdout, files.stderr))
    if error := trial.error or trial.tools.error:
        journal.writer.close()
        raise error
    seal = Seal(journal.redactor.command(case.command), exit_code, journal.now(), refused=list(rehearsal.refused))
    sealed = journal.writer.seal(seal)
    if child.interrupted:
        raise KeyboardInterrupt
    return Tried(
        sealed,
        {name: journal.redactor.text(value) for name, value in candidate.variables.items()},
        exit_code,
        timed_out,
        stdout,
        stderr,
        trial.live_calls,
        [each for each in trial.tools.report.divergences if each.reason is not Reason.UNCONSUMED],
        trial.tools.missed,
        list(dict.fromkeys(trial.refusals)),
        trial.warnings,
    )


def _journal(
    plan: TrialPlan, subject: Subject, candidate: Candidate, location: str, environ: dict[str, str]
) -> Journal:
    """Unlike other forks, this one is a new run, with a time and keys of its own."""
    parent, now = subject.cassette, Header()
    settings = inherited_settings(parent, subject.settings)
    redactor = settings.redactor(environ)
    keyer = settings.keyer(redactor)
    header = replace(
        fork_header(parent, redactor.text(plan.reason), settings.keep),
        time=now.time,
        utc_offset=now.utc_offset,
        retape=now.retape,
        normalisation=keyer.name,
        rules=settings.rule_tables,
        commit=git_commit(),
        labels={"candidate": candidate.name},
        secret_variables={**parent.header.secret_variables, **redactor.variables},
        imported_from=None,
    )
    return Journal(CassetteWriter(location, header, subject.access, force=plan.force), redactor, keyer)
