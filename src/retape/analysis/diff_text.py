"""`retape diff` as text and as JSON. docs/schemas/diff.schema.json describes the JSON."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from typing import Any

from retape.analysis import figures, narrative
from retape.analysis.decisions import Act, Decision
from retape.analysis.diff import Change, Diff, Pair
from retape.analysis.file_changes import print_patch
from retape.analysis.screen import Screen
from retape.analysis.story import Story
from retape.analysis.text_changes import stretches
from retape.jsontext.values import Object, compact
from retape.terminal import plural

_NOUNS = {Act.CALL: "tool call ", Act.REQUEST: "", Act.RETRIEVAL: "retrieval ", Act.ANSWER: "the "}
_MOST_FIELDS = 12
_VALUE_LENGTH = 160
_MOST_PLACES = 12
_PLACE_LENGTH = 1000
_CONTEXT = 40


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
    if screen.has_cut:
        screen.line(("… stands for text that is left out. --json and --html FILE have all of it", "dim"))


def _print_fields(pair: Pair, indent: str, screen: Screen) -> None:
    if pair.change in (Change.ADDED, Change.REMOVED) and content(pair.decision):
        screen.line(indent, (figures.brief(content(pair.decision), _VALUE_LENGTH), "red" if pair.a else "green"))
    for path, a, b, absent in pair.fields[:_MOST_FIELDS]:
        ours, theirs = "(absent)" if absent == "a" else _quoted(a), "(absent)" if absent == "b" else _quoted(b)
        if len(path + ours + theirs) <= 64:
            screen.line(indent, path, ("   A ", "dim"), (ours, "red"), ("   B ", "dim"), (theirs, "green"))
            continue
        screen.line(indent, path)
        places = [(ours, theirs)] if max(len(ours), len(theirs)) <= _VALUE_LENGTH else [*_places(ours, theirs)]
        for was, now in places[:_MOST_PLACES]:
            screen.line(indent, ("  A ", "dim"), (figures.clip(was, _PLACE_LENGTH), "red"))
            screen.line(indent, ("  B ", "dim"), (figures.clip(now, _PLACE_LENGTH), "green"))
        if len(places) > _MOST_PLACES:
            screen.line(indent, (f"  … it differs in {plural(len(places) - _MOST_PLACES, 'more place')}", "dim"))
    if len(pair.fields) > _MOST_FIELDS:
        screen.line(indent, (f"… {len(pair.fields) - _MOST_FIELDS:,} more fields; --json lists all", "dim"))


def _quoted(value: Any) -> str:
    """As JSON, with escapes also for what looks like a space or like nothing."""
    text = compact(value)
    hidden = {each for each in set(text) - {" "} if unicodedata.category(each) in ("Zs", "Zl", "Zp", "Cf")}
    return text.translate({ord(each): ascii(each)[1:-1] for each in hidden})


def _places(a: str, b: str) -> Iterator[tuple[str, str]]:
    """Each place in which two long texts differ, with the words around it."""
    ours = theirs = ""
    for same, old, new in stretches(a, b):
        if len(same) <= 2 * _CONTEXT:
            ours, theirs = ours + same + old, theirs + same + new
            continue
        if ours or theirs:
            yield f"{ours}{same[:_CONTEXT]}…", f"{theirs}{same[:_CONTEXT]}…"
        ours, theirs = (f"…{same[-_CONTEXT:]}{side}" if old or new else "" for side in (old, new))
    if ours or theirs:
        yield ours, theirs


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
