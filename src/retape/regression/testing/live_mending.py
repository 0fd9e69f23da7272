"""`retape test --update` and `--missing`. A cassette is replaced only if its case then passes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from retape.errors import RetapeError
from retape.proxy.authority import Authority
from retape.regression.cases.case import DEFAULT_TIMEOUT, Case, UnreadableCase
from retape.regression.cases.judging import judge, recorded_exit_code
from retape.regression.cases.streams import streams
from retape.regression.updates.allowing import AllowRule
from retape.regression.updates.live_model import Budget, LivePolicy
from retape.regression.updates.outcome import conclude, open_draft, refusals
from retape.regression.updates.running import live_list, run_live
from retape.regression.updates.session import UpdateOptions, UpdateSession
from retape.regression.updates.text import UpdateReport, problems, suite_summary
from retape.runner.wrapper import start, supervise
from retape.sandbox.spec import NetworkSpec, SandboxSpec, Stdio
from retape.session.record import RecordSession
from retape.session.spec import SessionSpec, keep_quiet
from retape.settings.loading import load_settings
from retape.settings.schema import Settings
from retape.store.library import exists
from retape.store.metadata import Seal
from retape.store.reader import open_for_replay
from retape.terminal import one_line, plural, say

_LIVE_TIMEOUT = 600.0


def update_cases(
    cases: Sequence[Case], flags: dict[str, object], allow: tuple[AllowRule, ...], cap: int, allow_remote_tools: bool
) -> int:
    """Returns the number of live calls."""
    options = UpdateOptions(LivePolicy(Budget(cap), allow_remote_tools), allow)
    announced: set[str] = set()

    def update_one(case: Case, settings: Settings) -> UpdateReport:
        session = UpdateSession(_spec(case, settings), open_for_replay(case.cassette, settings.access), options)
        for line in live_list(session):
            if line not in announced:
                announced.add(line)
                say(f"LIVE: {line}")
        with streams(case.stdin) as files:
            exited = run_live(session, case.command, Stdio(*files), max(case.timeout or 0, _LIVE_TIMEOUT))
        if exited.interrupted:
            raise KeyboardInterrupt
        failures = ["it timed out."] if exited.timed_out else []
        if not failures and not refusals(session):
            # A case that names no exit code expects the old recording's.
            draft = open_draft(session)
            draft.seal = replace(draft.seal or Seal(), exit_code=recorded_exit_code(session.parent))
            failures = judge(case, draft, settings).failures
        report = conclude(session, f"the case would fail: {failures[0]}" if failures else None)
        for line in [*report["warnings"], *filter(None, ["\n  ".join(problems(report))])]:
            say(f"{one_line(case.name)}: {line}")
        return report

    reports = list(_each_case(cases, flags, update_one))
    say("\n  ".join(map(one_line, suite_summary(reports))))
    return sum(report["liveCalls"] for report in reports)


def record_missing(cases: Sequence[Case | UnreadableCase], flags: dict[str, object]) -> int:
    """Record each case that has no cassette, live. Returns the number of live calls."""

    def record_one(case: Case, settings: Settings) -> int:
        if exists(case.cassette):
            return 0
        session = RecordSession(spec := _spec(case, replace(settings, keep=None)), case.cassette)
        with streams(case.stdin) as files:
            timeout = max(case.timeout or DEFAULT_TIMEOUT, _LIVE_TIMEOUT)
            network = NetworkSpec(settings.isolate, local=settings.local)
            sandbox = SandboxSpec(case.command, spec.environ, network, case.folder, Stdio(*files), timeout)
            exited = supervise(start(session, sandbox, Authority.load()), session)
        ending = f"; the command exited {exited.code}" if exited.code else ""
        say(f"recorded {plural(session.report.events, 'event')} to {one_line(case.cassette)}{ending}")
        if exited.interrupted:
            raise KeyboardInterrupt
        return session.report.live_calls

    return sum(_each_case([case for case in cases if isinstance(case, Case)], flags, record_one))


def _each_case[T](cases: Sequence[Case], flags: dict[str, object], mend: Callable[[Case, Settings], T]) -> Iterator[T]:
    for case in cases:
        try:
            yield mend(case, replace(load_settings(flags, case.folder), publish=()))
        except RetapeError as error:
            say(f"{one_line(case.name)}: {error}")


def _spec(case: Case, settings: Settings) -> SessionSpec:
    return SessionSpec(settings, {**os.environ, **case.env, "PWD": str(case.folder)}, case.folder, keep_quiet)
