"""The recording addon for a stock mitmdump: mitmdump -s record.py --set cassette=run.tape"""

from retape.addons.hosted import Hosted
from retape.session.record import RecordSession
from retape.session.spec import SessionSpec
from retape.terminal import plural, say


class Record(Hosted[RecordSession]):
    def _open(self, cassette: str, spec: SessionSpec) -> RecordSession:
        return RecordSession(spec, cassette)

    def _finish(self, session: RecordSession) -> int:
        say(f"recorded {plural(session.report.events, 'event')} to {session.location}")
        return 0


addons = [Record()]
