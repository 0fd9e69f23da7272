"""Keeping a cassette's model answers for today's prompts. Nothing here can dial."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from retape.home import home
from retape.regression.cases.rewording import BehaviourSession
from retape.regression.updates.replacing import check_replaceable, install
from retape.store.access import access_for_copy
from retape.store.events import Event, Source
from retape.store.marks import add_mark
from retape.store.metadata import CUSTODY_MARKS, RESULT, Header, Seal
from retape.store.writer import write_cassette


def accept(session: BehaviourSession) -> list[int]:
    """Rewrite the cassette of a replay that has matched, and return the steps whose prompts changed.

    It stays the same run, with its time, its format and its redaction policy.
    """
    cassette, plan, steps = session.cassette, session.plan, session.reworded
    if not steps:
        return []
    access = access_for_copy(cassette, plan.settings.access)
    check_replaceable(cassette, access)
    header = replace(
        cassette.header, run_id=Header().run_id, normalisation=plan.keyer.name, rules=plan.settings.rule_tables
    )

    def events() -> Iterator[Event]:
        for event in cassette.events():
            if event.seq in steps:
                request = session.prompt_of(event.seq)
                changed_by_fork = event.source is Source.FIXTURE and not event.accepted
                model = plan.keyer.identify(request).model
                event = replace(
                    event, request=request, model=model, source=Source.FIXTURE, accepted=not changed_by_fork
                )
            yield replace(event, keys=plan.keyer.keys(event.request))

    draft = home() / "drafts" / f"{os.urandom(8).hex()}.tape"
    try:
        write_cassette(str(draft), header, events(), cassette.seal or Seal(), access)
        for mark in cassette.marks:
            if mark.name not in (*CUSTODY_MARKS, RESULT):
                add_mark(str(draft), mark.name, mark.reason, mark.data, access, by=mark.who)
        install(draft, cassette.name, force=True)
    finally:
        draft.unlink(missing_ok=True)
    return steps
