"""A trial's run: the listed models are live, and any other call is answered from the cassette or misses."""

from __future__ import annotations

from dataclasses import replace

from retape.proxy.exchange import Exchange
from retape.regression.lineage import fork_header, inherited_settings
from retape.regression.trials.plan import Subject, TrialPlan
from retape.regression.updates.likeness import Likeness
from retape.regression.updates.live_model import (
    Budget,
    LiveModelSession,
    LivePolicy,
    feeds_retrieval,
    new_run_header,
    read,
)
from retape.session.handlers import Unanswered
from retape.session.spec import SessionSpec
from retape.settings.schema import Order
from retape.store.entry import Entry


class TrialSession(LiveModelSession):
    def __init__(self, spec: SessionSpec, plan: TrialPlan, subject: Subject, location: str, budget: Budget) -> None:
        parent, settings = subject.cassette, spec.settings
        reason = inherited_settings(parent, settings).redactor(spec.environ).text(plan.reason)
        fork = fork_header(parent, reason, settings.keep)
        header = replace(new_run_header(parent, spec), parent=fork.parent, expires=fork.expires)
        if plan.branch is None:
            spec = replace(spec, settings=replace(settings, order=Order.ANY))
        policy = LivePolicy(budget, plan.allow_remote_tools, plan.branch)
        super().__init__(spec, parent, policy, subject.live, location, header, subject.access, force=plan.force)
        self.compose([self.recording], _RecordedOrMiss(self))

    def is_stale(self, entry: Entry) -> bool:
        if entry.origin.scheme == "retape":
            return False  # a function is never run
        return not feeds_retrieval(entry) if self.policy.branch is None else super().is_stale(entry)


class _RecordedOrMiss:
    """Serves a recorded call that has only a new call id, idempotency key or time."""

    def __init__(self, session: TrialSession) -> None:
        self._session = session

    async def handle(self, exchange: Exchange) -> Unanswered | None:
        recording = self._session.recording
        like = self._session.closest(await read(exchange), [recording])
        if like is None or like.likeness is not Likeness.SAME or like.is_used:
            return await recording.handle(exchange)
        await recording.serve(exchange, like.match)
        return None
