"""Mending the cassettes of the cases that need it, offline. One is replaced only if its case then passes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from retape.errors import RetapeError
from retape.regression.cases.case import Case, MatchMode, UnreadableCase
from retape.regression.cases.judging import judge
from retape.regression.cases.observer import CaseSession
from retape.regression.testing.report import SuiteReport
from retape.regression.updates.accepting import accept
from retape.settings.loading import load_settings
from retape.settings.schema import Settings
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
    def accept_one(case: Case, settings: Settings) -> list[int]:
        cassette = open_for_replay(case.cassette, settings.access)
        judged = judge(replace(case, match=MatchMode.BEHAVIOUR), cassette, settings)
        session = judged.replayed.session
        assert isinstance(session, CaseSession)
        return [] if judged.failures else accept(session)

    accepted = [steps for steps in each_case(cases, flags, accept_one) if steps]
    say(f"accepted {plural(sum(map(len, accepted)), 'prompt')} in {plural(len(accepted), 'cassette')}")


def each_case[T](cases: Sequence[Case], flags: dict[str, object], mend: Callable[[Case, Settings], T]) -> Iterator[T]:
    for case in cases:
        try:
            yield mend(case, replace(load_settings(flags, case.folder), publish=()))
        except RetapeError as error:
            say(f"{one_line(case.name)}: {error}")
