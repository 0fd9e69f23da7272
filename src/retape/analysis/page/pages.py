"""The four pages. Each is a heading, a lead finding and some views, which page.js draws."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from retape.analysis import diff_text, figures, narrative
from retape.analysis.decisions import Decision
from retape.analysis.diff import Change, Diff
from retape.analysis.page.document import document
from retape.analysis.page.findings import difference_finding, divergence_finding, divergence_title, tolerated_finding
from retape.analysis.story import Step, Story
from retape.jsontext.values import Object, array, count, obj, objects, string
from retape.terminal import plural

_TEXT_BUDGET = 12 << 20
"""Characters, shared among a run's steps, so that a page of any run opens quickly."""
_MOST_FINDINGS = 500
_FLAGS = {"changed": "changed", "out_of_order": "out of order", "unconsumed": "never asked"}
_TONES = {Change.SAME: "", Change.ADDED: "good", Change.REMOVED: "bad"}


def run_page(story: Story) -> str:
    return document(_about(story) | {"runs": [_run(story, {})], "views": _run_views(0)})


def replay_page(story: Story, report: Object) -> str:
    """`report` is what `retape replay --report` writes."""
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
    """`report` is what `retape test --report` writes."""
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
        "narrative": [(label, name, _text(value, length, step)) for label, value, name in told],
    }


def _text(value: Any, length: int, step: Step) -> str:
    text = figures.spelled(value)
    if len(text) <= length:
        return text
    return f"{text[:length]}\n… {len(text) - length:,} more characters: retape show TAPE {step.seq}"
