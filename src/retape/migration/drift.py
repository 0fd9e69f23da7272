"""How today's requests differ from those in the cassettes: grouping that by field, and accepting it."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from retape.matching.report import ABSENT, Difference
from retape.regression.cases.comparing import Compared
from retape.session.replay_plan import ReplayPlan
from retape.session.spec import SessionSpec
from retape.settings.loading import load_settings
from retape.store.access import access_for_copy
from retape.store.body import Body
from retape.store.cassette import Cassette
from retape.store.events import Event, Request, Source
from retape.store.metadata import Header, Seal
from retape.store.reader import open_for_replay
from retape.store.writer import write_cassette
from retape.terminal import one_line, plural

_WIDTH = 40


def cassette_of(compared: Compared) -> Cassette:
    return open_for_replay(str(compared.tape), load_settings(folder=compared.tape.parent).access)


def by_field(compared: Iterable[Compared]) -> Iterator[str]:
    """Lines such as `max_tokens: 21 tests`, the commonest first, each with an example."""
    tests: dict[str, set[str]] = {}
    examples: dict[str, Difference] = {}
    for each in compared:
        for difference in (found for change in each.changes for found in change.differences):
            field = re.sub(r"\[\d+\]", "[*]", difference.path).removeprefix("body.")
            tests.setdefault(field, set()).add(each.test)
            examples.setdefault(field, difference)
    for field in sorted(tests, key=lambda field: (-len(tests[field]), field)):
        was, now = _brief(examples[field].expected), _brief(examples[field].received)
        yield one_line(f"{field}: {plural(len(tests[field]), 'test')} (recorded {was}, now {now})")


def accept(compared: Sequence[Compared]) -> int:
    """Keep the old answers for today's requests. Returns how many cassettes were written.

    Of the tests that share a cassette, those that it still fits keep it, or else the largest group that agrees.
    """
    written = 0
    for tape in dict.fromkeys(each.tape for each in compared if each.requests):
        users = [each for each in compared if each.tape == tape]
        cassette, keys = cassette_of(users[0]), [_changes_key(each) for each in users]
        keeper = "[]" if "[]" in keys else Counter(keys).most_common(1)[0][0]
        places = {tape if key == keeper else each.own: each for each, key in zip(users, keys, strict=True)}
        events = list(cassette.events())
        for place, each in places.items():
            if each.requests:
                _write(cassette, events, each, place)
                written += 1
    return written


def _changes_key(compared: Compared) -> str:
    found = [
        (change.seq, each.path, each.whole or each.received)
        for change in compared.changes
        for each in change.differences
    ]
    return repr(found)


def _write(cassette: Cassette, events: list[Event], compared: Compared, place: Path) -> None:
    plan = ReplayPlan(cassette, SessionSpec(load_settings(folder=place.parent)))
    settings, keyer = plan.settings, plan.keyer

    def today(event: Event) -> Event:
        if event.seq in compared.requests:
            *head, body = compared.requests[event.seq]
            request = Request(*head, Body.of(body))  # type: ignore[call-arg,arg-type]
            _, operation, model = keyer.identify(request)
            event = replace(event, request=request, operation=operation, model=model)
            event = replace(event, source=Source.FIXTURE, accepted=True)
        return replace(event, keys=keyer.keys(event.request))

    header = replace(cassette.header, run_id=Header().run_id, normalisation=keyer.name, rules=settings.rule_tables)
    access = access_for_copy(cassette, settings.access)
    write_cassette(str(place), header, map(today, events), cassette.seal or Seal(), access, force=True)


def _brief(value: object) -> str:
    text = "nothing" if value is ABSENT else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}…"
