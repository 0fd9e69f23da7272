"""The replaying addon for a stock mitmdump: mitmdump -s replay.py --set cassette=run.tape"""

from retape.addons.adapter import Addon
from retape.errors import DIVERGED
from retape.matching.wording import summary
from retape.session.replay import ReplaySession
from retape.session.replay_plan import ReplayPlan
from retape.session.spec import SessionSpec
from retape.store.reader import open_for_replay
from retape.terminal import say


def _open(spec: SessionSpec, cassette: str) -> ReplaySession:
    return ReplaySession(ReplayPlan(open_for_replay(cassette, spec.settings.access), spec))


def _finish(session: ReplaySession) -> int:
    say(summary(session.report))
    return DIVERGED if session.report.divergences else 0


addons = [Addon("replay", _open, _finish)]
