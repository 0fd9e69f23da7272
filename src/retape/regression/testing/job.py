"""Running one case. Its result is the case's entry in the report, so any process can pass it on."""

from __future__ import annotations

import io
import time
from dataclasses import dataclass, field
from typing import Any

from retape.errors import RetapeError
from retape.regression.cases.case import DEFAULT_TIMEOUT, Case, UnreadableCase
from retape.regression.cases.judging import Judged, judge
from retape.regression.testing.causes import cause_of
from retape.runner.details import details
from retape.settings.loading import load_settings
from retape.settings.schema import Settings
from retape.store.reader import check_replayable, open_for_replay, read_cassette

type Result = dict[str, Any]

_TAIL = 2000


@dataclass(frozen=True, slots=True)
class Job:
    case: Case
    flags: dict[str, object] = field(default_factory=dict)
    settings: Settings | None = None
    cassette: bytes | None = None
    """With `settings`, what a worker on another machine is sent."""

    @property
    def timeout(self) -> float:
        return self.case.timeout or DEFAULT_TIMEOUT

    def read_settings(self) -> Settings:
        """The settings that `retape replay` would have in the case's folder."""
        return self.settings or load_settings(self.flags, self.case.folder)


def run_job(job: Job) -> Result:
    """Run a case. The calling process gives up the network for good."""
    began, case = time.monotonic(), job.case
    try:
        settings = job.read_settings()
        if job.cassette is None:
            cassette = open_for_replay(case.cassette, settings.access)
        else:
            cassette = read_cassette(io.BytesIO(job.cassette), case.cassette, settings.access)
            check_replayable(cassette)
        judged = judge(case, cassette, settings, confine=True)
    except (RetapeError, OSError) as error:
        return error_result(case, str(error))
    report, failures = judged.replayed.report, judged.failures
    return _blank(case) | {
        "passed": not failures,
        "status": "passed" if not failures else "timeout" if judged.replayed.timed_out else "failed",
        "failures": failures,
        "cause": cause_of(judged) if failures else None,
        "firstDivergence": judged.divergences[0].to_json() if judged.divergences else None,
        "assertions": [check.to_json() for check in judged.checks],
        "rewordedSteps": sorted(judged.reworded),
        "acceptedSteps": [entry.seq for entry in cassette.entries if entry.accepted],
        "notes": judged.notes,
        "warnings": report.warnings,
        "runId": report.run_id,
        "exitCode": judged.conduct.exit_code,
        "liveCalls": report.live_calls,
        "isolation": report.isolation,
        "stdout": judged.conduct.output[-_TAIL:] if failures else "",
        "stderr": judged.stderr[-_TAIL:] if failures else "",
        "duration": round(time.monotonic() - began, 4),
        "details": None if cassette.encrypted else _details(judged),
    }


def _details(judged: Judged) -> Result:
    found = details(
        judged.replayed.session, judged.divergences, {"stdout": judged.conduct.output, "stderr": judged.stderr}
    )
    return found | {"cassette": judged.case.cassette, "failing": [each.to_json() for each in judged.divergences]}


def error_result(case: Case | UnreadableCase, problem: str) -> Result:
    """The result of a case that could not be run."""
    cause = problem.replace(case.cassette, "its cassette") if isinstance(case, Case) else problem
    return _blank(case) | {"failures": [problem], "cause": f"error: {cause}"}


def _blank(case: Case | UnreadableCase) -> Result:
    return {
        "name": case.name,
        "tags": list(case.tags) if isinstance(case, Case) else [],
        "match": case.match.value if isinstance(case, Case) else None,
        "passed": False,
        "status": "error",
        "failures": [],
        "cause": None,
        "firstDivergence": None,
        "assertions": [],
        "rewordedSteps": [],
        "acceptedSteps": [],
        "notes": [],
        "warnings": [],
        "runId": None,
        "exitCode": None,
        "liveCalls": 0,
        "isolation": None,
        "stdout": "",
        "stderr": "",
        "duration": 0.0,
        "details": None,
    }
