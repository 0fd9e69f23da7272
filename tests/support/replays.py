"""A cassette and its matcher in memory, for tests of what counts as the same request."""

import json
import time
from types import SimpleNamespace

from retape.matching.keys import Keyer
from retape.matching.matcher import Matcher
from retape.matching.rules import IgnoreRule
from retape.store.cassette import Cassette, Header
from retape.store.events import Request, Role


def post(body, url="https://api.test/v1/run", headers=()):
    return Request.at("POST", url, [("content-type", "application/json"), *headers], json.dumps(body).encode())


class Replay:
    """`Replay(recorded, ...).ask(request)` gives the number of the event that answers, or None for a miss."""

    def __init__(self, *recorded, ignore=(), then=None, now=None, utc_offset=0, **options):
        keyer = Keyer([IgnoreRule.read(table, "a test's rule") for table in ignore], **options)
        entries = [
            SimpleNamespace(
                seq=seq, keys=keyer.keys(request), role=Role.STEP, within=None, start=1.0, end=2.0,
                request=lambda request=request: request,
            )
            for seq, request in enumerate(recorded, 1)
        ]  # fmt: skip
        header = Header(time=then or time.time(), utc_offset=utc_offset, normalisation=keyer.name)
        self.matcher = Matcher(Cassette("test", header, entries, None, [], ""), keyer, lambda: now or time.time())

    def ask(self, request):
        self.match = self.matcher.find(self.matcher.read(request))
        if self.match is None:
            return None
        self.matcher.take(self.match)
        return self.match.entry.seq
