"""The recording addon for a stock mitmdump: mitmdump -s record.py --set cassette=run.tape"""

from retape.addons.adapter import Addon
from retape.session.record import RecordSession
from retape.terminal import plural, say


def _finish(session: RecordSession) -> int:
    say(f"recorded {plural(session.report.events, 'event')} to {session.location}")
    return 0


addons = [Addon("record", RecordSession, _finish)]
