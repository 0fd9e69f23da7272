"""In the worker: the run of one test, or of one shared fixture."""

from __future__ import annotations

import functools
import os
import shutil
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retape.errors import CassetteError
from retape.home import home
from retape.matching.report import Reason
from retape.matching.wording import summary
from retape.proxy.authority import Authority
from retape.proxy.listener import Listener
from retape.service.replaying import Replaying
from retape.service.served import Ending, Served
from retape.settings.loading import load_settings
from retape.settings.schema import Settings
from retape.store.cassette import Cassette, Header, Seal
from retape.store.marks import add_mark
from retape.store.reader import open_for_replay

if TYPE_CHECKING:
    from retape.service.recording import Studio

type Answer = dict[str, Any]

_TEARDOWN = "teardown"
"""The mark that says from which event on the calls were made by fixtures, after the test itself had ended."""


class Take(ABC):
    served: Served

    def __init__(self, order: dict[str, Any], authority: Authority) -> None:
        self._location: str = order["cassette"]
        self._is_fixture: bool = order["fixture"]
        self._settings = load_settings(order["flags"], Path(self._location).parent, order["environ"])
        self.served = self._begin(order["environ"])
        self.served.tell(lambda _: None)
        self.listener = Listener(authority, self.served)

    @abstractmethod
    def _begin(self, environ: dict[str, str]) -> Served: ...

    def opening(self) -> Answer:
        return {"placeholders": self.served.placeholders}

    @abstractmethod
    async def check(self, blocked: list[Any], *, passed: bool) -> Answer:
        """The test's own code has ended, and its fixtures have yet to be torn down."""

    @abstractmethod
    async def finish(self, blocked: list[Any], refused: list[int], *, passed: bool) -> Answer: ...


class ReplayedTake(Take):
    served: Replaying
    _problem: str | None = None
    _missing = False

    def _begin(self, environ: dict[str, str]) -> Served:
        """Without its cassette a run still takes place, on an empty one, so that nothing gets out."""
        warnings: list[str] = []
        cassette = Cassette(self._location, Header(), [], Seal(), [], "")
        if not os.path.lexists(self._location):
            self._missing = True
        else:
            try:
                cassette = open_for_replay(self._location, self._settings.access, warnings.append)
            except CassetteError as error:
                self._problem = str(error)
        served = Replaying(cassette, self._settings, environ)
        served.report.warnings += warnings
        return served

    def opening(self) -> Answer:
        rehearsal = self.served.rehearsal
        known = {"addresses": list(rehearsal.addresses), "refused": rehearsal.refused}
        return super().opening() | known | {"problem": self._problem, "missing": self._missing}

    async def check(self, blocked: list[Any], *, passed: bool) -> Answer:
        replayer = self.served.replayer
        await self.served.catch_up()
        self._note(blocked)
        replayer.check()
        marks = self.served.rehearsal.cassette.marks
        later = next((mark.data.get("from") for mark in marks if mark.name == _TEARDOWN), None)
        due = (entry for entry in replayer.matcher.steps if not isinstance(later, int) or entry.seq < later)
        if passed and any(entry.seq not in replayer.matcher.order.asked for entry in due):
            replayer.misses.add_unconsumed()
        return self._verdict(passed=passed)

    async def finish(self, blocked: list[Any], refused: list[int], *, passed: bool) -> Answer:
        self._note(blocked)
        await self.served.finish(Ending())
        await self.listener.close()
        return self._verdict(passed=passed) | {"warnings": self.served.report.warnings}

    def _note(self, blocked: list[Any]) -> None:
        for protocol, host, port in blocked:
            self.served.foreign(protocol, host, port)

    def _verdict(self, *, passed: bool) -> Answer:
        """A test that failed or skipped for reasons of its own leaves events over, which is no news."""
        report = self.served.report
        if not any(passed or each.reason is not Reason.UNCONSUMED for each in report.divergences):
            return {}
        return {"divergence": summary(report), "reason": report.divergences[0].reason}


class RecordedTake(Take):
    _events_of_test: int | None = None

    def _begin(self, environ: dict[str, str]) -> Served:
        from retape.service.recording import Recording

        proxies = tuple(sorted((name, value) for name, value in environ.items() if name.lower().endswith("_proxy")))
        studio = _studio(self._settings.upstream_ca, proxies)
        # A test needs its cassette for as long as the test exists, so it has no expiry.
        settings = replace(self._settings, keep=None)
        # Most fixtures call nothing, and under xdist several workers may record the same one at once.
        draft = str(home() / "drafts" / f"{os.urandom(8).hex()}.tape")
        return Recording(draft if self._is_fixture else self._location, settings, environ, studio, force=True)

    async def check(self, blocked: list[Any], *, passed: bool) -> Answer:
        await self.served.catch_up()
        self._events_of_test = self.served.report.events
        return {}

    async def finish(self, blocked: list[Any], refused: list[int], *, passed: bool) -> Answer:
        report, location = await self.served.finish(Ending(keep=passed, refused=tuple(refused)))
        await self.listener.close()
        if self._is_fixture:
            wanted = bool(report.events or refused)
            if passed:
                self._replace_with(Path(location) if wanted else None)
            os.unlink(location)
            location = self._location if passed and wanted else ""
        elif self._events_of_test not in (None, report.events):
            first = (self._events_of_test or 0) + 1
            reason = f"the events from step {first} on are the teardown's"
            add_mark(location, _TEARDOWN, reason, {"from": first}, self._settings.access, by="pytest")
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


@functools.cache
def _studio(upstream_ca: str | None, proxies: tuple[tuple[str, str], ...]) -> Studio:
    from retape.service.recording import Studio

    return Studio(Settings(upstream_ca=upstream_ca), dict(proxies), ())
