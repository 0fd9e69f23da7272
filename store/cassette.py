"""A cassette that has been opened."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from retape.errors import CassetteError
from retape.store.entry import Entry
from retape.store.events import Event
from retape.store.metadata import Header, Mark, Seal, invalidation, standing_hold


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
    signer: str | None = None
    """The fingerprint of the key whose signature was verified, as `ssh-keygen -l` prints it."""
    recipients: tuple[str, ...] = ()
    """The public keys that the file is encrypted to."""
    torn_mark: bool = False
    """The file ends in the middle of a mark."""

    @property
    def format(self) -> int:
        return self.header.format

    @property
    def encrypted(self) -> bool:
        return bool(self.recipients)

    @property
    def held(self) -> Mark | None:
        return standing_hold(self.marks)

    @property
    def invalidated(self) -> Mark | None:
        return invalidation(self.marks)

    def events(self) -> Iterator[Event]:
        return (entry.event() for entry in self.entries)


def missing(location: str) -> CassetteError:
    return CassetteError(f"{location} does not exist. Record it first: retape record {location} -- COMMAND")
