"""What a cassette holds: a header, events, a seal, and marks appended later."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from retape.store.events import Event
from retape.version import VERSION

if TYPE_CHECKING:
    from retape.store.entry import Entry


@dataclass(frozen=True, slots=True)
class Parent:
    run_id: str
    digest: str
    reason: str


@dataclass(frozen=True, slots=True)
class Header:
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


@dataclass(frozen=True, slots=True)
class Mark:
    name: str
    who: str
    when: float
    reason: str = ""
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Cassette:
    name: str
    """The path or URL, as the user gave it."""
    header: Header
    entries: list[Entry]
    """In order of `seq`."""
    seal: Seal | None
    marks: list[Mark]
    digest: str
    """The hash chain's value at the seal, or at the last whole record if there is none."""

    def events(self) -> Iterator[Event]:
        return (entry.event() for entry in self.entries)
