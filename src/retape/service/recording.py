"""A served run that records. A replay service never imports this module."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping

from retape.matching.report import Report
from retape.proxy.connection import Connection
from retape.proxy.dialling import Dialler, Failure
from retape.proxy.route import Address
from retape.runner.record import git_commit
from retape.service.ports import is_loopback
from retape.service.served import Ended, Ending, Served
from retape.session.recorder import Recorder
from retape.settings.schema import Settings
from retape.store import events


class Studio(Dialler):
    """What the recordings of one service share. It never connects to the service itself, under any name."""

    def __init__(self, settings: Settings, environ: Mapping[str, str], own_ports: Collection[int]) -> None:
        import retape.session.tee  # noqa: F401 (or the first request would wait for it)

        super().__init__(settings.upstream_ca, environ)
        self.commit = git_commit()
        self._own_ports = own_ports

    async def open_raw(self, address: Address) -> Connection:
        link = await super().open_raw(address)
        if address[1] in self._own_ports:
            here, there = (link.transport.get_extra_info(side) for side in ("sockname", "peername"))
            if there is None or there[0] == here[0] or is_loopback(there[0]):
                link.reset()
                raise Failure(events.Ending.REFUSED, "that address is the proxy itself")
        return link


class Recording(Served):
    def __init__(
        self, location: str, settings: Settings, environ: Mapping[str, str], studio: Studio, *, force: bool
    ) -> None:
        self._recorder = Recorder(location, settings, environ, force=force, commit=studio.commit, dialler=studio)
        super().__init__(self._recorder, self._recorder.journal.writer.header.run_id, location, {})

    @property
    def report(self) -> Report:
        recorder = self._recorder
        return Report(
            self.id,
            events=recorder.journal.count,
            live_calls=recorder.live_calls,
            background=recorder.background,
            warnings=recorder.warnings,
        )

    def tell(self, listener: Callable[[str], None]) -> None:
        self._recorder.tell = listener

    async def _conclude(self, ending: Ending) -> Ended:
        recorder = self._recorder
        recorder.over = True
        if "upstream" in vars(recorder):
            recorder.upstream.close()
            del recorder.upstream
        # With its connections closed it has no more need of the loop, which must not wait for a disk or a bucket.
        location = await asyncio.to_thread(
            recorder.finish, exit_code=ending.exit_code, refused=ending.refused, replace=ending.keep
        )
        return Ended(self.report, location)
