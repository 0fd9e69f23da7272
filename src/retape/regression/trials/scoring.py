"""How each run of a trial compares with the recorded one. docs/schemas/trial.schema.json describes the report."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from retape.analysis import diff_text, figures
from retape.analysis.decisions import Act
from retape.analysis.diff import Diff, diff_stories
from retape.analysis.story import Story, read_story
from retape.regression.cases.assertions import Check
from retape.regression.cases.judging import recorded_exit_code
from retape.regression.cases.observed_calls import ObservedRun, calls_of
from retape.regression.cases.stripping import STRIPPED
from retape.regression.lineage import is_saved_miss
from retape.regression.trials.plan import Candidate, Subject, TrialPlan
from retape.regression.trials.running import Tried, try_candidate
from retape.regression.updates.live_model import Budget
from retape.store.events import Kind, Source
from retape.store.marks import add_mark
from retape.store.metadata import RESULT
from retape.store.reader import open_cassette

type Json = dict[str, Any]

_TAIL = 2000


def run_trial(plan: TrialPlan, progress: Callable[[str, Json], None]) -> Json:
    """Stops at the first run that the cap on live calls cuts short."""
    budget = Budget(plan.max_live_calls)
    stories = {subject.case.name: read_story(subject.cassette) for subject in plan.subjects}
    runs: dict[str, list[Json]] = {candidate.name: [] for candidate in plan.candidates}
    variables: dict[str, dict[str, str]] = {}
    warnings = [
        f"{subject.cassette.name} was stripped, so the model sees less than it did."
        for subject in plan.subjects
        if STRIPPED in subject.cassette.header.labels
    ]
    warnings += plan.not_live
    reason = ""
    for subject, candidate, location in plan.runs():
        tried = try_candidate(plan, subject, candidate, location, budget)
        fork = open_cassette(tried.location, replace(subject.access, trust=()))
        recorded, story = stories[subject.case.name], read_story(fork)
        settings = subject.settings
        diff = diff_stories(
            recorded, story, settings.ignore, optional=settings.optional, match_headers=settings.match_headers
        )
        run = _score(subject, tried, diff)
        data = {"candidate": candidate.name, "variables": tried.variables} | run | {"stdout": "", "stderr": ""}
        add_mark(
            tried.location,
            RESULT,
            f"{'passed' if run['passed'] else 'failed'}: {run['decisions']}",
            data,
            subject.access,
        )
        runs[candidate.name].append(run)
        variables[candidate.name], reason = tried.variables, fork.header.parent.reason if fork.header.parent else ""
        warnings += [*tried.warnings, *(f"{candidate.name}: {text}" for text in _warnings(recorded, story, tried))]
        progress(candidate.name, run)
        if budget.exceeded:
            break
    return {
        "reason": reason,
        "complete": not budget.exceeded,
        "liveEndpoints": plan.live,
        "liveCalls": budget.spent,
        "maxLiveCalls": budget.cap,
        "warnings": list(dict.fromkeys(warnings)),
        "candidates": [_total(each, variables.get(each.name, {}), runs[each.name]) for each in plan.candidates],
    }


def _score(subject: Subject, tried: Tried, diff: Diff) -> Json:
    story, case = diff.b, subject.case
    events = ((entry.event(), not is_saved_miss(entry)) for entry in story.cassette.entries)
    conduct = ObservedRun(calls_of(events, tried.misses), tried.exit_code, tried.stdout)
    checks = [Check(assertion, assertion.problem(conduct)) for assertion in case.assertions if assertion.in_trials]
    if checks:
        holds = not any(check.problem for check in checks)
    else:
        # A live model seldom words an answer the same twice, so the answer counts only where it is all there is.
        acted = any(pair.decision.act is not Act.ANSWER for pair in diff.pairs)
        ends_alike = tried.exit_code == recorded_exit_code(subject.cassette)
        holds = ends_alike and (diff.same_actions if acted else diff.same_decisions)
    live = Story(story.cassette, [step for step in story.steps if step.entry.source is Source.LIVE])
    passed = holds and not tried.refusals and not tried.timed_out
    return {
        "case": case.name or None,
        "cassette": tried.location,
        "runId": story.cassette.header.run_id,
        "passed": passed,
        "sameDecisions": diff.same_decisions,
        "sameActions": diff.same_actions,
        "decisions": _decisions(diff),
        "assertions": [check.to_json() for check in checks],
        "misses": [miss.to_json() for miss in tried.misses],
        "refusals": tried.refusals,
        "exitCode": tried.exit_code,
        "timedOut": tried.timed_out,
        "liveCalls": tried.live_calls,
        "inputTokens": live.usage.input if live.usage else 0,
        "outputTokens": live.usage.output if live.usage else 0,
        "cost": None if live.unpriced else live.cost,
        "models": live.models,
        "stdout": tried.stdout[-_TAIL:],
        "stderr": tried.stderr[-_TAIL:],
    }


def _decisions(diff: Diff) -> str:
    """The first thing that the candidate did differently."""
    if diff.same_actions:
        return "same" if diff.same_decisions else "same actions, another answer"
    pair = next(pair for pair in diff.differences if pair.decision.act is not Act.ANSWER)
    if pair.b is None:
        return f"no {pair.decision.name}"
    if pair.a is None or pair.a.name != pair.b.name:
        return f"{pair.b.name} {'as well' if pair.a is None else f'in place of {pair.a.name}'}"
    if not pair.fields:
        return diff_text.headline(pair)
    field = pair.fields[0]
    name = field.path.partition(".")[2] or field.path
    return f"{pair.b.name} {name}: {figures.brief(field.a, 24)} → {figures.brief(field.b, 24)}"


def _warnings(recorded: Story, story: Story, tried: Tried) -> Iterator[str]:
    known = {revision for revisions in recorded.models.values() for revision in revisions}
    for model, revisions in story.models.items():
        before = recorded.models.get(model) or sorted(known)
        for revision in revisions:
            if before and revision not in before:
                yield f"the answering model was {revision}, but the recorded one was {', '.join(before)}."
    yield from (f"a request to the model was refused: {problem}" for problem in tried.refusals)
    for step in story.steps:
        entry = step.entry
        if entry.source is Source.LIVE and step.failed:
            yield f"a live call of {entry.origin.authority} failed ({step.status or entry.ending})."
            break
        if entry.kind is Kind.MODEL and is_saved_miss(entry) and not tried.refusals and entry.origin.scheme != "retape":
            yield f"it called a model that is not live. To allow it: --live {entry.origin}{entry.request().path}"
    if not tried.live_calls and not any(map(is_saved_miss, story.cassette.entries)):
        last = tried.stderr.strip().rpartition("\n")[2]
        yield f"it made no live call, and exited {tried.exit_code}{f': {figures.brief(last, 200)}' if last else '.'}"


def _total(candidate: Candidate, variables: dict[str, str], runs: list[Json]) -> Json:
    passed = sum(run["passed"] for run in runs)
    costs = [run["cost"] for run in runs if run["liveCalls"]]
    return {
        "name": candidate.name,
        "variables": variables,
        "sameDecisions": bool(runs) and all(run["sameDecisions"] for run in runs),
        "sameActions": bool(runs) and all(run["sameActions"] for run in runs),
        "passed": bool(runs) and passed == len(runs),
        "passRate": passed / len(runs) if runs else None,
        **{key: sum(run[key] for run in runs) for key in ("liveCalls", "inputTokens", "outputTokens")},
        "cost": sum(costs) if costs and None not in costs else None,
        "runs": runs,
    }
