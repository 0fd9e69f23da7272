"""How a service begins a run. It has one of these for life, and loads only that one's modules."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus
from typing import Protocol

from retape.service.cassette_directory import CassetteDirectory
from retape.service.network_broker import NetworkBroker
from retape.service.refusal import Refusal
from retape.session.replay import ReplaySession
from retape.session.replay_plan import ReplayPlan
from retape.session.session import Session
from retape.session.spec import SessionSpec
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
    places: dict[str, str] = field(default_factory=dict)


class Mode(Protocol):
    name: str
    settings: Settings

    async def begin(self, request: RunRequest, spec: SessionSpec) -> Session: ...

    def release(self, request: RunRequest) -> None:
        """The run that `request` began has ended."""


class ReplayMode:
    name = "replay"

    def __init__(self, directory: CassetteDirectory, settings: Settings, broker: NetworkBroker | None) -> None:
        self._directory, self.settings, self._broker = directory, settings, broker

    async def begin(self, request: RunRequest, spec: SessionSpec) -> Session:
        if request.force or request.labels:
            raise Refusal(
                HTTPStatus.BAD_REQUEST, "wrong_mode", "force and labels are for recording, and this service replays."
            )
        cassette = await asyncio.to_thread(self._open, request.cassette)
        session = ReplaySession(ReplayPlan(cassette, spec))
        # The service's own secret variables are none of its clients' business, not even by name.
        agents = {*cassette.header.secret_variables, *request.variables}
        session.placeholders = {name: value for name, value in session.placeholders.items() if name in agents}
        return session

    def release(self, request: RunRequest) -> None:
        pass

    def _open(self, name: str) -> Cassette:
        location, access = self._directory.locate(name), self.settings.access
        if self._directory.remote and self._broker is not None:
            with self._broker.fetch(name) as file:
                return check_replayable(read_cassette(file, location, access))
        if not self._directory.remote and not os.path.isfile(location):
            raise Refusal(
                HTTPStatus.NOT_FOUND,
                "no_cassette",
                f"there is no cassette {location}. Record it first, with `retape serve --mode record`.",
            )
        return open_for_replay(location, access)


class RecordMode:
    name = "record"

    def __init__(self, directory: CassetteDirectory, settings: Settings, own_ports: Collection[int]) -> None:
        # A replay service must not load the code that dials.
        from retape.proxy.dialling import Dialler
        from retape.session.record import RecordSession

        self._directory, self.settings = directory, settings
        # The proxies and CAs are the service's own, whatever variables a client gives.
        self._open = partial(
            RecordSession, dialler=Dialler(settings.upstream_ca, os.environ, own_ports, settings.client_certs)
        )
        self._busy: dict[str, RunRequest] = {}

    async def begin(self, request: RunRequest, spec: SessionSpec) -> Session:
        location = self._directory.locate(request.cassette)
        if location in self._busy:
            raise _in_the_way(f"another run is recording {location}. Finish that one, or choose another name.")
        if not request.force and os.path.lexists(location):
            raise _in_the_way(f"{location} already exists. Choose another name, or replace it with force.")
        spec = replace(spec, settings=replace(self.settings, labels=self.settings.labels | request.labels))
        self._busy[location] = request
        try:
            return await asyncio.to_thread(self._open, spec, location, force=request.force)
        except BaseException:
            self.release(request)
            raise

    def release(self, request: RunRequest) -> None:
        self._busy = {location: each for location, each in self._busy.items() if each is not request}


def _in_the_way(message: str) -> Refusal:
    return Refusal(HTTPStatus.CONFLICT, "cassette_exists", message)
