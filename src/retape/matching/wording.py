"""A replay's report as text: for the terminal, and for the agent whose request missed."""

from __future__ import annotations

import json
from typing import Any

from retape.matching.report import ABSENT, Cause, Difference, Divergence, Reason, Report
from retape.matching.secrets import GUESSED_SECRET, MAY_BE_WHY
from retape.terminal import one_line, plural

_SHOWN_DIFFERENCES = 8
_WIDTH = 100
_VALUE_WIDTH = 300

_REASONS = {
    Reason.CHANGED: "the request differs from the recorded one",
    Reason.UNEXPECTED: "the cassette has no answer for this request, or none left",
    Reason.OUT_OF_ORDER: "a later step was asked for before this one",
    Reason.UNCONSUMED: "it was recorded, but never asked for",
    Reason.BLOCKED: "this connection cannot be replayed, so it was blocked",
}
_SKIPPED = "skipped: the agent went on without this step, and its next request was answered"

_ADVICE = {
    Cause.SKIPPED: "If it is a side call, such as telemetry, this writes an [[optional]] rule for it: {learn}",
    Cause.REPEATED: (
        "This call came another number of times than when recorded. If it polls, this writes an [[optional]] rule "
        "for it: {learn}"
    ),
    Cause.LOGIN: (
        "This looks like a login, which is made only when no token is cached. If it may be left out, add an "
        "[[optional]] rule for it; under pytest, log in from a fixture with a wider scope, which has its own cassette."
    ),
    Cause.RACE: (
        "The same values came in another order, after equal requests that were made at once: their callers race for "
        "the answers. Give each request its number in a header, such as x-sample: 1, or sort the answers before "
        "using them. Then record again."
    ),
    Cause.REORDERED: (
        "The same values came in another order. If the agent lists results as they finish, give the answers their "
        "recorded time: RETAPE_PACE=1, or {replay}"
    ),
    Cause.CLOCK: (
        "Only a time differs, and the two are not equally far from the present. If the agent computes it from the "
        "clock, let it read that with retape.now(); if it is a file's or another machine's: {learn}"
    ),
    Cause.FOLDER: (
        "Only a folder differs, and it is not one that the recording knew as its working folder, HOME or temporary "
        "folder. Use the same path, or if it is new in every run: {learn}"
    ),
    Cause.TOOL_OUTPUT: "Only numbers or ids in a tool's output differ. If they are new in every run: {learn}",
}


def miss_message(divergence: Divergence) -> str:
    """The error that the agent gets. It quotes nothing from the request, as clients classify errors by their words."""
    return (
        f"Retape: replay diverged at step {divergence.seq} ({divergence.reason}): {_REASONS[divergence.reason]}. "
        "Retape's output and report have the differences."
    )


def describe(divergence: Divergence, events: int) -> str:
    place = f"step {divergence.seq} of {events}" if divergence.seq <= events else f"step {divergence.seq}, past the end"
    source = "" if divergence.reason in (Reason.UNEXPECTED, Reason.BLOCKED) else f" (from {divergence.source})"
    lines = [f"diverged at {place}: {divergence.kind} {one_line(divergence.operation)}{source}"]
    if divergence.cause is Cause.SKIPPED:
        lines.append(_SKIPPED)
    elif divergence.reason is not Reason.CHANGED:
        lines.append(f"{divergence.reason}: {_REASONS[divergence.reason]}")
    lines += [_line(difference) for difference in divergence.differences[:_SHOWN_DIFFERENCES]]
    if (more := len(divergence.differences) - _SHOWN_DIFFERENCES) > 0:
        lines.append(f"and {plural(more, 'more difference')}, which --report lists")
    return "\n  ".join(lines)


def counts(report: Report) -> str:
    parts = [f"{report.matched:,} matched", f"{report.blocked:,} blocked", plural(report.live_calls, "live call")]
    if report.unwatched:
        parts[-1] += f" seen ({report.unwatched} were not watched)"
    if report.unrecorded:
        parts.append(f"{len(report.unrecorded):,} unrecorded and live ({one_line(', '.join(report.unrecorded[:3]))})")
    if report.local:
        parts.append(plural(sum(report.local.values()), "local connection"))
    if report.tolerated:
        parts.append(f"{plural(len(report.tolerated), 'difference')} tolerated")
    if report.background:
        parts.append(plural(report.background, "background call"))
    if len(report.divergences) > 1:
        parts.append(plural(len(report.divergences) - 1, "later divergence"))
    return ", ".join(parts)


def summary(report: Report, run: str = "TAPE -- CMD...") -> str:
    """The first divergence, if there is one, the counts, and the advice for its cause. `run` ends each command."""
    if not report.divergences:
        return "\n  ".join([f"replayed: {counts(report)}", *_guessed_secrets(report)])
    lines = [describe(first := report.divergences[0], report.events), counts(report), *_guessed_secrets(report)]
    lines += [one_line(warning) for warning in report.warnings if warning.startswith(MAY_BE_WHY)]
    if first.cause is not None:
        lines.append(_ADVICE[first.cause].format(learn=f"retape learn {run}", replay=f"retape replay --pace 1 {run}"))
    return "\n  ".join(lines)


def _guessed_secrets(report: Report) -> list[str]:
    """A line for each of the first changes in what redaction took for a secret, since it may have been data."""
    changed = [*{(each.seq, each.difference.path): None for each in report.tolerated if each.rule == GUESSED_SECRET}]
    lines = [
        f"step {seq}: tolerated a change in {one_line(path)}, which was redacted as a secret"
        for seq, path in changed[:_SHOWN_DIFFERENCES]
    ]
    if more := changed[_SHOWN_DIFFERENCES:]:
        lines.append(f"and {len(more):,} more, which --report lists")
    return [*lines, "A password is listed even if unchanged, unless it was recorded on this machine."] if lines else []


def _line(difference: Difference) -> str:
    path, expected, received = one_line(difference.path), _value(difference.expected), _value(difference.received)
    line = f"{path}   expected {expected}   received {received}"
    return line if len(line) <= _WIDTH else f"{path}\n    expected {expected}\n    received {received}"


def _value(value: Any) -> str:
    text = "nothing" if value is ABSENT else json.dumps(value, ensure_ascii=False)
    return one_line(text if len(text) <= _VALUE_WIDTH else f"{text[:_VALUE_WIDTH]}…")
