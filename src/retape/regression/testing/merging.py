"""One report from several. A shard that is missing, or a case that is there twice, is an error."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retape.errors import InputError
from retape.regression.testing.report import Report, build_report, case_warnings
from retape.textfile import read_text


def _having(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": list(properties), "properties": properties}


_TEXT, _NUMBER, _WHOLE = {"type": "string"}, {"type": "number"}, {"type": "integer", "minimum": 0, "maximum": 10**9}
_TEXTS = {"type": "array", "items": _TEXT}
_CASE = _having(
    name=_TEXT, passed={"type": "boolean"}, status=_TEXT, failures=_TEXTS, notes=_TEXTS, warnings=_TEXTS,
    cause={"type": ["string", "null"]}, firstDivergence={"type": ["object", "null"]}, rewordedSteps={"type": "array"},
    liveCalls=_WHOLE, duration=_NUMBER, stdout=_TEXT, stderr=_TEXT,
)  # fmt: skip
_READ = _having(
    cases={"type": "array", "items": _CASE},
    warnings=_TEXTS,
    duration=_NUMBER,
    shard=_having(index=_WHOLE, count=_WHOLE, suite=_TEXT) | {"type": ["object", "null"]},
)
"""The part of a report that merging and printing rely on."""


def merge(paths: Sequence[str]) -> Report:
    reports = [_read(path) for path in paths]
    _check_shards([report["shard"] for report in reports if report["shard"]])
    cases = [case for report in reports for case in report["cases"]]
    if not cases:
        raise InputError("no case found in these reports. Give the reports of all shards.")
    name, count = Counter(case["name"] for case in cases).most_common(1)[0]
    if count > 1:
        raise InputError(f"the case {name} is in {count} of these reports. Give each report once.")
    warnings = [
        warning
        for report in reports
        for of_cases in [case_warnings(report["cases"])]
        for warning in report["warnings"]
        if warning not in of_cases
    ]
    return build_report(cases, list(dict.fromkeys(warnings)), max(report["duration"] for report in reports))


def _read(path: str) -> Report:
    from retape.regression.cases.schemas import violation

    try:
        report: Report = json.loads(read_text(Path(path)))
        problem = violation(report, _READ)
    except (ValueError, RecursionError) as error:
        problem = str(error)
    if problem:
        problem = problem.removeprefix("the arguments: ")
        raise InputError(f"{path} is not a test report ({problem}). Give the files from `retape test --report`.")
    return report


def _check_shards(shards: list[dict[str, Any]]) -> None:
    for (suite, count), given in Counter((shard["suite"], shard["count"]) for shard in shards).items():
        present = {shard["index"] for shard in shards if (shard["suite"], shard["count"]) == (suite, count)}
        missing = next((index for index in range(1, count + 1) if index not in present), None)
        if missing is not None:
            others = " The others are of another set of cases, or another N." if given < len(shards) else ""
            raise InputError(
                f"shard {missing}/{count} is missing, so its cases would go unreported.{others} Add its report."
            )
