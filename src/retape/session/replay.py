"""A run that is answered from its cassette alone."""

from __future__ import annotations

from retape.session.from_cassette import BlockedPassthrough, FromCassette, Substitute
from retape.session.handlers import SkipBackground
from retape.session.inbound import Visit
from retape.session.replay_plan import ReplayPlan
from retape.session.session import Session
from retape.session.spec import Outcome
from retape.store.reader import warn_if_unsealed


class ReplaySession(Session):
    def __init__(
        self, plan: ReplayPlan, *, substitute: Substitute | None = None, free_after_fixture: bool = False
    ) -> None:
        """The options are those of `FromCassette`."""
        self._from_cassette = from_cassette = FromCassette(
            plan, self.agent_is_idle, substitute=substitute, free_after_fixture=free_after_fixture
        )
        self.matcher, self.misses = from_cassette.matcher, from_cassette.misses
        super().__init__(plan.spec, plan.redactor, self.matcher.report)
        self.plan, self.cassette, self.location = plan, plan.cassette, plan.cassette.name
        self.placeholders = plan.placeholders
        self.visit = Visit.read(plan.cassette)
        self.report.run_id = plan.spec.run_id or self.report.run_id
        self.handler = SkipBackground(plan.keyer, self.report, from_cassette)
        self.passthrough = BlockedPassthrough(plan, from_cassette)
        warn_if_unsealed(plan.cassette, self.warn)
        for difference in plan.inputs.differences(plan.redactor):
            self.warn(difference)

    async def _conclude(self, outcome: Outcome) -> None:
        self.misses.add_unconsumed()
        self._from_cassette.forget_chats()
        self.check()
