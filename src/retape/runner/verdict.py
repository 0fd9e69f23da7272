"""What a finished replay tells its user, with what to do next."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from retape.matching.report import Cause, Divergence, Reason
from retape.matching.wording import summary
from retape.runner.advice import file_notes, likely_causes
from retape.runner.replay import Replayed
from retape.store.events import Kind
from retape.terminal import one_line


def verdict(replayed: Replayed, command: Sequence[str]) -> str:
    report, session = replayed.report, replayed.session
    if not report.divergences:
        steps = ", ".join(str(entry.seq) for entry in session.cassette.entries if entry.accepted)
        unseen = f"\n  The model never saw the prompts of step {steps}. `retape update` asks it." if steps else ""
        return "\n  ".join([summary(report) + unseen, *map(one_line, file_notes(report))])
    run = one_line(f"{shlex.quote(session.location)} -- {_spelled(session.redactor.command(command))}")
    first = report.divergences[0]
    lines = [summary(report, run)]
    if first.reason is Reason.UNCONSUMED and first.cause is not Cause.SKIPPED and replayed.command_exit_code:
        lines.append(f"The command exited {replayed.command_exit_code} before it got there.")
    if first.reason is Reason.BLOCKED:
        if first.protocol:
            lines.append(f"It looks like {first.protocol}, which Retape does not record.")
        lines.append("To replay it, put the code that makes this connection in a @retape.boundary function.")
    else:
        lines += map(one_line, likely_causes(session.plan, replayed.restoration, report, run))
        if first.reason is Reason.OUT_OF_ORDER:
            lines.append("If the order does not matter: pass --order any")
        if first.cause is None and _looks_generated(first):
            lines.append(f"If this value is new in every run: retape learn {run}")
        lines.append(f"If this change is intended: retape update {run}")
        if first.reason is Reason.CHANGED and first.kind is Kind.MODEL:
            lines.append(f"To keep the old answers for new wording, offline: retape accept {run}")
        if session.visit is None:
            lines.append(f"To start over, with every real effect: retape record --force {run}")
    return "\n  ".join(lines)


def _spelled(command: Sequence[str]) -> str:
    text = shlex.join(command)
    return text if len(text) <= 200 else "CMD..."


def _looks_generated(divergence: Divergence) -> bool:
    """Two values of one length that mix digits and letters, as ids do."""
    return any(
        isinstance(each.expected, str)
        and isinstance(each.received, str)
        and len(each.expected) == len(each.received)
        and sum(one != other for one, other in zip(each.expected, each.received, strict=True)) >= 6
        and any(character.isdigit() for character in each.expected + each.received)
        for each in divergence.differences
    )
