"""Replaying until the noise is known.

An agent seldom gets past a miss, so each round uncovers one step's noise, and the next replays with its rules.
"""

from __future__ import annotations

import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import IO, NamedTuple

from retape.matching.rules import IgnoreRule
from retape.runner.inputs import copy_of_stdin, has_piped_stdin
from retape.runner.learn.proposals import Attempt, Table, merged, propose
from retape.runner.replay import Replayed, replay
from retape.settings.schema import Settings
from retape.store.cassette import Cassette
from retape.terminal import warn

ROUNDS = 100
_REPLAYS = 3
"""Two replays may agree by chance, or because they ran within one second."""
_TICK = 1.1
_STDIN_WAIT = 2.0
_TAIL = 2000


class Learned(NamedTuple):
    tables: list[Table]
    replays: int
    last: Replayed
    """With all the rules. One that diverged, if any of the last round did."""
    stderr: str
    """The end of what the command wrote there in that replay."""


def learn(cassette: Cassette, command: Sequence[str], settings: Settings, tell: Callable[[int, int], None]) -> Learned:
    """`tell` is given the numbers of replays and of rules so far, after each round that found more."""
    replays = _Replays(cassette, command, settings)
    tables: list[Table] = []
    for _ in range(ROUNDS):
        runs: list[tuple[Replayed, str]] = []
        began, more = time.monotonic(), tables
        while more == tables and len(runs) < _REPLAYS:
            diverged = any(run.report.divergences for run, _ in runs)
            if len(runs) == _REPLAYS - 1:
                if not diverged:
                    break
                time.sleep(max(0.0, began + _TICK - time.monotonic()))
            runs.append(replays.run(tables))
            began = time.monotonic() if len(runs) == 1 else began
            attempts = [Attempt(run.report, frozenset(run.replayer.matcher.order.asked)) for run, _ in runs]
            extended = (merged([*tables, *found]) for found in propose(cassette, attempts))
            more = next((each for each in extended if each != tables), tables)
        if more == tables:
            break
        tables = more
        tell(replays.count, len(tables))
    else:
        runs = [replays.run(tables)]
    return Learned(tables, replays.count, *next((each for each in runs if each[0].report.divergences), runs[-1]))


class _Replays:
    def __init__(self, cassette: Cassette, command: Sequence[str], settings: Settings) -> None:
        self._cassette, self._command, self._settings = cassette, command, settings
        self._stdin = _repeatable_stdin()
        self._warned: set[str] = set()
        self.count = 0

    def run(self, tables: list[Table]) -> tuple[Replayed, str]:
        rules = [IgnoreRule.read(table, "a learned rule") for table in tables]
        settings = replace(self._settings, ignore=(*self._settings.ignore, *rules))
        if self._stdin:
            self._stdin.seek(0)
        with tempfile.TemporaryFile(buffering=0) as stderr:
            replayed = replay(
                self._cassette,
                self._command,
                settings,
                stdin=self._stdin,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                tell=self._warn,
            )
            if replayed.interrupted:
                raise KeyboardInterrupt
            self.count += 1
            stderr.seek(max(0, stderr.seek(0, 2) - _TAIL))
            return replayed, replayed.replayer.redactor.text(stderr.read().decode(errors="replace"))

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


def _repeatable_stdin() -> IO[bytes] | None:
    """Every replay needs what was piped in. A pipe that stays silent is taken to be one that nobody closed."""
    if not has_piped_stdin() or (sys.platform != "win32" and not select.select([sys.stdin], [], [], _STDIN_WAIT)[0]):
        return None
    return copy_of_stdin()
