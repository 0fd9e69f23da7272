"""In the worker: the runs that may go live, under `--retape record`, `missing` and `update`."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

from retape.errors import CassetteError
from retape.home import home
from retape.proxy.connection import Connection
from retape.proxy.dialling import Failure
from retape.proxy.route import Address
from retape.pytest_plugin.network_loan import NetworkLoan
from retape.pytest_plugin.worker_runs import TEARDOWN, Answer, ReplayedRun, WorkerRun, known_from, spec_of
from retape.regression.updates.allowing import read_rules
from retape.regression.updates.live_model import Budget, LivePolicy
from retape.regression.updates.outcome import conclude, refusals
from retape.regression.updates.running import live_list
from retape.regression.updates.session import UpdateOptions, UpdateSession
from retape.session.record import RecordSession
from retape.session.spec import Outcome
from retape.store.access import Access
from retape.store.marks import add_mark
from retape.store.reader import open_for_replay


class LiveRuns:
    """Opens the runs of one worker, which share a budget."""

    def __init__(self, mode: str, loan: NetworkLoan | None = None) -> None:
        self._mode, self._loan = mode, loan
        self._budget: Budget | None = None

    def open(self, order: dict[str, Any]) -> WorkerRun:
        mode, exists = self._mode, os.path.lexists(order["cassette"])
        if mode == "record" or (mode == "missing" and order.get("records", not exists)):
            if self._loan is not None:
                self._loan.use()
            return RecordedRun(order)
        if mode == "missing" or not exists:
            return ReplayedRun(order)
        self._budget = self._budget or Budget(order["flags"]["max_live_calls"])
        return UpdatedRun(order, self._budget)


class RecordedRun(WorkerRun):
    session: RecordSession

    def __init__(self, order: dict[str, Any]) -> None:
        self._location: str = order["cassette"]
        self._is_fixture: bool = order["fixture"]
        self._events_of_test: int | None = None
        # Most fixtures call nothing, and under xdist several workers may record the same one at once.
        draft = str(home() / "drafts" / f"{os.urandom(8).hex()}.tape")
        self.session = RecordSession(spec_of(order), draft if self._is_fixture else self._location, force=True)

    def opening(self) -> Answer:
        return {"placeholders": {}}

    async def dial(self, address: Address) -> Connection | None:
        try:
            return await self.session.dialler.open_raw(address)
        except Failure:
            return None

    def note_unrecorded(self, addresses: set[str]) -> None:
        self.session.unrecorded |= addresses

    async def check(self, blocked: list[Any], *, passed: bool) -> Answer:
        await self.session.catch_up()
        self._events_of_test = self.session.recorder.count
        return {}

    async def finish(self, blocked: list[Any], refused: list[int], *, passed: bool) -> Answer:
        report = await self.session.finish(Outcome(replaces=passed, refused=refused))
        location = self.session.location
        if self._is_fixture:
            wanted = bool(report.events or refused or self.session.unrecorded)
            if passed:
                self._replace_with(Path(location) if wanted else None)
            os.unlink(location)
            location = self._location if passed and wanted else ""
        else:
            _mark_teardown(location, self._events_of_test, report.events, self.session.spec.settings.access)
        return {"location": location, "events": report.events, "warnings": report.warnings}

    def _replace_with(self, draft: Path | None) -> None:
        target = Path(self._location)
        try:
            if draft is None:
                target.unlink(missing_ok=True)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                os.replace(shutil.copy(draft, target.with_suffix(f".{draft.stem}")), target)
        except OSError as error:
            raise CassetteError(f"cannot write {target}: {error.strerror}. Correct that and record again.") from None


class UpdatedRun(WorkerRun):
    session: UpdateSession

    def __init__(self, order: dict[str, Any], budget: Budget) -> None:
        flags, spec = order["flags"], spec_of(order)
        policy = LivePolicy(budget, flags["allow_remote_tools"], flag_prefix="--retape-")
        cassette = open_for_replay(order["cassette"], spec.settings.access)
        self.session = UpdateSession(spec, cassette, UpdateOptions(policy, read_rules(flags["calls"])))
        self._events_of_test: int | None = None

    def opening(self) -> Answer:
        session = self.session
        known = known_from(session.recording.plan) | {"addresses": list(session.addresses)}
        return known | {"placeholders": session.placeholders, "live": live_list(session)}

    def note_unrecorded(self, addresses: set[str]) -> None:
        self.session.unrecorded |= addresses

    async def check(self, blocked: list[Any], *, passed: bool) -> Answer:
        await self.session.catch_up()
        self._note(blocked)
        self._events_of_test = self.session.recorder.count
        return {"problems": refusals(self.session)}

    async def finish(self, blocked: list[Any], refused: list[int], *, passed: bool) -> Answer:
        session = self.session
        self._note(blocked)
        report = await session.finish(Outcome(refused=refused))
        _mark_teardown(session.location, self._events_of_test, report.events, session.access)
        update = conclude(session, None if passed else "its test did not pass.")
        # A test that failed has said why, unless the cause lies with Retape or the model.
        told = update["problems"] == ["its test did not pass."]
        return {"update": update, "problems": [] if told else update["problems"], "warnings": report.warnings}

    def _note(self, blocked: list[Any]) -> None:
        for protocol, host, port in blocked:
            self.session.passthrough.allows(protocol, host, port)


def _mark_teardown(location: str, events_of_test: int | None, events: int, access: Access) -> None:
    if events_of_test is not None and events_of_test != events:
        reason = f"the events from step {events_of_test + 1} on are the teardown's"
        add_mark(location, TEARDOWN, reason, {"from": events_of_test + 1}, access, by="pytest")
