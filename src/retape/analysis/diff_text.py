"""`retape diff` as text and as JSON. docs/schemas/diff.schema.json describes the JSON."""

from __future__ import annotations

from typing import Any

from retape.analysis import figures, narrative
from retape.analysis.decisions import Act, Decision
from retape.analysis.diff import Change, Diff, Pair
from retape.analysis.file_changes import print_patch
from retape.analysis.screen import Screen
from retape.analysis.story import Story
from retape.jsontext.values import Object, compact
from retape.terminal import plural

_NOUNS = {Act.CALL: "tool call ", Act.REQUEST: "", Act.RETRIEVAL: "retrieval ", Act.ANSWER: "the "}
_MOST_FIELDS = 12
_VALUE_LENGTH = 160


def title(decision: Decision) -> str:
    return _NOUNS[decision.act] + decision.name


def content(decision: Decision) -> Any:
    return next(iter(decision.content.values())) if len(decision.content) == 1 else decision.content


def headline(pair: Pair) -> str:
    """One line for a difference, as in `step 2: tool call refund changed`."""
    a, b = pair.a, pair.b
    if a is None or b is None:
        side = "A" if a else "B"
        return f"step {pair.decision.seq} of {side}: {title(pair.decision)} is only in {side}"
    place = f"step {a.seq}" if a.seq == b.seq else f"step {a.seq} of A, {b.seq} of B"
    if a.name != b.name:
        return f"{place}: {title(a)} became {b.name}"
    return f"{place}: {title(a)} {'came in another order' if pair.change is Change.MOVED else 'changed'}"


def verdict(diff: Diff) -> str:
    if diff.same_decisions:
        return f"same decisions ({len(diff.pairs):,} compared)"
    if diff.same_actions:
        return "decisions differ in the final answer alone"
    return f"decisions differ in {plural(len(diff.differences), 'place')}"


def print_diff(diff: Diff, screen: Screen) -> None:
    screen.line((verdict(diff), "green" if diff.same_decisions else "red"))
    for at, pair in enumerate(diff.differences):
        screen.line()
        screen.line(("" if at else "first difference, ", "bold"), (headline(pair), "bold"))
        _print_fields(pair, "  ", screen)
        for effect in pair.effects:
            screen.line(("  and so, ", "dim"), headline(effect))
            _print_fields(effect, "    ", screen)
    for file in diff.files:
        screen.line()
        screen.line((f"file {file.summary}", "bold"))
        print_patch(file.patch, screen)
    screen.line()
    for side, story in (("A", diff.a), ("B", diff.b)):
        screen.line((f"{side}  ", "bold"), story.cassette.name, (f"  {narrative.totals(story)}", "dim"))
    for warning in diff.warnings:
        screen.line(("warning: ", "yellow"), warning)
    for note in diff.notes:
        screen.line(("note: ", "dim"), note)


def _print_fields(pair: Pair, indent: str, screen: Screen) -> None:
    if pair.change in (Change.ADDED, Change.REMOVED) and content(pair.decision):
        screen.line(indent, (figures.brief(content(pair.decision), _VALUE_LENGTH), "red" if pair.a else "green"))
    for path, a, b, absent in pair.fields[:_MOST_FIELDS]:
        ours, theirs = _from_where_they_part(
            "(absent)" if absent == "a" else compact(a), "(absent)" if absent == "b" else compact(b)
        )
        if len(path + ours + theirs) <= 64:
            screen.line(indent, path, ("   A ", "dim"), (ours, "red"), ("   B ", "dim"), (theirs, "green"))
        else:
            screen.line(indent, path)
            screen.line(indent, ("  A ", "dim"), (ours, "red"))
            screen.line(indent, ("  B ", "dim"), (theirs, "green"))
    if len(pair.fields) > _MOST_FIELDS:
        screen.line(indent, (f"… {len(pair.fields) - _MOST_FIELDS:,} more fields; --json lists all", "dim"))


def _from_where_they_part(a: str, b: str) -> tuple[str, str]:
    same = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    start = max(same - 40, 0) if max(len(a), len(b)) > _VALUE_LENGTH else 0
    lead = "…" if start else ""
    return lead + figures.clip(a[start:], _VALUE_LENGTH), lead + figures.clip(b[start:], _VALUE_LENGTH)


def diff_json(diff: Diff) -> Object:
    differences = [_difference(pair) for pair in diff.differences]
    return {
        "sameDecisions": diff.same_decisions,
        "sameActions": diff.same_actions,
        "a": _run(diff.a),
        "b": _run(diff.b),
        "firstDifference": differences[0] if differences else None,
        "differences": differences,
        "files": [file.to_json() for file in diff.files],
        "warnings": diff.warnings,
        "notes": diff.notes,
    }


def _run(story: Story) -> Object:
    cassette = story.cassette
    return {"cassette": cassette.name, "runId": cassette.header.run_id, "steps": len(story.steps), "cost": story.cost}


def _difference(pair: Pair) -> Object:
    return {
        "change": pair.change,
        "summary": headline(pair),
        "a": pair.a and _decision(pair.a),
        "b": pair.b and _decision(pair.b),
        "fields": [field._asdict() for field in pair.fields],
        "effects": [_difference(effect) for effect in pair.effects],
    }


def _decision(decision: Decision) -> Object:
    return {"seq": decision.seq, "type": decision.act, "name": decision.name, "content": decision.content}
