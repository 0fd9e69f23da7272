"""What makes a cassette a fork: its own run id, and its parent's id and digest."""

from __future__ import annotations

from dataclasses import replace

from retape.errors import InputError
from retape.store.cassette import Cassette, Header, Parent


def fork_header(parent: Cassette, reason: str) -> Header:
    """`reason` must have been redacted."""
    if not reason.strip():
        raise InputError("a fork needs a reason. Say with --reason what it is for.")
    lineage = Parent(parent.header.run_id, parent.digest, reason.strip())
    return replace(parent.header, run_id=Header().run_id, parent=lineage)
