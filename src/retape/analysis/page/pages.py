"""The four HTML pages. Each is a sheet: a heading, some leads and some views. A suite has one more for each case."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import zip_longest

from retape.analysis import diff_text, figures, narrative
from retape.analysis.decisions import Decision
from retape.analysis.diff import Change, Diff
from retape.analysis.file_changes import changed_files, patch
from retape.analysis.page.contents import PageContents
from retape.analysis.page.document import document
from retape.analysis.page.findings import difference_finding, divergence_finding, is_extra, tolerated_finding
from retape.analysis.page.runs import Flag, has_failed, run_json
from retape.analysis.story import Story
from retape.jsontext.values import Object, array, count, obj, objects, string
from retape.terminal import plural

_FLAGS = {"unexpected": "never recorded", "out_of_order": "out of order", "unconsumed": "never asked"}
_TONES = {Change.SAME: "", Change.ADDED: "good", Change.REMOVED: "bad"}
_AS_RECORDED = {True: ("as recorded", "good"), False: ("not as recorded", "bad")}
_SUITE_STEPS = 5000
"""A suite's page has timelines until they hold this many steps. Failed cases come first."""


def run_page(story: Story) -> bytes:
    contents = PageContents()
    faults = [f"{plural(failed, 'step')} failed"] if (failed := sum(map(has_failed, story.steps))) else []
    faults += [f"exited {code}"] if (code := _recorded_exit_code(story)) else []
    sheet = _about(story) | {
        "verdict": faults and (f"Recording: {', '.join(faults)}", "warn"),
        "runs": [run_json(story, contents)],
        "views": _run_views(0) + _cards("Files", _recorded_files(story, contents)),
    }
    return _page(sheet, contents)


def replay_page(story: Story, report: Object) -> bytes:
    """The page for a replay. `report` is what `retape replay --report` writes."""
    contents, about = PageContents(), _about(story)
    details, code = obj(report, "details"), report.get("exitCode")
    findings, flags = _divergences(objects(report, "divergences"), details)
    crashed = isinstance(code, int) and code != (_recorded_exit_code(story) or 0)
    output = _output(details, contents) or [
        {"title": "stderr", "notices": ["It was not kept. `retape replay --html FILE` keeps its last lines."]}
    ]
    files = [*_replayed_files(obj(report, "files")), *_recorded_files(story, contents)]
    counts = (("matched", "matched"), ("blocked", "blocked"), ("liveCalls", "live calls"))
    warnings = _strings(report, "warnings")
    warnings += [f"reached without being in the cassette: {name}" for name in _strings(report, "unrecorded")]
    if other_files := sum(card.get("tone") == "bad" for card in files):
        warnings.append(f"{plural(other_files, 'file')} did not end as recorded; see Files")
    sheet = about | {
        "verdict": _replay_verdict(report.get("verdict") == "diverged", code, crashed),
        "stats": [
            about["stats"][0],
            *((label, f"{count(report, key):,}") for key, label in counts),
            ("replay's exit code", "unknown" if code is None else str(code)),
        ],
        "leads": _leads(findings, flags, code if crashed and code else None, details),
        "warnings": warnings,
        "findings": findings,
        "runs": [run_json(story, contents, flags, crashed=bool(crashed and code))],
        "views": [
            *_run_views(0),
            *_cards("Divergences", [{"finding": number} for number in range(len(findings))]),
            *_cards("Tolerated", map(tolerated_finding, objects(report, "tolerated"))),
            *_cards("Files", files),
            *_cards("Output", output),
        ],
    }
    return _page(sheet, contents)


def _replay_verdict(diverged: bool, code: object, crashed: bool) -> tuple[str, str]:
    if diverged:
        return "Replay diverged", "bad"
    if crashed:
        if code == 0:
            return "Requests matched, and the command exited 0, unlike the recording", "warn"
        return f"Requests matched, but the command exited {code}", "bad"
    return (f"Replay matched, and exited {code} as recorded", "warn") if code else ("Replay matched", "good")


def _divergences(divergences: list[Object], details: Object) -> tuple[list[Object], list[Flag]]:
    findings, flags = [], []
    described = objects(details, "divergences")[: len(divergences)]
    for number, (found, detail) in enumerate(zip_longest(divergences, described)):
        reason, extra = string(found, "reason"), found if is_extra(found) else None
        flags.append(Flag(count(found, "seq"), _FLAGS.get(reason, reason), number, obj(detail, "request"), extra))
        links = [("Open the step", f"timeline/{flags[-1].key}")]
        findings.append(divergence_finding(found, obj(detail)) | {"links": links})
    return findings, flags


def _leads(findings: list[Object], flags: list[Flag], exit_code: object, details: Object) -> list[Object]:
    """The lines under the heading: where the run first diverged, and how the command failed."""
    leads: list[Object] = []
    if findings:
        text = f"{findings[0]['title']}: {findings[0]['note']}"
        leads.append({"kicker": "First divergence", "text": text, "link": f"timeline/{flags[0].key}"})
    if exit_code is not None:
        # After a divergence the crash is most likely its effect, and the step needs the room.
        lines = string(details, "stderr").strip().splitlines()[-1 if findings else -3 :]
        last = "\n".join(figures.clip(line, 300) for line in lines)
        leads.append(
            {"kicker": f"The replay exited {exit_code}", "text": "See its output", "link": "output", "quote": last}
        )
    return leads


def _output(details: Object, contents: PageContents) -> list[Object]:
    return [
        {
            "title": f"The replay's {name}",
            "passages": [contents.passage(name, text, language="text")] if text else [],
            "note": "" if text else "empty",
            "notices": ["Only its end was kept. Run the command again to see all."] * (name in array(details, "cut")),
        }
        for name in ("stderr", "stdout")
        if isinstance(text := details.get(name), str)
    ]


def _recorded_files(story: Story, contents: PageContents) -> list[Object]:
    return [
        _file(change.name, f"{change.verb} by the recording", patch(change.before, change.after), contents)
        for change in changed_files(story.cassette)
    ]


def _file(path: str, note: str, lines: list[str], contents: PageContents) -> Object:
    if not lines:
        return {"title": path, "note": note, "notices": ["No patch: it is binary, too large, or has the same lines."]}
    return {
        "title": path,
        "note": note,
        "passages": [contents.passage("patch", "\n".join(lines) + "\n", language="diff")],
    }


def _replayed_files(files: Object) -> Iterable[Object]:
    for change in objects(files, "changes"):
        same = change.get("asRecorded")
        flag, tone = _AS_RECORDED[same] if isinstance(same, bool) else ("", "")
        note = f"{string(change, 'change')} by the replay"
        notices = ["To see what it wrote, replay with --save-files DIR."] * (not same)
        yield {"title": string(change, "path"), "note": note, "kicker": flag, "tone": tone, "notices": notices}
    for path in _strings(files, "notRepeated"):
        yield {"title": path, "note": "left alone by the replay", "kicker": "not as recorded", "tone": "bad"}


def diff_page(diff: Diff) -> bytes:
    contents = PageContents()
    findings = [difference_finding(pair) for pair in diff.differences]
    differing = [(number, each) for number, pair in enumerate(diff.differences) for each in (pair, *pair.effects)]
    flags_a = [Flag(pair.a.seq, pair.change, number, {}) for number, pair in differing if pair.a]
    flags_b = [Flag(pair.b.seq, pair.change, number, {}) for number, pair in differing if pair.b]
    decisions = [
        {
            "kicker": pair.change,
            "tone": _TONES.get(pair.change, "warn"),
            "notable": pair.change is not Change.SAME,
            "cells": [_decision(pair.a, "A"), _decision(pair.b, "B")],
        }
        for pair in diff.pairs
    ]
    files = [_file(file.path, file.summary.removeprefix(f"{file.path}: "), file.patch, contents) for file in diff.files]
    verdict = diff_text.verdict(diff).capitalize() + (f"; {plural(len(files), 'file')} changed" if files else "")
    sheet = {
        "title": f"{diff.a.cassette.name} → {diff.b.cassette.name}",
        "verdict": (verdict, "bad" if findings else "warn" if files else "good"),
        "facts": [("A", _in_short(diff.a)), ("B", _in_short(diff.b)), *(("note", note) for note in diff.notes)],
        "warnings": diff.warnings,
        "findings": findings,
        "runs": [run_json(diff.a, contents, flags_a), run_json(diff.b, contents, flags_b)],
        "views": [
            *_cards("Differences", [{"finding": number} for number in range(len(findings))]),
            *_cards("Decisions", decisions),
            *_run_views(0, " A"),
            *_run_views(1, " B"),
            *_cards("Files", files),
        ],
    }
    return _page(sheet, contents)


def _in_short(story: Story) -> str:
    models = dict(narrative.facts(story)).get("models")
    return "; ".join(filter(None, [story.cassette.name, models, narrative.totals(story)]))


def _decision(decision: Decision | None, side: str) -> Object:
    if decision is None:
        return {"text": f"not in {side}"}
    return {
        "title": f"{side}, step {decision.seq}: {diff_text.title(decision)}",
        "link": f"timeline-{side.lower()}/{decision.seq}",
        "text": figures.brief(diff_text.content(decision) or "", 300),
        "failed": has_failed(decision.step) and narrative.status(decision.step),
    }


def suite_page(report: Object, story_of: Callable[[Object], Story | str]) -> bytes:
    """The page for what `retape test --report` writes. `story_of` gives a case's recording, or why it cannot."""
    contents, room = PageContents(), _SUITE_STEPS
    cases = sorted(objects(report, "cases"), key=lambda case: bool(case.get("passed")))
    sheets = {}
    for case in cases:
        story = story_of(case) if room > 0 else "this page has no room for more steps"
        room -= len(story.steps) if isinstance(story, Story) else 0
        sheets[string(case, "name")] = _case_sheet(case, story, contents)
    by_name = {string(case, "name"): case for case in cases}
    failed = sum(not case.get("passed") for case in cases)
    stats = [("cases", len(cases)), ("passed", len(cases) - failed), ("failed", failed)]
    stats += [("live calls", count(report, "liveCalls"))] if "liveCalls" in report else []
    verdict = f"{plural(failed, 'case')} failed" if failed else "All passed" if cases else "No cases"
    sheet = {
        "title": "Regression cases",
        "verdict": (verdict, "bad" if failed else "good" if cases else "warn"),
        "stats": [(label, f"{number:,}") for label, number in stats],
        "warnings": _strings(report, "warnings"),
        "views": [
            *_cards("Causes", (_cause(group, by_name, contents) for group in objects(report, "groups"))),
            {"type": "cards", "name": "Cases", "cards": [_case(case) | {"case": case.get("name")} for case in cases]},
        ],
        "cases": sheets,
    }
    return _page(sheet, contents)


def _cause(group: Object, cases: dict[str, Object], contents: PageContents) -> Object:
    """What the first of its cases shows stands for all."""
    names = _strings(group, "cases")
    case = cases.get(names[0], {}) if names else {}
    first, stderr = obj(group, "firstDivergence"), string(case, "stderr")
    finding = divergence_finding(first, obj(case, "details", "divergences", 0)) if first else {}
    return finding | {
        "kicker": plural(len(names), "case"),
        "title": string(group, "summary") or finding.get("title"),
        "note": f"{finding['title']}: {finding['note']}" if first else "",
        "text": "" if first else "\n".join(_strings(case, "failures")),
        "passages": [contents.passage("stderr", stderr, f"of {names[0]}", language="text")] if stderr else [],
        "cases": names,
        "tone": "bad",
    }


def _case(case: Object) -> Object:
    verdict, tone = ("passed", "good") if case.get("passed") else (string(case, "status") or "failed", "bad")
    why = "\n".join(filter(None, [string(case, "cause"), *_strings(case, "notes")]))
    return {"kicker": verdict, "tone": tone, "title": string(case, "name"), "text": why}


def _case_sheet(case: Object, story: Story | str, contents: PageContents) -> Object:
    details = obj(case, "details") or {name: case.get(name) or None for name in ("stdout", "stderr")} | {
        "cut": ["stdout", "stderr"]
    }
    first, code, outcome = obj(case, "firstDivergence"), case.get("exitCode"), _case(case)
    findings, flags = _divergences(objects(details, "failing") or ([first] if first else []), details)
    outcome["text"] = "\n".join([*_strings(case, "failures"), *_strings(case, "notes")])
    sheet: Object = {"warnings": _strings(case, "warnings"), "views": []}
    if isinstance(story, Story):
        run = run_json(story, contents, flags, crashed=bool(code) and not case.get("passed"))
        sheet |= _about(story) | {"runs": [run], "views": _run_views(0)}
    else:
        sheet["warnings"].append(f"no timeline: {story}. To make one: retape show TAPE --html FILE")
        findings = [finding | {"links": []} for finding in findings]
    leads = _leads(
        findings if sheet["views"] else [], flags, code if code and not case.get("passed") else None, details
    )
    if not (leads or case.get("passed")):
        leads = [{"kicker": "Failed", "text": string(case, "cause") or "See why", "link": "output"}]
    sheet["views"] += _cards("Divergences", [{"finding": number} for number in range(len(findings))])
    sheet["views"] += _cards("Output", [outcome, *_output(details, contents)])
    return sheet | {
        "title": outcome["title"],
        "verdict": (outcome["kicker"].capitalize(), outcome["tone"]),
        "stats": [*sheet.get("stats", [])[:1], ("replay's exit code", "unknown" if code is None else str(code))],
        "leads": leads,
        "findings": findings,
    }


def _page(sheet: Object, contents: PageContents) -> bytes:
    return document({"sheet": sheet, "contents": contents.to_json()})


def _about(story: Story) -> Object:
    usage = story.usage
    cost = figures.dollars(story.cost) + ("+" if story.cost and story.unpriced else "")
    stats = [("steps", f"{len(story.steps):,}"), ("duration", figures.duration(story.duration))]
    stats += [("tokens in", f"{usage.input:,}"), ("tokens out", f"{usage.output:,}")] if usage else []
    stats += [("cost", cost)] if cost else []
    facts = [("recorded command" if name == "command" else name, text) for name, text in narrative.facts(story)]
    return {"title": story.cassette.name, "facts": facts, "stats": stats}


def _recorded_exit_code(story: Story) -> int | None:
    return story.cassette.seal.exit_code if story.cassette.seal else None


def _run_views(run: int, suffix: str = "") -> list[Object]:
    return [{"type": name.lower(), "name": name + suffix, "run": run} for name in ("Timeline", "Conversation")]


def _cards(name: str, cards: Iterable[Object]) -> list[Object]:
    """A view of these cards, if there are any."""
    listed = list(cards)
    return [{"type": "cards", "name": name, "cards": listed}] if listed else []


def _strings(holder: Object, key: str) -> list[str]:
    return [str(text) for text in array(holder, key)]
