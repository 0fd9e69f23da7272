"""In the worker: the run of one test, or of one shared fixture."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from retape.errors import CassetteError
from retape.home import home
from retape.matching.report import Reason
from retape.matching.wording import summary
from retape.session.replay import ReplaySession
from retape.session.replay_plan import ReplayPlan
from retape.session.spec import Outcome, SessionSpec, keep_quiet
from retape.settings.loading import load_settings
from retape.store.cassette import Cassette, Header, Seal
from retape.store.marks import add_mark
from retape.store.reader import open_for_replay

type Answer = dict[str, Any]

_TEARDOWN = "teardown"
"""The mark that says from which event on the calls were made by fixtures, after the test itself had ended."""


def _spec(order: dict[str, Any]) -> SessionSpec:
    settings = load_settings(order["flags"], Path(order["cassette"]).parent, order["environ"])
    # A test needs its cassette for as long as the test exists, so it has no expiry.
    settings = replace(settings, keep=None)
    if order["fixture"]:
        settings = replace(settings, input_files=(), input_variables=())
    return SessionSpec(settings, order["environ"], tell=keep_quiet)


class ReplayedRun:
    def __init__(self, order: dict[str, Any]) -> None:
        """Without its cassette a run still takes place, on an empty one, so that nothing gets out."""
        location, spec = order["cassette"], _spec(order)
        cassette = Cassette(location, Header(), [], Seal(), [], "")
        self._missing, self._problem = not os.path.lexists(location), None
        try:
            if not self._missing:
                cassette = open_for_replay(location, spec.settings.access)
        except CassetteError as error:
            self._problem = str(error)
        self.session = ReplaySession(ReplayPlan(cassette, spec))

    def opening(self) -> Answer:
        plan = self.session.plan
        known = {"placeholders": plan.placeholders, "addresses": list(plan.addresses), "refused": plan.refused}
        return known | {"problem": self._problem, "missing": self._missing}

    async def check(self, blocked: list[Any], *, passed: bool) -> Answer:
        """Judge the test's own code, which has ended. Its fixtures have yet to be torn down."""
        session = self.session
        await session.catch_up()
        self._note(blocked)
        session.check()
        later = next((mark.data.get("from") for mark in session.cassette.marks if mark.name == _TEARDOWN), None)
        due = (entry for entry in session.matcher.steps if not isinstance(later, int) or entry.seq < later)
        if passed and any(entry.seq not in session.matcher.asked for entry in due):
            session.misses.add_unconsumed()
        return self._verdict(passed=passed)

    async def finish(self, blocked: list[Any], refused: list[int], *, passed: bool) -> Answer:
        self._note(blocked)
        report = await self.session.finish(Outcome())
        return self._verdict(passed=passed) | {"warnings": report.warnings}

    def _note(self, blocked: list[Any]) -> None:
        for protocol, host, port in blocked:
            self.session.passthrough.allows(protocol, host, port)

    def _verdict(self, *, passed: bool) -> Answer:
        """A test that failed or skipped for reasons of its own leaves events over, which is no news."""
        report = self.session.report
        if not any(passed or each.reason is not Reason.UNCONSUMED for each in report.divergences):
            return {}
        return {"divergence": summary(report), "reason": report.divergences[0].reason}


class RecordedRun:
    def __init__(self, order: dict[str, Any]) -> None:
        from retape.session.record import RecordSession  # A worker that replays must not load the code that dials.

        self._location: str = order["cassette"]
        self._is_fixture: bool = order["fixture"]
        self._events_of_test: int | None = None
        # Most fixtures call nothing, and under xdist several workers may record the same one at once.
        draft = str(home() / "drafts" / f"{os.urandom(8).hex()}.tape")
        self.session = RecordSession(_spec(order), draft if self._is_fixture else self._location, force=True)

    def opening(self) -> Answer:
        return {"placeholders": {}}

    async def check(self, blocked: list[Any], *, passed: bool) -> Answer:
        await self.session.catch_up()
        self._events_of_test = self.session.recorder.count
        return {}

    async def finish(self, blocked: list[Any], refused: list[int], *, passed: bool) -> Answer:
        report = await self.session.finish(Outcome(replaces=passed, refused=refused))
        location = self.session.location
        if self._is_fixture:
            wanted = bool(report.events or refused)
            if passed:
                self._replace_with(Path(location) if wanted else None)
            os.unlink(location)
            location = self._location if passed and wanted else ""
        elif self._events_of_test not in (None, report.events):
            first = (self._events_of_test or 0) + 1
            reason = f"the events from step {first} on are the teardown's"
            add_mark(location, _TEARDOWN, reason, {"from": first}, self.session.spec.settings.access, by="pytest")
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
