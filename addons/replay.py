"""The replaying addon for a stock mitmdump: mitmdump -s replay.py --set cassette=run.tape"""

from retape.addons.hosted import Hosted
from retape.errors import DIVERGED
from retape.matching.wording import summary
from retape.session.replay import ReplaySession
from retape.session.replay_plan import ReplayPlan
from retape.session.spec import SessionSpec
from retape.store.reader import open_for_replay
from retape.terminal import say


class Replay(Hosted[ReplaySession]):
    def _open(self, cassette: str, spec: SessionSpec) -> ReplaySession:
        return ReplaySession(ReplayPlan(open_for_replay(cassette, spec.settings.access), spec))

    def _finish(self, session: ReplaySession) -> int:
        say(summary(session.report))
        return DIVERGED if session.report.divergences else 0


addons = [Replay()]
