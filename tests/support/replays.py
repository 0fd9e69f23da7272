"""A cassette and its matcher in memory, for tests of what counts as the same request."""

import json
import time
from types import SimpleNamespace

from retape.matching.clock import Now
from retape.matching.keys import Keyer
from retape.matching.matcher import Matcher
from retape.matching.misses import Misses
from retape.matching.rules import IgnoreRule, OptionalRule
from retape.store.cassette import Cassette
from retape.store.events import Request, Response, Role, Source
from retape.store.metadata import Header


def post(body, url="https://api.test/v1/run", headers=()):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Request.at("POST", url, [("content-type", "application/json"), *headers], data)


class Replay:
    """`Replay(recorded, ...).ask(request)` gives the number of the event that answers, or None for a miss.

    The events follow each other within the first second, unless they are `at_once`. `places` is old and new.
    """

    def __init__(
        self, *recorded, ignore=(), optional=(), then=None, now=None, utc_offset=0, answer_headers=(), at_once=False,
        places=({}, {}), **options,
    ):  # fmt: skip
        rules = [OptionalRule.read(table, "a test's rule") for table in optional]
        keyer = Keyer([IgnoreRule.read(table, "a test's rule") for table in ignore], optional=rules, **options)
        entries = [
            SimpleNamespace(
                seq=seq, keys=keyer.keys(request), role=Role.STEP, added={}, within=None, source=Source.CASSETTE,
                start=seq / 1000, end=1.0 if at_once else (seq + 0.5) / 1000, origin=request.origin,
                request=lambda request=request: request, response=lambda: Response(200, list(answer_headers)),
                **keyer.identify(request)._asdict(),
            )
            for seq, request in enumerate(recorded, 1)
        ]  # fmt: skip
        header = Header(time=then or time.time(), utc_offset=utc_offset, normalisation=keyer.name, places=places[0])
        clock = now and (lambda: Now(now, now, time.localtime().tm_gmtoff))
        self.matcher = Matcher(Cassette("test", header, entries, None, [], ""), keyer, clock, places[1])
        self.misses = Misses(self.matcher)

    def ask(self, request):
        self.match = self.matcher.find(self.matcher.read(request))
        if self.match is None:
            return None
        self.matcher.take(self.match)
        return self.match.entry.seq

    def miss(self, request):
        assert self.ask(request) is None
        return self.misses.miss(request, self.matcher.read(request))

    @property
    def tolerated(self):
        return [each.to_json() for each in self.matcher.report.tolerated]
