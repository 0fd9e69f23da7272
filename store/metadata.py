"""What a cassette holds besides its events: the cover, header and seal, and the marks appended later."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from retape.store.framing import NEW_FORMAT
from retape.terminal import one_line
from retape.version import VERSION

HOLD, RELEASE, INVALIDATE = "hold", "release", "invalidate"
CUSTODY_MARKS = (HOLD, RELEASE, INVALIDATE)
"""These apply even if their signer is not trusted, and can be read without a key."""
RESULT = "result"
"""What was observed when a fork was run."""


@dataclass(frozen=True, slots=True)
class Cover:
    """What stays in the clear in an encrypted cassette, so that it can be listed and pruned with no key."""

    run_id: str
    time: float
    expires: float | None = None
    parent: str | None = None
    """The parent's run id."""
    recipients: list[str] = field(default_factory=list)
    key: bytes | None = None
    """The stream's key, as an age file."""
    salt: bytes = b""


@dataclass(frozen=True, slots=True)
class Parent:
    run_id: str
    digest: str
    reason: str


@dataclass(frozen=True, slots=True)
class Header:
    """Facts known when a run begins. A field with a default, added here or to `Seal`, is stored with no other code."""

    run_id: str = field(default_factory=lambda: os.urandom(16).hex())
    time: float = field(default_factory=time.time)
    """When the run began, in seconds since the epoch. A fork keeps its parent's, as it keeps the events."""
    utc_offset: int = field(default_factory=lambda: time.localtime().tm_gmtoff)
    retape: str = VERSION
    normalisation: str = ""
    """Names the version and rules under which the events' keys were derived."""
    rules: dict[str, Any] = field(default_factory=dict)
    """The recording's `ignore` and `redact` tables, as in retape.toml."""
    commit: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    secret_variables: dict[str, str] = field(default_factory=dict)
    """The placeholder that a replayed command gets for each secret variable that was set."""
    parent: Parent | None = None
    expires: float | None = None
    imported_from: str | None = None
    """The format that the run was imported from."""
    zone: str | None = None
    """The name of the time zone, such as Europe/Paris."""
    hash_seed: int | None = None
    """The PYTHONHASHSEED that the command had."""
    output_variables: dict[str, str | None] = field(default_factory=dict)
    """The variables that change what tools print, such as CI. None for one that was unset."""
    places: dict[str, str] = field(default_factory=dict)
    """The run's folders, user and machine, which a replay elsewhere binds to its own."""
    format: int = NEW_FORMAT
    """The cassette's format number. The file keeps it in the preamble, not in the header record."""


@dataclass(frozen=True, slots=True)
class CredentialFile:
    """What a replay needs to stand in for a file of credentials. It holds no secret."""

    kind: str
    """`dotenv`, `aws` or `google`."""
    name: str
    """The path as users write it."""
    sections: dict[str, dict[str, str]] = field(default_factory=dict)
    used: bool = False
    """Whether a request showed that the agent had read it."""


@dataclass(frozen=True, slots=True)
class Seal:
    command: list[str] = field(default_factory=list)
    """For people to read. Retape never runs it."""
    exit_code: int | None = None
    duration: float = 0.0
    unrecorded: list[str] = field(default_factory=list)
    """Connections that were passed through because they were not HTTP, as `tcp://host:port`."""
    refused: list[int] = field(default_factory=list)
    """Ports on localhost that the command found closed."""
    files: bytes = b""
    """The files that the command changed. `store.snapshot` reads them, when they are needed."""
    snapshot: bool = False
    """Whether `files` has contents, and not only paths."""
    credentials: list[CredentialFile] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Mark:
    name: str
    who: str
    when: float
    reason: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    signer: str | None = None
    """The fingerprint of the key that signed this mark. The cassette's own signature does not cover it."""

    def __str__(self) -> str:
        by = f"by {one_line(self.who)} at {timestamp(self.when)}"
        return f"{by}: {one_line(self.reason)}" if self.reason else by


def standing_hold(marks: Sequence[Mark]) -> Mark | None:
    last = next((mark for mark in reversed(marks) if mark.name in (HOLD, RELEASE)), None)
    return last if last is not None and last.name == HOLD else None


def invalidation(marks: Sequence[Mark]) -> Mark | None:
    return next((mark for mark in reversed(marks) if mark.name == INVALIDATE), None)


def timestamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
