"""Replaying one case, and deciding whether it passed."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import partial

from retape.matching.report import Divergence, Reason
from retape.matching.wording import describe
from retape.regression.cases.assertions import Assertion, Check
from retape.regression.cases.case import DEFAULT_TIMEOUT, Allowance, Case
from retape.regression.cases.observed_calls import ObservedRun, calls_of
from retape.regression.cases.observer import CaseSession
from retape.regression.cases.streams import streams, written
from retape.regression.forks.consequences import consequences
from retape.runner.replay import Replayed, replay
from retape.sandbox.spec import Stdio
from retape.session.spec import SessionSpec, keep_quiet
from retape.settings.schema import Files, Order, Settings
from retape.store.cassette import Cassette
from retape.store.snapshot import outputs
from retape.terminal import plural


@dataclass(slots=True)
class Judged:
    case: Case
    replayed: Replayed
    conduct: ObservedRun
    stderr: str
    checks: list[Check]
    divergences: list[Divergence]
    """Those that the case does not allow."""
    reworded: list[int]

    @property
    def has_consequences(self) -> bool:
        return bool(consequences(self.replayed.session.matcher))

    @property
    def failures(self) -> list[str]:
        found = [describe(first, self.replayed.report.events) for first in self.divergences[:1]]
        if self.replayed.timed_out:
            return [*found, f"timed out after {self.case.timeout or DEFAULT_TIMEOUT:g} s"]
        return found + [f"{assertion}: {problem}" for assertion, problem in self.checks if problem]

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.reworded:
            steps = ", ".join(map(str, sorted(self.reworded)))
            notes.append(f"the model's answers were to another prompt (step {steps})")
        if allowed := len(self.replayed.report.divergences) - len(self.divergences):
            notes += [] if self.replayed.timed_out else [f"{plural(allowed, 'divergence')} allowed by the case"]
        if self.divergences and self.has_consequences:
            notes.append('this follows from the fork\'s change; allow = ["consequences"] leaves it to the assertions')
        return notes


def judge(case: Case, cassette: Cassette, settings: Settings, *, confine: bool = False) -> Judged:
    order = Order.ANY if Allowance.UNCONSUMED in case.allow else case.order or settings.order
    if any(assertion.is_about_files for assertion in case.assertions):
        settings = replace(settings, files=Files.DISCARD)
    environ = {**os.environ, **case.env, "PWD": str(case.folder)}
    with streams(case.stdin) as files:
        replayed = replay(
            cassette,
            case.command,
            SessionSpec(replace(settings, order=order, publish=()), environ, case.folder, keep_quiet),
            Stdio(*files),
            timeout=case.timeout or DEFAULT_TIMEOUT,
            confine=confine,
            open_session=partial(CaseSession, case=case),
        )
        if replayed.interrupted:
            raise KeyboardInterrupt
        session = replayed.session
        assert isinstance(session, CaseSession)
        stdout, stderr = (session.redactor.text(written(file)) for file in (files.stdout, files.stderr))
    conduct = ObservedRun(calls_of(session.observed(), replayed.report.divergences), replayed.command_exit_code, stdout)
    conduct.files = outputs(replayed.changes)
    checks = [Check(assertion, assertion.problem(conduct)) for assertion in _assertions(case, cassette)]
    return Judged(case, replayed, conduct, stderr, checks, _not_allowed(case, replayed), session.reworded)


def recorded_exit_code(cassette: Cassette) -> int:
    return (cassette.seal and cassette.seal.exit_code) or 0


def _assertions(case: Case, cassette: Cassette) -> list[Assertion]:
    """A case that says nothing of the exit code expects the recorded one."""
    if any(assertion.kind == "exit_code" for assertion in case.assertions):
        return list(case.assertions)
    return [*case.assertions, Assertion("exit_code", recorded_exit_code(cassette))]


def _not_allowed(case: Case, replayed: Replayed) -> list[Divergence]:
    if Allowance.CONSEQUENCES in case.allow and consequences(replayed.session.matcher):
        return []
    # A command that was killed for being late had no chance to ask for the rest.
    excused = Allowance.UNCONSUMED in case.allow or replayed.timed_out
    return [each for each in replayed.report.divergences if not (excused and each.reason is Reason.UNCONSUMED)]
