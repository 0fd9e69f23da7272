"""How a service begins a run. It has one of these for life, and loads only that one's modules."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Protocol

from retape.service.cassette_directory import CassetteDirectory
from retape.service.network_broker import NetworkBroker
from retape.service.refusal import Refusal
from retape.service.served import Served
from retape.settings.schema import Settings
from retape.store.cassette import Cassette
from retape.store.reader import check_replayable, open_for_replay, read_cassette


@dataclass(frozen=True, slots=True)
class RunRequest:
    """What a client asks of a new run."""

    cassette: str
    port: int | None = None
    """A port of the run's own. 0 is any that is free."""
    force: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """The agent's secret variables, which the service cannot see for itself."""


class Mode(Protocol):
    name: str

    async def begin(self, wish: RunRequest) -> Served: ...

    def release(self, run: Served) -> None: ...


class Replay:
    name = "replay"

    def __init__(self, shelf: CassetteDirectory, settings: Settings, porter: NetworkBroker | None) -> None:
        from retape.service.replaying import Replaying

        self._shelf, self._settings, self._porter, self._make = shelf, settings, porter, Replaying

    async def begin(self, wish: RunRequest) -> Served:
        if wish.force or wish.labels:
            raise Refusal(
                HTTPStatus.BAD_REQUEST, "wrong_mode", "force and labels are for recording, and this service replays."
            )
        warnings: list[str] = []
        cassette = await asyncio.to_thread(self._open, wish.cassette, warnings)
        run = self._make(cassette, self._settings, {**os.environ, **wish.variables})
        # The service's own secret variables are none of its clients' business, not even by name.
        agents = {*cassette.header.secret_variables, *wish.variables}
        run.placeholders = {name: value for name, value in run.placeholders.items() if name in agents}
        run.report.warnings += warnings
        return run

    def release(self, run: Served) -> None:
        pass

    def _open(self, name: str, warnings: list[str]) -> Cassette:
        location, access = self._shelf.locate(name), self._settings.access
        if self._shelf.remote and self._porter is not None:
            with self._porter.fetch(name) as file:
                return check_replayable(read_cassette(file, location, access), warnings.append)
        if not self._shelf.remote and not os.path.isfile(location):
            raise Refusal(
                HTTPStatus.NOT_FOUND,
                "no_cassette",
                f"there is no cassette {location}. Record it first, with `retape serve --mode record`.",
            )
        return open_for_replay(location, access, warnings.append)


class Record:
    name = "record"

    def __init__(self, shelf: CassetteDirectory, settings: Settings, own_ports: Collection[int]) -> None:
        from retape.service.recording import Recording, Studio

        self._shelf, self._settings, self._make = shelf, settings, Recording
        self._studio = Studio(settings, os.environ, own_ports)
        self._busy: set[str] = set()

    async def begin(self, wish: RunRequest) -> Served:
        location = self._shelf.locate(wish.cassette)
        if location in self._busy:
            raise _in_the_way(f"another run is recording {location}. Finish that one, or choose another name.")
        if not wish.force and os.path.lexists(location):
            raise _in_the_way(f"{location} already exists. Choose another name, or replace it with force.")
        settings = replace(self._settings, labels=self._settings.labels | wish.labels)
        environ = {**os.environ, **wish.variables}
        self._busy.add(location)
        try:
            return await asyncio.to_thread(self._make, location, settings, environ, self._studio, force=wish.force)
        except BaseException:
            self._busy.discard(location)
            raise

    def release(self, run: Served) -> None:
        self._busy.discard(run.location)


def _in_the_way(message: str) -> Refusal:
    return Refusal(HTTPStatus.CONFLICT, "cassette_exists", message)
