"""What `retape ls` and `retape verify` report about a cassette, as far as it can be read with the given keys."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any

from retape.errors import CassetteError
from retape.store.access import Access
from retape.store.cassette import Cassette
from retape.store.envelope import Envelope, check_trust, read_envelope
from retape.store.files import opened
from retape.store.framing import UnsoundError
from retape.store.inbound import FAILURE, inbound_entry
from retape.store.metadata import Cover, Mark, invalidation, standing_hold, timestamp
from retape.store.reader import LockedError, read_inside
from retape.store.signing import trusted_signers


class ListedOutcome(StrEnum):
    OK = "ok"
    FAILED = "failed"
    UNKNOWN = "unknown"
    """Sealed with no exit code, as a fork, an import or a run of the service is."""
    UNSEALED = "unsealed"
    LOCKED = "locked"
    UNREADABLE = "unreadable"


@dataclass(slots=True)
class Listing:
    location: str
    outcome: ListedOutcome = ListedOutcome.UNREADABLE
    problem: str | None = None
    size: int | None = None
    cover: Cover | None = None
    signer: str | None = None
    marks: list[Mark] = field(default_factory=list)
    events: int | None = None
    exit_code: int | None = None
    models: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    accepted: list[int] = field(default_factory=list)
    """The steps whose prompts the model never saw."""

    @property
    def expires(self) -> float | None:
        return self.cover.expires if self.cover else None

    def to_json(self) -> dict[str, Any]:
        cover, held, invalidated = self.cover, standing_hold(self.marks), invalidation(self.marks)
        return {
            "cassette": self.location,
            "runId": cover and cover.run_id,
            "parent": cover and cover.parent,
            "time": cover and timestamp(cover.time),
            "expires": None if self.expires is None else timestamp(self.expires),
            "outcome": self.outcome,
            "problem": self.problem,
            "exitCode": self.exit_code,
            "events": self.events,
            "bytes": self.size,
            "models": self.models,
            "labels": self.labels,
            "acceptedSteps": self.accepted,
            "signer": self.signer,
            "recipients": cover.recipients if cover else [],
            "held": held and mark_json(held),
            "invalidated": invalidated and mark_json(invalidated),
        }


def mark_json(mark: Mark) -> dict[str, Any]:
    when = timestamp(mark.when)
    return {"name": mark.name, "who": mark.who, "when": when, "reason": mark.reason, "signer": mark.signer}


@dataclass(frozen=True, slots=True)
class Filter:
    """All that is given must hold. Of several models or outcomes, one is enough. Values may be globs."""

    labels: Mapping[str, str]
    models: Sequence[str]
    outcomes: Sequence[str]
    expires_by: float | None
    held: bool
    invalidated: bool

    def admits(self, listing: Listing) -> bool:
        labels, expires = listing.labels, listing.expires
        return (
            all(name in labels and _like(labels[name], value) for name, value in self.labels.items())
            and (not self.models or any(_like(model, wanted) for model in listing.models for wanted in self.models))
            and (not self.outcomes or listing.outcome in self.outcomes)
            and (self.expires_by is None or (expires is not None and expires <= self.expires_by))
            and (not self.held or standing_hold(listing.marks) is not None)
            and (not self.invalidated or invalidation(listing.marks) is not None)
        )


def describe(location: str, access: Access) -> Listing:
    listing = Listing(location)
    try:
        with opened(location) as file:
            envelope = read_envelope(file, location)
            listing.size, listing.cover, listing.signer = envelope.end, envelope.cover, envelope.signer
            listing.marks = envelope.marks
            _from_inside(listing, read_inside(file, location, envelope, access))
    except LockedError:
        listing.outcome = ListedOutcome.LOCKED
    except CassetteError as error:
        listing.problem = str(error)
    return listing


def _from_inside(listing: Listing, cassette: Cassette) -> None:
    listing.events, listing.labels = len(cassette.entries), cassette.header.labels
    listing.models = list(dict.fromkeys(entry.model for entry in cassette.entries if entry.model))
    listing.accepted = [entry.seq for entry in cassette.entries if entry.accepted]
    if cassette.seal is None:
        listing.outcome = ListedOutcome.UNSEALED
    elif "trace" in listing.labels and inbound_entry(cassette):
        listing.outcome = ListedOutcome.FAILED if FAILURE in listing.labels else ListedOutcome.OK
    else:
        listing.exit_code = cassette.seal.exit_code
        listing.outcome = {0: ListedOutcome.OK, None: ListedOutcome.UNKNOWN}.get(
            listing.exit_code, ListedOutcome.FAILED
        )


def _like(value: str, pattern: str) -> bool:
    return value == pattern or fnmatchcase(value, pattern)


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
    """Check a cassette. A failed check is in the result; only a missing file or key raises."""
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
