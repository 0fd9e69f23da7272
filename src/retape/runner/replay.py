"""Running a command against a cassette."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from retape.boundaries.address import REPLAYING
from retape.errors import DIVERGED
from retape.proxy.authority import Authority
from retape.runner.restoration import Restoration
from retape.runner.wrapper import supervise
from retape.sandbox.child import Spare, launch
from retape.sandbox.spec import INHERITED, NetworkSpec, SandboxSpec, Stdio
from retape.session.output_variables import with_output_variables
from retape.session.replay_plan import ReplayPlan
from retape.session.spec import SessionSpec
from retape.store.cassette import Cassette
from retape.store.snapshot import FileChange

if TYPE_CHECKING:
    from retape.matching.report import Report
    from retape.session.replay import ReplaySession


class Replayed(NamedTuple):
    session: ReplaySession
    command_exit_code: int
    timed_out: bool
    interrupted: bool
    """Retape was told to stop."""
    restoration: Restoration
    changes: Sequence[FileChange]
    """What the command did to its files, if its writes were thrown away. Not redacted."""

    @property
    def report(self) -> Report:
        return self.session.report

    @property
    def exit_code(self) -> int:
        diverged = self.session.diverged_before_signal if self.interrupted else self.report.divergences
        return DIVERGED if diverged else self.command_exit_code


def replay(
    cassette: Cassette,
    command: Sequence[str],
    spec: SessionSpec,
    stdio: Stdio = INHERITED,
    *,
    timeout: float | None = None,
    confine: bool = False,
    spare: Spare | None = None,
    save_files: str | None = None,
    open_session: Callable[[ReplayPlan], ReplaySession] | None = None,
    on_start: Callable[[], None] | None = None,
) -> Replayed:
    """With `confine`, this process gives up the network for good. `on_start` comes later, and may start threads."""
    plan, settings = ReplayPlan(cassette, spec), spec.settings
    restoration = Restoration(plan, save_files)
    environ = with_output_variables(spec.environ, cassette.header.output_variables)
    sandbox = SandboxSpec(
        command,
        {**environ, **plan.placeholders, **restoration.variables, REPLAYING: os.path.realpath(cassette.name)},
        NetworkSpec(settings.isolate, settings.publish, plan.addresses, plan.refused, settings.local),
        spec.cwd,
        stdio._replace(stdin=plan.inputs.stdin or stdio.stdin),
        timeout,
        restoration.files,
        restoration.clock,
    )
    child = launch(sandbox, authority := Authority.load(public_roots=False), spare)
    try:
        restoration.started(child.surroundings, authority)
        if confine:
            child.confine()
        if on_start:
            on_start()
        from retape.session.replay import ReplaySession  # The command is starting while this loads.

        session = (open_session or ReplaySession)(plan)
        session.report.clock = plan.clock.kind
        for warning in restoration.warnings:
            session.warn(warning)
    except BaseException:
        child.close()
        raise
    exited = supervise(child, session)
    session.report.exit_code, session.report.files = exited.code, restoration.to_json(child.settled.changes)
    return Replayed(session, *exited, restoration, child.settled.changes)
