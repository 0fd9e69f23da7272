"""The four HTML pages. Each is a heading, a lead finding and some views, which page.js draws.

Recorded text enters only as JSON that holds no `<`, and the script sets it only as `textContent`.
The policy allows this one script and this one style sheet, and no request at all.
"""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from importlib.resources import files
from typing import Any

from retape.analysis import diff_text, figures, narrative
from retape.analysis.decisions import Decision
from retape.analysis.diff import Change, Diff, Field, Pair
from retape.analysis.diff_text import content, headline
from retape.analysis.story import Step, Story
from retape.jsontext.values import Object, array, compact, count, obj, objects, string
from retape.terminal import plural, printable

_TEXT_BUDGET = 12 << 20
"""Characters, shared among a run's steps, so that a page of any run opens quickly."""
_MOST_FINDINGS = 500
_FLAGS = {"changed": "changed", "out_of_order": "out of order", "unconsumed": "never asked"}
_TONES = {Change.SAME: "", Change.ADDED: "good", Change.REMOVED: "bad"}


def run_page(story: Story) -> str:
    return document(_about(story) | {"runs": [_run(story, {})], "views": _run_views(0)})


def replay_page(story: Story, report: Object) -> str:
    """The page for a replay. `report` is what `retape replay --report` writes."""
    divergences = objects(report, "divergences")
    first = obj(report, "firstDivergence") or obj(divergences, 0)
    counts = [
        (f"{count(report, key):,}", label)
        for key, label in (("matched", "matched"), ("blocked", "blocked"), ("liveCalls", "live calls"))
    ]
    views = _run_views(0)
    if len(divergences) > 1:
        views.append(_findings("Divergences", [divergence_finding(found) for found in divergences[:_MOST_FINDINGS]]))
    if tolerated := objects(report, "tolerated")[:_MOST_FINDINGS]:
        views.append(_findings("Tolerated", [tolerated_finding(found) for found in tolerated]))
    # An unexpected or blocked call is no recorded step, so its number only says when it came.
    flags = {count(found, "seq"): _FLAGS.get(string(found, "reason"), "") for found in reversed(divergences)}
    diverged = report.get("verdict") == "diverged"
    return document(
        _about(story)
        | {
            "verdict": {
                "text": "Replay diverged" if diverged else "Replay matched",
                "tone": "bad" if diverged else "good",
            },
            "stats": [(f"{len(story.steps):,}", "steps"), *counts],
            "lead": first and divergence_finding(first) | {"kicker": "First divergence"},
            "warnings": _strings(report, "warnings"),
            "runs": [_run(story, flags) | {"first": count(first, "seq")}],
            "views": views,
        }
    )


def diff_page(diff: Diff) -> str:
    differing = [pair for pair in diff.pairs if pair.change is not Change.SAME]
    rows = [
        {"tone": _TONES.get(pair.change, "warn"), "cells": [pair.change, _decision(pair.a), _decision(pair.b)]}
        for pair in diff.pairs
    ]
    views: list[Object] = [{"type": "table", "name": "Decisions", "columns": ["", "Run A", "Run B"], "rows": rows}]
    findings = [difference_finding(pair) for pair in diff.differences[:_MOST_FINDINGS]]
    if len(findings) > 1:
        views.append(_findings("Differences", findings))
    return document(
        {
            "title": f"{diff.a.cassette.name} → {diff.b.cassette.name}",
            "verdict": {"text": diff_text.verdict(diff).capitalize(), "tone": "bad" if findings else "good"},
            "facts": [("A", _in_short(diff.a)), ("B", _in_short(diff.b)), *(("note", note) for note in diff.notes)],
            "warnings": diff.warnings,
            "lead": findings[0] | {"kicker": "First difference"} if findings else None,
            "runs": [
                _run(diff.a, {pair.a.seq: pair.change for pair in differing if pair.a}),
                _run(diff.b, {pair.b.seq: pair.change for pair in differing if pair.b}),
            ],
            "views": views + _run_views(0, " A") + _run_views(1, " B"),
        }
    )


def _in_short(story: Story) -> str:
    models = dict(narrative.facts(story)).get("models")
    return "; ".join(filter(None, [story.cassette.name, models, narrative.totals(story)]))


def _strings(holder: Object, key: str) -> list[str]:
    return [str(text) for text in array(holder, key)]


def suite_page(report: Object) -> str:
    """The page for a test run. `report` is what `retape test --report` writes."""
    cases = sorted(objects(report, "cases"), key=lambda case: bool(case.get("passed")))
    failed = sum(not case.get("passed") for case in cases)
    groups = [_group(group) for group in objects(report, "groups")[:_MOST_FINDINGS]]
    table = {"type": "table", "name": "Cases", "columns": ["", "Case", "Why"], "rows": [*map(_case, cases)]}
    stats = [(len(cases), "cases"), (len(cases) - failed, "passed"), (failed, "failed")]
    stats += [(count(report, "liveCalls"), "live calls")] if "liveCalls" in report else []
    return document(
        {
            "title": "Regression cases",
            "verdict": {
                "text": f"{plural(failed, 'case')} failed" if failed else "All passed" if cases else "No cases",
                "tone": "bad" if failed else "good",
            },
            "stats": [(f"{number:,}", label) for number, label in stats],
            "warnings": _strings(report, "warnings"),
            "views": [_findings("Causes", groups), table] if groups else [table],
        }
    )


def _group(group: Object) -> Object:
    names = [string(case) or string(case, "name") for case in array(group, "cases")]
    first = obj(group, "firstDivergence")
    finding = divergence_finding(first) if first else {"title": string(group, "summary") or "no divergence", "rows": []}
    return finding | {"kicker": plural(len(names), "case"), "names": names}


def _case(case: Object) -> Object:
    first = obj(case, "firstDivergence")
    why = [*(_strings(case, "failures") or [divergence_title(first)]), *_strings(case, "notes")]
    verdict, tone = ("passed", "good") if case.get("passed") else ("failed", "bad")
    return {"tone": tone, "cells": [verdict, string(case, "name"), "\n".join(filter(None, why))]}


def _findings(name: str, findings: list[Object]) -> Object:
    return {"type": "findings", "name": name, "findings": findings}


def _decision(decision: Decision | None) -> str:
    if decision is None:
        return ""
    content = figures.brief(diff_text.content(decision) or "", 300)
    return f"step {decision.seq}: {diff_text.title(decision)}\n{content}".strip()


def _about(story: Story) -> Object:
    usage = story.usage
    cost = figures.dollars(story.cost) + ("+" if story.cost and story.unpriced else "")
    stats = [(f"{len(story.steps):,}", "steps"), (figures.duration(story.duration), "duration")]
    stats += [(f"{usage.input:,}", "tokens in"), (f"{usage.output:,}", "tokens out")] if usage else []
    stats += [(cost, "cost")] if cost else []
    return {"title": story.cassette.name, "facts": narrative.facts(story), "stats": stats}


def _run_views(run: int, suffix: str = "") -> list[Object]:
    return [{"type": name.lower(), "name": name + suffix, "run": run} for name in ("Timeline", "Conversation")]


def _run(story: Story, flags: Mapping[int, str]) -> Object:
    """`flags` say how steps differ. The page opens on the first of them."""
    narrator = narrative.Narrator(story)
    length = min(max(_TEXT_BUDGET // (3 * len(story.steps) + 1), 600), 100_000)
    steps = [_step(step, narrator.tell(step), length) | {"flag": flags.get(step.seq)} for step in story.steps]
    # The waterfall leaves out the agent's start-up, which may be most of a short run.
    start = min((step.entry.start for step in story.steps), default=0)
    span = max((step.entry.end for step in story.steps), default=0) - start
    axis = [figures.duration(span * share) for share in (0, 0.5, 1)]
    return {"start": start, "span": span, "axis": axis, "first": min(flags, default=None), "steps": steps}


def _step(step: Step, told: list[narrative.Passage], length: int) -> Object:
    entry = step.entry
    return {
        "seq": step.seq,
        "kind": entry.kind,
        "operation": narrative.operation(step),
        "short": narrative.short_operation(step),
        "status": narrative.status(step),
        "cost": figures.dollars(step.cost),
        "decision": narrative.decision(step),
        "tags": narrative.tags(step),
        "failed": step.failed,
        "start": entry.start,
        "end": entry.end,
        "time": figures.duration(entry.end - entry.start),
        "measures": narrative.measures(step),
        "earlier": step.earlier,
        "passages": [(label, name, _text(value, length, step)) for label, value, name in told],
    }


def _text(value: Any, length: int, step: Step) -> str:
    text = figures.spelled(value)
    if len(text) <= length:
        return text
    return f"{text[:length]}\n… {len(text) - length:,} more characters: retape show TAPE {step.seq}"


type Marked = list[tuple[str, bool]]
"""A text in pieces, each with whether it differs from the other side."""

_REASONS = {
    "changed": "the request changed",
    "unexpected": "this request was never recorded",
    "out_of_order": "it came before a step that had finished first",
    "unconsumed": "it was recorded, but never asked for",
    "blocked": "the connection was blocked",
}
_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_MOST_TOKENS = 600
_MOST_ROWS = 50


def divergence_title(divergence: Object) -> str:
    step = f"step {seq}: " if (seq := count(divergence, "seq")) else ""
    return f"{step}{string(divergence, 'kind')} {string(divergence, 'operation')}".strip()


def divergence_finding(divergence: Object) -> Object:
    reason = string(divergence, "reason")
    return {
        "title": divergence_title(divergence),
        "note": _REASONS.get(reason, reason),
        "sides": ["Recorded", "Replayed"],
        "expected": True,
        "rows": _rows(map(_reported, objects(divergence, "differences"))),
    }


def tolerated_finding(tolerated: Object) -> Object:
    title, rule = f"step {count(tolerated, 'seq')}", string(tolerated, "rule")
    return {"title": title, "note": rule, "sides": ["Recorded", "Replayed"], "rows": _rows([_reported(tolerated)])}


def _reported(found: Object) -> Field:
    absent = {"expected": "a", "received": "b"}.get(string(found, "absent"))
    return Field(string(found, "path"), found.get("expected"), found.get("received"), absent)


def difference_finding(pair: Pair) -> Object:
    rows = list(pair.fields) if pair.change is Change.CHANGED else [_whole(pair)]
    for effect in pair.effects:
        name = effect.decision.name
        rows += [field._replace(path=f"{name} {field.path}") for field in effect.fields] or [_whole(effect)]
    note = "; ".join(f"and so, {headline(effect)}" for effect in pair.effects[:3])
    return {"title": headline(pair), "note": note, "sides": ["Run A", "Run B"], "rows": _rows(rows)}


def _whole(pair: Pair) -> Field:
    absent = "a" if pair.a is None else "b" if pair.b is None else None
    return Field(pair.decision.name, pair.a and content(pair.a), pair.b and content(pair.b), absent)


def _rows(rows: Iterable[Field]) -> list[Object]:
    laid = []
    for path, a, b, absent in list(rows)[:_MOST_ROWS]:
        # Quotes are all that tells "40" from 40.
        spell = figures.spelled if (type(a) is type(b) or absent) and "" not in (a, b) else compact
        left, right = _marked("" if absent == "a" else spell(a), "" if absent == "b" else spell(b))
        laid.append({"path": path, "a": left, "b": right})
    return laid


def _marked(a: str, b: str) -> tuple[Marked, Marked]:
    ours, theirs = _TOKEN.findall(a), _TOKEN.findall(b)
    same = next(
        (at for at, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y), min(len(ours), len(theirs))
    )
    start = max(same - 60, 0)
    windows = [tokens[start : start + _MOST_TOKENS] for tokens in (ours, theirs)]
    left: Marked = [("…", False)] if start else []
    right = list(left)
    for tag, i, i_end, j, j_end in SequenceMatcher(None, windows[0], windows[1], autojunk=False).get_opcodes():
        left.append((figures.clip("".join(windows[0][i:i_end]), 4000), tag != "equal"))
        right.append((figures.clip("".join(windows[1][j:j_end]), 4000), tag != "equal"))
    for side, tokens in ((left, ours), (right, theirs)):
        side += [("…", False)] if len(tokens) > start + _MOST_TOKENS else []
    return [piece for piece in left if piece[0]], [piece for piece in right if piece[0]]


_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:"


def document(data: Object) -> str:
    folder = files(__package__)
    style = folder.joinpath("page.css").read_text(encoding="utf-8")
    script = "".join(folder.joinpath(name).read_text(encoding="utf-8") for name in ("views.js", "page.js"))
    policy = f"{_NOTHING}; style-src {_hash(style)}; script-src {_hash(script)}"
    payload = json.dumps(_visible(data), separators=(",", ":")).replace("<", "\\u003c")
    # The data goes in last, so that nothing in it is taken for a slot.
    slots = {"policy": policy, "style": style, "script": script, "data": payload}
    page = folder.joinpath("page.html").read_text(encoding="utf-8")
    for name, text in slots.items():
        page = page.replace(f"{{{{{name}}}}}", text, 1)
    return page


def _visible(value: Any) -> Any:
    """Escape control characters. A browser would hide them, or let a bidirectional override reverse the text."""
    if isinstance(value, dict):
        return {key: _visible(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_visible(inner) for inner in value]
    return printable(value.replace("\r\n", "\n")) if isinstance(value, str) else value


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
