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

from retape.learn.narrowing import with_exceptions
from retape.learn.proposals import Attempt, Table, merged, propose
from retape.learn.side_calls import SideCalls
from retape.matching.rules import IgnoreRule, OptionalRule
from retape.runner.replay import Replayed, replay
from retape.sandbox.spec import Stdio
from retape.session.inputs import as_stdin, has_piped_stdin
from retape.session.spec import SessionSpec
from retape.settings.schema import Files, Settings
from retape.store.cassette import Cassette
from retape.terminal import warn

ROUNDS = 100
_REPLAYS = 3
"""Two replays may agree by chance, or because they ran within one second."""
_TICK = 1.1
_STDIN_WAIT = 2.0


class Rules(NamedTuple):
    """Tables for retape.toml, under the names that they have there."""

    ignore: list[Table]
    optional: list[Table]

    @property
    def size(self) -> int:
        return len(self.ignore) + len(self.optional)


class Learned(NamedTuple):
    rules: Rules
    replays: int
    last: Replayed
    """With all the rules. One that diverged, if any of the last round did."""
    doubtful: list[Table]
    """Optional rules that would mend the replay, for calls that may be real actions."""


def learn(cassette: Cassette, command: Sequence[str], settings: Settings, tell: Callable[[int, int], None]) -> Learned:
    """Replay until no new noise is found.

    `tell` gets the numbers of replays and rules after each round that found more.
    """
    replays = _Replays(cassette, command, settings)
    rules, doubtful = Rules([], []), list[Table]()
    for _ in range(ROUNDS):
        more, runs = _round(cassette, replays, rules)
        if more == rules:
            more, doubtful = _side_calls(cassette, replays, rules, runs)
        if more == rules:
            break
        rules = more
        tell(replays.count, rules.size)
    else:
        runs = [replays.run(rules) for _ in range(2)]
    if _narrowed(rules, runs) != rules:
        time.sleep(_TICK)  # a value that is to count from now on gets one more chance to vary
        runs.append(replays.run(rules))
        runs = [replays.run(rules := _narrowed(rules, runs))]
    return Learned(rules, replays.count, next((run for run in runs if run.report.divergences), runs[0]), doubtful)


def _round(cassette: Cassette, replays: _Replays, rules: Rules) -> tuple[Rules, list[Replayed]]:
    """The rules, with any for noise that this round found; and its replays."""
    runs = [replays.run(rules)]
    ticked = time.monotonic() + _TICK
    while True:
        runs.append(replays.run(rules))
        attempts = [*map(_attempt, runs)]
        extended = (
            merged([*rules.ignore, *found]) for found in propose(cassette, runs[0].session.plan.keyer, attempts)
        )
        if more := next((each for each in extended if each != rules.ignore), None):
            telemetry = SideCalls(cassette, attempts).telemetry()
            return Rules(more, merged([*rules.optional, *telemetry])), runs
        if not any(run.report.divergences for run in runs) or len(runs) == _REPLAYS:
            return rules, runs
        time.sleep(max(0.0, ticked - time.monotonic()))


def _side_calls(cassette: Cassette, replays: _Replays, rules: Rules, runs: list[Replayed]) -> tuple[Rules, list[Table]]:
    """The rules, with those for the first side call that a trial replay bears out; and the doubtful ones."""
    calls, doubtful = SideCalls(cassette, [*map(_attempt, runs)]), []
    for call in calls.candidates(lambda other: _attempt(replays.run(rules, other))):
        # A rule for the whole request takes the place of those for its fields.
        kept = [each for each in rules.ignore if not any(new.items() < each.items() for new in call.ignore)]
        more = Rules(merged([*kept, *call.ignore]), merged([*rules.optional, call.optional]))
        if more != rules and calls.mends(call, _attempt(replays.run(more))):
            if call.is_safe:
                return more, []
            doubtful.append(call.optional)
    return rules, doubtful


def _narrowed(rules: Rules, runs: list[Replayed]) -> Rules:
    return rules._replace(ignore=with_exceptions(rules.ignore, [run.session.matcher for run in runs]))


def _attempt(run: Replayed) -> Attempt:
    return Attempt(run.report, frozenset(run.session.matcher.asked), run.command_exit_code)


class _Replays:
    def __init__(self, cassette: Cassette, command: Sequence[str], settings: Settings) -> None:
        self._cassette, self._command, self._settings = cassette, command, settings
        self._stdin = _repeatable_stdin()
        self._warned: set[str] = set()
        self.count = 0

    def run(self, rules: Rules, cassette: Cassette | None = None) -> Replayed:
        settings = replace(
            self._settings,
            files=Files.DISCARD,
            writable=(),
            ignore=(*self._settings.ignore, *(IgnoreRule.read(each, "a learned rule") for each in rules.ignore)),
            optional=(
                *self._settings.optional,
                *(OptionalRule.read(each, "a learned rule") for each in rules.optional),
            ),
        )
        with contextlib.ExitStack() as stack:
            stdin = None if self._stdin is None else stack.enter_context(as_stdin(self._stdin))
            spec = SessionSpec(settings, tell=self._warn, shares_stdin=stdin is None)
            replayed = replay(
                cassette or self._cassette, self._command, spec, Stdio(stdin, subprocess.DEVNULL, subprocess.DEVNULL)
            )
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
