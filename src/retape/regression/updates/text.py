"""The report of an update, in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from retape.analysis import figures
from retape.terminal import one_line, plural

type UpdateReport = dict[str, Any]

_MOST_DIFFERENCES = 8


def summary(report: UpdateReport) -> str:
    """For one cassette."""
    name = one_line(report["cassette"])
    if report["status"] == "unchanged":
        return f"{name} is up to date: {counts([report])}"
    if report["problems"]:
        lines = [f"{name} was not written, and the old cassette is unchanged.", *problems(report), counts([report])]
        if report["liveModelCalls"] or report["liveToolCalls"]:
            lines.append("The live answers are kept, so the next try does not ask for them again.")
        return "\n  ".join(lines)
    lines = [f"wrote {name}: {counts([report])}", report["decisions"]]
    lines += [f"  {one_line(each)}" for each in report["differences"][:_MOST_DIFFERENCES]]
    if (more := len(report["differences"]) - _MOST_DIFFERENCES) > 0:
        lines.append(f"  and {more:,} more, which --report lists")
    if report["acceptedSteps"]:
        lines.append(never_saw(report["acceptedSteps"]))
    return "\n  ".join(lines)


def suite_summary(reports: Sequence[UpdateReport]) -> list[str]:
    """For many cassettes: the totals, and each in which the agent now acts differently."""
    written = [each for each in reports if each["status"] == "updated"]
    left = sum(bool(each["problems"]) for each in reports)
    parts = [f"updated {plural(len(written), 'cassette')}"]
    if unchanged := len(reports) - len(written) - left:
        parts.append(f"{unchanged:,} up to date")
    if left:
        parts.append(f"{left:,} not updated")
    lines = [f"{', '.join(parts)}: {counts(reports)}"]
    if written:
        same = sum(each["sameDecisions"] for each in written)
        worded = sum(each["sameActions"] for each in written) - same
        lines.append(f"same decisions in {same:,}, only another final answer in {worded:,}")
    acting = [each for each in written if not each["sameActions"]]
    return lines + [f"{each['cassette']}: {each['decisions']}; {each['differences'][0]}" for each in acting]


def problems(report: UpdateReport) -> list[str]:
    return [one_line(line) for problem in report["problems"] for line in problem.split("\n")]


def counts(reports: Sequence[UpdateReport]) -> str:
    def total(key: str) -> int:
        return sum(each[key] for each in reports)

    parts = [f"{total('reused'):,} reused"]
    if kept := total("keptFromEarlierTry"):
        parts.append(f"{kept:,} kept from an earlier try")
    parts += [plural(total("liveModelCalls"), "live model call"), plural(total("liveToolCalls"), "live tool call")]
    if exchanges := total("tokenExchanges"):
        parts.append(plural(exchanges, "token exchange"))
    if total("inputTokens") or total("outputTokens"):
        costs = [each["cost"] for each in reports if each["inputTokens"] or each["outputTokens"]]
        parts.append(f"{total('inputTokens'):,}→{total('outputTokens'):,} tokens")
        parts.append("cost unknown" if None in costs else figures.dollars(sum(costs)))
    return ", ".join(parts)


def never_saw(steps: Sequence[int]) -> str:
    return f"The model never saw the prompts of step {', '.join(map(str, steps))}. `retape update` asks it."
