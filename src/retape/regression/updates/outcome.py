"""The end of an update: whether its draft takes the old cassette's place, and the report of that.

docs/schemas/update.schema.json describes the report.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from retape.analysis import diff_text
from retape.analysis.diff import diff_stories
from retape.analysis.story import Story, read_story
from retape.matching.report import Reason
from retape.matching.wording import describe
from retape.regression.updates.replacing import install
from retape.regression.updates.session import UpdateSession
from retape.regression.updates.text import UpdateReport
from retape.store.cassette import Cassette
from retape.store.events import Ending, Kind, Source
from retape.store.reader import open_cassette

_TRANSIENT = (401, 402, 403, 407, 408, 429)
"""With these and 5xx, the provider did not judge the request itself."""


def open_draft(session: UpdateSession) -> Cassette:
    return open_cassette(str(session.drafts.run), replace(session.access, trust=()))


def refusals(session: UpdateSession) -> list[str]:
    found = list(session.refusals)
    for divergence in session.recording.matcher.report.divergences:
        if divergence.reason is Reason.BLOCKED:
            advice = f"If it is HTTP, name its port: {session.policy.flag_prefix}allow 'METHOD host:port/path'"
            found.append(f"a connection to {divergence.operation} was blocked. {advice}")
        else:
            advice = "A conversation cannot go live halfway. Record the run again."
            found.append(f"{describe(divergence, len(session.parent.entries))}\n{advice}")
    return list(dict.fromkeys(found))


def conclude(session: UpdateSession, failure: str | None) -> UpdateReport:
    """For a session that has finished. `failure` is the front end's reason not to keep the run."""
    options, recording, story = session.options, session.recording, read_story(open_draft(session))
    live = Story(story.cassette, [step for step in story.steps if step.entry.source is Source.LIVE])
    refused = refusals(session)
    problems = refused or [*_model_failures(live)][:1] or [*filter(None, [failure])]
    if not problems and not session.calls and recording.matcher.steps:
        problems = ["the run made no calls that Retape saw."]
    stale = any(entry.kind is Kind.MODEL and session.is_stale(entry) for entry in session.parent.entries)
    changed = recording.departed or stale or bool(recording.unasked)
    changed |= any(recording.plan.inputs.differences(recording.plan.redactor))
    location = options.out or session.parent.name
    status = "refused" if refused else "failed" if problems else "updated" if changed or options.out else "unchanged"
    if status == "updated":
        install(session.drafts.run, location, force=options.force or options.out is None)
    paid = session.sent["model"] + session.sent["tool"]
    if not problems or not paid:
        session.drafts.remove(earlier=not problems)
    diff, settings = None, session.spec.settings
    if not problems:
        old = read_story(session.parent)
        diff = diff_stories(
            old, story, settings.ignore, optional=settings.optional, match_headers=settings.match_headers
        )
    return {
        "cassette": location,
        "status": status,
        "problems": problems,
        "reused": recording.matcher.report.matched,
        "keptFromEarlierTry": sum(each.matcher.report.matched for each in session.earlier_tries),
        "liveCalls": session.sent.total(),
        "liveModelCalls": session.sent["model"],
        "liveToolCalls": session.sent["tool"],
        "tokenExchanges": session.sent["token"],
        "inputTokens": live.usage.input if live.usage else 0,
        "outputTokens": live.usage.output if live.usage else 0,
        "cost": None if live.unpriced else live.cost,
        "sameDecisions": diff and diff.same_decisions,
        "sameActions": diff and diff.same_actions,
        "decisions": diff_text.verdict(diff) if diff else None,
        "differences": [diff_text.headline(pair) for pair in diff.differences] if diff else [],
        "steps": [
            {"seq": each.seq, "kind": each.kind, "operation": each.operation, "source": each.source}
            for each in story.cassette.entries
        ],
        "acceptedSteps": [each.seq for each in story.cassette.entries if each.accepted],
        "warnings": session.report.warnings,
    }


def _model_failures(live: Story) -> Iterator[str]:
    """An agent may swallow a failure of the live model, and a cassette must not keep that as the run."""
    steps = [step for step in live.steps if step.entry.kind is Kind.MODEL]
    latest = {step.entry.keys.shape: step for step in steps}  # so a retry stands for the attempts before it
    for step in latest.values():
        status, entry = step.status or 0, step.entry
        broke = entry.ending not in (Ending.COMPLETE, Ending.ABANDONED) or not status
        if broke or status in _TRANSIENT or status >= 500 or (status >= 400 and step is steps[-1]):
            said = next((f": {turn.reply.error[:200]}" for turn in step.turns if turn.reply.error), "")
            advice = "Set its real key." if status in (401, 403) else "Correct that and update again."
            how = entry.ending if broke else status
            yield f"a live call of {entry.origin.authority} failed ({how}{said}). {advice}"
