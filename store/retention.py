"""Which expired cassettes may go. In any doubt a cassette stays. None of this needs a key."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from retape.errors import CassetteError
from retape.store.cassette import Cover, standing_hold
from retape.store.dependents import Dependents, identity, surroundings
from retape.store.envelope import read_cover, read_envelope
from retape.store.files import is_remote, locked, opened, try_lock
from retape.store.framing import UnsoundError
from retape.store.library import Library, open_library


@dataclass(slots=True)
class Holding:
    """One cassette of the library."""

    name: str
    location: str
    cover: Cover | None = None
    """None if not even that can be read."""
    expired: bool = False
    spared: str | None = None
    """Why it stays even if it has expired."""
    removed: bool = False

    @property
    def due(self) -> bool:
        return self.expired and self.spared is None

    @property
    def parent(self) -> str | None:
        return self.cover.parent if self.cover else None


class Pruning:
    def __init__(self, location: str, cases: Sequence[str], now: float) -> None:
        self._library: Library = open_library(location)
        self.holdings = [self._look_at(name, now) for name in self._library.names()]
        self.searched = surroundings(location)
        for folder in cases:
            open_library(folder).names(".toml")  # A mistyped folder is an error even while nothing is due.
        if any(holding.due for holding in self.holdings):
            self._spare_the_needed(Dependents([location, *cases], self.searched))

    def carry_out(self) -> Iterator[Holding]:
        """Gives each cassette once it is removed. Forks go first, so a failure midway orphans none."""
        waiting = [holding for holding in self.holdings if holding.due]
        while waiting:
            parents = {holding.parent for holding in waiting}
            childless = [holding for holding in waiting if holding.cover and holding.cover.run_id not in parents]
            for holding in childless or waiting:
                self._remove(holding)
                yield holding
            waiting = [holding for holding in waiting if not holding.removed]

    def _look_at(self, name: str, now: float) -> Holding:
        holding = Holding(name, location := self._library.location(name))
        try:
            with opened(location) as file:
                holding.cover = cover = read_cover(file, location)[1]
                holding.expired = cover.expires is not None and cover.expires <= now
                if holding.expired and os.path.islink(location):
                    holding.spared = "it is a link, so the cassette itself is elsewhere"
                elif holding.expired:
                    holding.spared = _objection(file, holding) if try_lock(file) else "it is still being written"
        except CassetteError as error:
            # One that could not be fetched may be a fork, and then nothing can be known to be free.
            if is_remote(location) and not isinstance(error, UnsoundError):
                raise
            holding.spared = str(error)
        return holding

    def _spare_the_needed(self, dependents: Dependents) -> None:
        by_run: dict[str, list[Holding]] = {}
        for holding in self.holdings:
            if holding.due and holding.cover:
                holding.spared = dependents.user_of(holding.location)
                by_run.setdefault(holding.cover.run_id, []).append(holding)
        own = {identity(holding.location) for holding in self.holdings}
        kept_forks = [fork for key, fork in dependents.forks.items() if key not in own]
        kept_forks += [(each.location, each.parent) for each in self.holdings if each.parent and not each.due]
        while kept_forks:
            fork, run_id = kept_forks.pop()
            for parent in by_run.pop(run_id, ()):
                parent.spared = parent.spared or f"it is the parent of {fork}"
                if parent.parent:
                    kept_forks.append((parent.location, parent.parent))

    def _remove(self, holding: Holding) -> None:
        location = holding.location
        with opened(location) if is_remote(location) else locked(location, "rb") as file:
            if objection := _objection(file, holding):
                raise CassetteError(f"{location} changed while pruning: {objection}. Run prune again.")
            if os.name == "nt":
                file.close()  # Windows removes no open file. Elsewhere the lock keeps a hold from coming between.
            self._library.remove(holding.name)
        holding.removed = True


def _objection(file: IO[bytes], holding: Holding) -> str | None:
    """What the file itself says against its removal."""
    envelope = read_envelope(file, holding.location)
    if hold := standing_hold(envelope.marks):
        return f"it is held {hold}"
    if envelope.torn_mark:
        return "it is cut short within a mark, which may be a hold"
    return None if envelope.cover == holding.cover else "it was recorded again"
