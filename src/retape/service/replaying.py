"""A served run that replays. Like the replayer, it imports nothing that can dial."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from retape.matching.report import Report
from retape.service.served import Ended, Ending, Served
from retape.session.rehearsal import ReplayPlan
from retape.session.replayer import Replayer
from retape.settings.schema import Settings
from retape.store.cassette import Cassette


class Replaying(Served):
    def __init__(self, cassette: Cassette, settings: Settings, environ: Mapping[str, str]) -> None:
        self.rehearsal = ReplayPlan(cassette, settings, environ)
        self.replayer = Replayer(self.rehearsal)
        # Many runs may replay one cassette, so its own id will not do.
        self.replayer.report.run_id = os.urandom(16).hex()
        super().__init__(self.replayer, self.replayer.report.run_id, cassette.name, self.rehearsal.placeholders)

    @property
    def report(self) -> Report:
        return self.replayer.report

    def tell(self, listener: Callable[[str], None]) -> None:
        self.replayer.tell = listener

    async def _conclude(self, ending: Ending) -> Ended:
        return Ended(self.replayer.finish(), self.location)
