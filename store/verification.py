"""Checking a cassette as far as the keys at hand allow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from retape.store.access import Access
from retape.store.cassette import Cassette
from retape.store.catalogue import mark_json
from retape.store.envelope import Envelope, check_trust, read_envelope
from retape.store.files import opened
from retape.store.framing import UnsoundError
from retape.store.reader import read_inside
from retape.store.signing import trusted_signers


@dataclass(slots=True)
class Verification:
    location: str
    problem: str | None = None
    envelope: Envelope | None = None
    cassette: Cassette | None = None
    """None if it could not be opened, or is encrypted and no identity was given."""
    trusted: bool | None = None
    """None if no key to trust was given."""

    def to_json(self) -> dict[str, Any]:
        envelope, cassette = self.envelope, self.cassette
        return {
            "cassette": self.location,
            "ok": self.problem is None,
            "problem": self.problem,
            "runId": envelope and envelope.cover.run_id,
            "sealed": envelope and envelope.checksum is not None,
            "events": cassette and len(cassette.entries),
            "digest": cassette and cassette.digest,
            "signer": envelope and envelope.signer,
            "trusted": self.trusted,
            "recipients": envelope.cover.recipients if envelope else [],
            "marks": [mark_json(mark) for mark in envelope.marks] if envelope else [],
        }


def verify(location: str, access: Access) -> Verification:
    """Raises only if there is no file or key to check with. A check that does not hold is in the result."""
    trusted = trusted_signers(access.trust)
    result = Verification(location, trusted=False if trusted else None)
    try:
        with opened(location) as file:
            result.envelope = envelope = read_envelope(file, location)
            check_trust(envelope, location, trusted)
            result.trusted = True if trusted else None
            if access.identity or not envelope.cover.recipients:
                result.cassette = read_inside(file, location, envelope, access)
        for _ in result.cassette.events() if result.cassette else ():
            pass
    except UnsoundError as error:
        result.problem = str(error)
        return result
    if envelope.checksum is None:
        result.problem = f"{location} has no seal: its recorder was killed or still runs, or the file was cut short."
    elif envelope.torn_mark:
        result.problem = f"{location} is cut short within a mark. Restore it, or make that mark again."
    return result
