"""A replay of a fork: the divergences that follow from the changed answer are what the fork was made to find."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from retape.errors import InputError
from retape.matching.report import Divergence, Reason
from retape.matching.wording import counts, describe
from retape.runner.replay import Replayed
from retape.runner.verdict import verdict
from retape.store.access import Access
from retape.store.cassette import Cassette
from retape.store.events import Source
from retape.store.metadata import RESULT
from retape.terminal import one_line, plural

if TYPE_CHECKING:
    from retape.matching.matcher import Matcher

_LISTED = 8


def changed_steps(cassette: Cassette) -> list[int]:
    return [entry.seq for entry in cassette.entries if entry.source is Source.FIXTURE and not entry.accepted]


def consequences(matcher: Matcher) -> list[Divergence]:
    """All of a replay's divergences if the first came after a changed answer was served, and otherwise none."""
    found, entries = matcher.report.divergences, matcher.cassette.entries
    changed = matcher.asked.intersection(changed_steps(matcher.cassette))
    served = [entry for entry in entries if entry.seq in changed]
    if not found or not served or matcher.cassette.header.parent is None or found[0].seq <= served[0].seq:
        return []
    # A request that was already on its way beside the changed one cannot have depended on its answer.
    at = next((entry for entry in entries if entry.seq == found[0].seq), None)
    beside = found[0].reason is Reason.CHANGED and at is not None and at.start < served[0].end - served[0].delay
    return [] if beside else found


def fork_verdict(replayed: Replayed, command: Sequence[str]) -> str:
    """In place of `verdict`, for a cassette that has a parent."""
    cassette, report = replayed.session.cassette, replayed.report
    parent, steps = cassette.header.parent, changed_steps(cassette)
    assert parent is not None
    where = f", with step {', '.join(map(str, steps))} changed" if steps else ""
    lines = [f"this is a fork of run {one_line(parent.run_id[:8])}{where}: {one_line(parent.reason)}"]
    if found := consequences(replayed.session.matcher):
        lines.append(f"{plural(len(found), 'consequence')} of the change:")
        lines.append(describe(found[0], report.events))
        lines += [
            f"then step {each.seq}: {each.kind} {one_line(each.operation)} ({each.reason})" for each in found[1:_LISTED]
        ]
        lines.append(f"{counts(report)}; the command exited {replayed.command_exit_code}")
    else:
        lines.append(verdict(replayed, command))
    return "\n  ".join(lines)


def fork_json(replayed: Replayed) -> dict[str, Any]:
    """The `fork` field of a replay's report."""
    cassette = replayed.session.cassette
    parent = cassette.header.parent
    assert parent is not None
    return {
        "parent": {"runId": parent.run_id, "digest": parent.digest, "reason": parent.reason},
        "changed": changed_steps(cassette),
        "consequences": [each.to_json() for each in consequences(replayed.session.matcher)],
    }


def check_takes_result(cassette: Cassette) -> None:
    if cassette.header.parent is None:
        raise InputError(
            f"{cassette.name} is an original, and only a fork takes a result. Use --report, or make one: retape fork"
        )


def append_result(replayed: Replayed, access: Access) -> None:
    from retape.store.marks import add_mark

    report, found = replayed.report.to_json(), consequences(replayed.session.matcher)
    data = {key: report[key] for key in ("verdict", "matched", "blocked", "firstDivergence")}
    data |= {"exitCode": replayed.command_exit_code, "consequences": [each.seq for each in found]}
    outcome = plural(len(found), "consequence") if found else report["verdict"]
    summary = f"{outcome}; the command exited {replayed.command_exit_code}"
    add_mark(replayed.session.cassette.name, RESULT, summary, data, access)
