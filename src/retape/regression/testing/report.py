"""The report of `retape test`: building it, merging those of shards, and writing it as JUnit XML.

docs/schemas/test.schema.json describes it.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from retape.errors import InputError
from retape.regression.cases.case import BASELINE, Case, UnreadableCase
from retape.regression.cases.schemas import violation
from retape.regression.testing.job import Result
from retape.terminal import plural, printable
from retape.textfile import read_text

type SuiteReport = dict[str, Any]

_MOST_WARNINGS = 10


def suite_warnings(cases: Iterable[Case | UnreadableCase]) -> list[str]:
    if any(isinstance(case, Case) and BASELINE in case.tags for case in cases):
        return []
    return [
        "this suite has no healthy baseline, so a fix that breaks the ordinary path could pass. "
        "Add a run that went well: retape promote TAPE CASE.toml --baseline -- CMD..."
    ]


def shard_of(cases: Sequence[Case | UnreadableCase], index: int, count: int) -> dict[str, Any]:
    """Describe a shard, so that `merge` can tell that its reports are the parts of one run."""
    names = "\0".join(case.name for case in cases).encode(errors="replace")
    return {"index": index, "count": count, "suite": hashlib.sha256(names).hexdigest()[:16]}


def case_warnings(results: Iterable[Result]) -> list[str]:
    counted = Counter(warning for result in results for warning in result["warnings"])
    return [f"{warning} ({plural(count, 'case')})" for warning, count in counted.most_common(_MOST_WARNINGS)]


def build_report(
    results: Iterable[Result], warnings: list[str], duration: float, shard: dict[str, Any] | None = None
) -> SuiteReport:
    """Build a report, with failures grouped by cause. The cases' own warnings are added to `warnings`."""
    cases = sorted(results, key=lambda result: result["name"])
    by_cause: dict[str, list[Result]] = {}
    for case in cases:
        if not case["passed"]:
            by_cause.setdefault(case["cause"], []).append(case)
    groups = [
        {"summary": cause, "firstDivergence": alike[0]["firstDivergence"], "cases": [case["name"] for case in alike]}
        for cause, alike in sorted(by_cause.items(), key=lambda group: -len(group[1]))
    ]
    failed = sum(map(len, by_cause.values()))
    return {
        "verdict": "failed" if failed else "passed",
        "passed": len(cases) - failed,
        "failed": failed,
        "liveCalls": sum(case["liveCalls"] for case in cases),
        "duration": round(duration, 3),
        "shard": shard,
        "warnings": warnings + case_warnings(cases),
        "groups": groups,
        "cases": cases,
    }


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


def merge(paths: Sequence[str]) -> SuiteReport:
    """Join reports. A shard that is missing, or a case that is there twice, is an error."""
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


def _read(path: str) -> SuiteReport:
    try:
        report: SuiteReport = json.loads(read_text(Path(path)))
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


_NOT_XML = re.compile("[\ufffe\uffff]")


def junit(report: SuiteReport) -> str:
    cases = report["cases"]
    errors = sum(case["status"] == "error" for case in cases)
    counts = {"tests": len(cases), "failures": report["failed"] - errors, "errors": errors, "time": report["duration"]}
    totals = {name: str(value) for name, value in counts.items()}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="retape", skipped="0")
    properties = ElementTree.SubElement(suite, "properties")
    ElementTree.SubElement(properties, "property", name="liveCalls", value=str(report["liveCalls"]))
    for case in cases:
        name = _text(case["name"])
        classname = ".".join(["retape", *name.split("/")[:-1]])
        element = ElementTree.SubElement(suite, "testcase", name=name, classname=classname, time=str(case["duration"]))
        if not case["passed"]:
            tag = "error" if case["status"] == "error" else "failure"
            failure = ElementTree.SubElement(element, tag, message=_text(case["cause"] or ""), type=case["status"])
            failure.text = _text("\n".join(case["failures"]))
        for tag, lines in (("system-out", [*case["notes"], case["stdout"]]), ("system-err", [case["stderr"]])):
            if any(lines):
                ElementTree.SubElement(element, tag).text = _text("\n".join(lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _text(text: str) -> str:
    """Escape the control characters that XML cannot hold."""
    return _NOT_XML.sub("\ufffd", printable(text))
