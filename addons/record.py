"""The recording addon for a stock mitmdump: mitmdump -s record.py --set cassette=run.tape"""

import os

from retape.addons.hosted import Hosted
from retape.session.recorder import Recorder
from retape.settings.schema import Settings
from retape.terminal import plural, say


class Record(Hosted[Recorder]):
    def _open(self, cassette: str, settings: Settings) -> Recorder:
        return Recorder(cassette, settings, os.environ)

    def _finish(self, addon: Recorder) -> int:
        say(f"recorded {plural(addon.journal.count, 'event')} to {addon.finish()}")
        return 0


addons = [Record()]
