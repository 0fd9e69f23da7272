"""Replaying until the noise is known.

An agent seldom gets past a miss, so each round uncovers one step's noise, and the next replays with its rules.
"""

from __future__ import annotations

import contextlib
import select
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from retape.learn.proposals import Attempt, Table, merged, propose
from retape.matching.rules import IgnoreRule
from retape.runner.replay import Replayed, replay
from retape.sandbox.spec import Stdio
from retape.session.inputs import as_stdin, has_piped_stdin
from retape.session.spec import SessionSpec
from retape.settings.schema import Settings
from retape.store.cassette import Cassette
from retape.terminal import warn

ROUNDS = 100
_REPLAYS = 3
"""Two replays may agree by chance, or because they ran within one second."""
_TICK = 1.1
_STDIN_WAIT = 2.0


class Learned(NamedTuple):
    tables: list[Table]
    replays: int
    last: Replayed
    """With all the rules. One that diverged, if any of the last round did."""


def learn(cassette: Cassette, command: Sequence[str], settings: Settings, tell: Callable[[int, int], None]) -> Learned:
    """Replay until no new noise is found.

    `tell` gets the numbers of replays and rules after each round that found more.
    """
    replays = _Replays(cassette, command, settings)
    tables: list[Table] = []
    for _ in range(ROUNDS):
        more, last = _round(cassette, replays, tables)
        if more == tables:
            return Learned(tables, replays.count, last)
        tables = more
        tell(replays.count, len(tables))
    return Learned(tables, replays.count, replays.run(tables))


def _round(cassette: Cassette, replays: _Replays, tables: list[Table]) -> tuple[list[Table], Replayed]:
    """The rules, with any that this round found; and one of its replays, a diverged one if there is any."""
    runs = [replays.run(tables)]
    ticked = time.monotonic() + _TICK
    while True:
        runs.append(replays.run(tables))
        diverged = [run for run in runs if run.report.divergences]
        attempts = [Attempt(run.report, frozenset(run.session.matcher.asked)) for run in runs]
        extended = (merged([*tables, *found]) for found in propose(cassette, attempts))
        more = next((each for each in extended if each != tables), tables)
        if more != tables or not diverged or len(runs) == _REPLAYS:
            return more, (diverged or runs)[0]
        time.sleep(max(0.0, ticked - time.monotonic()))


class _Replays:
    def __init__(self, cassette: Cassette, command: Sequence[str], settings: Settings) -> None:
        self._cassette, self._command, self._settings = cassette, command, settings
        self._stdin = _repeatable_stdin()
        self._warned: set[str] = set()
        self.count = 0

    def run(self, tables: list[Table]) -> Replayed:
        rules = [IgnoreRule.read(table, "a learned rule") for table in tables]
        settings = replace(self._settings, ignore=(*self._settings.ignore, *rules))
        with contextlib.ExitStack() as stack:
            stdin = None if self._stdin is None else stack.enter_context(as_stdin(self._stdin))
            spec = SessionSpec(settings, tell=self._warn, shares_stdin=stdin is None)
            replayed = replay(self._cassette, self._command, spec, Stdio(stdin, subprocess.DEVNULL, subprocess.DEVNULL))
            if replayed.interrupted:
                raise KeyboardInterrupt
            self.count += 1
            return replayed

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


def _repeatable_stdin() -> bytes | None:
    """Read piped stdin once, for every replay. A pipe that stays silent is taken to be one that nobody closed."""
    if not has_piped_stdin() or (sys.platform != "win32" and not select.select([sys.stdin], [], [], _STDIN_WAIT)[0]):
        return None
    return sys.stdin.buffer.read()
