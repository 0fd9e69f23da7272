"""The time and zone that the agent sees in a replay."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Mapping

from retape.matching.clock import Now
from retape.settings.schema import Clock
from retape.store.metadata import Header

_EARLIEST, _LATEST = 946_684_800, 4_102_444_800
"""The years 2000 and 2100. An import that knew no time has one outside them."""
_ZONE_FOLDER = "/usr/share/zoneinfo"
_ZONE_NAME = re.compile(r"[A-Za-z][\w+-]{0,30}(/[A-Za-z][\w+-]{0,30}){0,2}", re.ASCII)


class AgentClock:
    """Is the real clock until a front end that can move the agent's calls `moved`."""

    def __init__(self, header: Header, setting: Clock | None) -> None:
        self._header = header
        chosen = setting or (Clock.RECORDED if header.format > 1 else Clock.REAL)
        dated = _EARLIEST < header.time < _LATEST
        self.wanted = chosen is Clock.RECORDED and dated
        self.shifts_expiries = dated and (self.wanted or header.format > 1)
        self.kind = Clock.REAL
        self.utc_offset = time.localtime().tm_gmtoff
        """Of the agent's zone, in seconds."""
        self.offset = 0.0
        """Seconds to add to the real time."""
        self.refused = ""
        """Why the agent sees the real time though the recorded one was wanted, as a clause."""
        self._began = time.time()
        self._move: Callable[[float], None] | None = None

    def now(self) -> float:
        return time.time() + self.offset

    def present(self) -> Now:
        """The times that the agent can have read so far, for the matcher."""
        began = self._header.time if self.kind is Clock.RECORDED else self._began
        return Now(began, self.now(), self.utc_offset)

    def take_zone(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The variable that puts the agent in the recorded zone, if it is in another. The caller must set it."""
        header = self._header
        if not self.wanted or os.name == "nt":
            return {}
        named = header.zone is not None and _is_zone(header.zone)
        if header.zone == zone_name(environ) and (named or header.utc_offset == self.utc_offset):
            return {}
        self.utc_offset = header.utc_offset
        return {"TZ": header.zone if header.zone and named else _fixed_zone(header.utc_offset)}

    def moved(self, offset: float, move: Callable[[float], None]) -> None:
        """Note that the agent's clock is `offset` from the real one, and that `move` can give it another offset."""
        self.kind, self.offset, self._move, self.shifts_expiries = Clock.RECORDED, offset, move, False
        self.utc_offset = self._header.utc_offset

    def reach(self, elapsed: float) -> None:
        """Put the clock forward to `elapsed` seconds into the recording, if it shows an earlier second.

        Answers come at once in replay. Without this, a token would seem to have been issued in the future.
        """
        target, now = min(self._header.time + elapsed, _LATEST), self.now()
        if self._move is not None and int(target) > int(now):
            self.offset += target - now
            self._move(self.offset)


def zone_name(environ: Mapping[str, str]) -> str | None:
    """The name of the time zone in force, such as Europe/Paris, if it has one."""
    given = environ.get("TZ", "/etc/localtime").removeprefix(":")
    if given.startswith("/"):
        given = os.path.realpath(given).rpartition("/zoneinfo/")[2]
    return given if _ZONE_NAME.fullmatch(given) else None


def _is_zone(name: str) -> bool:
    return _ZONE_NAME.fullmatch(name) is not None and os.path.isfile(os.path.join(_ZONE_FOLDER, name))


def _fixed_zone(utc_offset: int) -> str:
    """A POSIX zone, whose sign is the opposite of the usual one."""
    hours, minutes = divmod(abs(utc_offset) // 60, 60)
    usual, opposite = "+-" if utc_offset >= 0 else "-+"
    return f"<{usual}{hours:02}{minutes:02}>{opposite}{hours}:{minutes:02}" if utc_offset else "UTC0"
