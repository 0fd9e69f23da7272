"""What makes a cassette a fork: its own run id, and its parent's id and digest."""

from __future__ import annotations

import time
from dataclasses import replace

from retape.errors import InputError
from retape.proxy.exchange import REFUSED
from retape.session.replay_plan import as_recorded
from retape.settings.schema import Settings
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Source
from retape.store.metadata import Header, Parent


def fork_header(parent: Cassette, reason: str, keep: float | None = None) -> Header:
    """`reason` must have been redacted. Without `keep`, in seconds, the fork expires with its parent."""
    if not reason.strip():
        raise InputError("a fork needs a reason. Say with --reason what it is for.")
    return replace(
        parent.header,
        run_id=Header().run_id,
        parent=Parent(parent.header.run_id, parent.digest, reason.strip()),
        expires=parent.header.expires if keep is None else time.time() + keep,
    )


def inherited_settings(parent: Cassette, settings: Settings) -> Settings:
    """`settings` with the parent's redaction policy as well as today's, for what a fork adds."""
    recorded = as_recorded(parent, settings)
    tables = [rule.table for rule in recorded.redact]
    return replace(recorded, redact=(*recorded.redact, *(rule for rule in settings.redact if rule.table not in tables)))


def is_saved_miss(entry: Entry) -> bool:
    """Whether this is a refusal of Retape's own, which a trial kept as the answer that the agent got."""
    response = entry.response() if entry.source is Source.FIXTURE else None
    return response is not None and response.reason == REFUSED
