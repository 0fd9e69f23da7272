"""`retape diff --json`, as docs/schemas/diff.schema.json describes it."""

from __future__ import annotations

from retape.analysis.decisions import Decision
from retape.analysis.diff import Diff, Pair
from retape.analysis.diff_text import headline
from retape.analysis.story import Story
from retape.jsontext.values import Object


def diff_json(diff: Diff) -> Object:
    differences = [_difference(pair) for pair in diff.differences]
    return {
        "sameDecisions": diff.same_decisions,
        "sameActions": diff.same_actions,
        "a": _run(diff.a),
        "b": _run(diff.b),
        "firstDifference": differences[0] if differences else None,
        "differences": differences,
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
