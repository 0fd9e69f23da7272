"""The replaying addon for a stock mitmdump: mitmdump -s replay.py --set cassette=run.tape"""

import os

from retape.addons.hosted import Hosted
from retape.errors import DIVERGED
from retape.matching.wording import summary
from retape.session.rehearsal import ReplayPlan
from retape.session.replayer import Replayer
from retape.settings.schema import Settings
from retape.store.reader import open_for_replay
from retape.terminal import say


class Replay(Hosted[Replayer]):
    def _open(self, cassette: str, settings: Settings) -> Replayer:
        return Replayer(ReplayPlan(open_for_replay(cassette, settings.access), settings, os.environ))

    def _finish(self, addon: Replayer) -> int:
        report = addon.finish()
        say(summary(report))
        return DIVERGED if report.divergences else 0


addons = [Replay()]
