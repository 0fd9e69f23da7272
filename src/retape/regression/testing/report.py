"""The report of `retape test`, whole or of one shard. docs/schemas/test.schema.json describes it."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from retape.regression.cases.case import BASELINE, Case
from retape.regression.cases.discovery import Broken
from retape.regression.testing.job import Result
from retape.terminal import plural

type Report = dict[str, Any]

_MOST_WARNINGS = 10


def suite_warnings(cases: Iterable[Case | Broken]) -> list[str]:
    if any(isinstance(case, Case) and BASELINE in case.tags for case in cases):
        return []
    return [
        "this suite has no healthy baseline, so a fix that breaks the ordinary path could pass. "
        "Add a run that went well: retape promote TAPE CASE.toml --baseline -- CMD..."
    ]


def shard_of(cases: Sequence[Case | Broken], index: int, count: int) -> dict[str, Any]:
    """What `merge` needs to tell that its reports are the parts of one run."""
    names = "\0".join(case.name for case in cases).encode(errors="replace")
    return {"index": index, "count": count, "suite": hashlib.sha256(names).hexdigest()[:16]}


def case_warnings(results: Iterable[Result]) -> list[str]:
    counted = Counter(warning for result in results for warning in result["warnings"])
    return [f"{warning} ({plural(count, 'case')})" for warning, count in counted.most_common(_MOST_WARNINGS)]


def build_report(
    results: Iterable[Result], warnings: list[str], duration: float, shard: dict[str, Any] | None = None
) -> Report:
    """`warnings` are about the suite. Those of single cases are added."""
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
