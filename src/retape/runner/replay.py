"""Running a command against a cassette."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from retape import terminal
from retape.errors import DIVERGED
from retape.proxy.authority import Authority
from retape.sandbox.child import launch
from retape.sandbox.process import Stream
from retape.sandbox.system import Spare
from retape.session.inputs import Inputs
from retape.session.rehearsal import ReplayPlan
from retape.settings.schema import Settings
from retape.store.cassette import Cassette

if TYPE_CHECKING:
    from retape.matching.report import Report
    from retape.session.replayer import Replayer


class Replayed(NamedTuple):
    command_exit_code: int
    report: Report
    replayer: Replayer
    timed_out: bool
    interrupted: bool
    """Retape was told to stop."""

    @property
    def exit_code(self) -> int:
        return DIVERGED if self.report.divergences and not self.interrupted else self.command_exit_code


def replay(
    cassette: Cassette,
    command: Sequence[str],
    settings: Settings,
    *,
    environ: Mapping[str, str] = os.environ,
    cwd: str | Path | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
    timeout: float | None = None,
    confine: bool = False,
    spare: Spare | None = None,
    tell: Callable[[str], None] = terminal.warn,
    make_replayer: Callable[[ReplayPlan], Replayer] | None = None,
) -> Replayed:
    """With `confine`, this process gives up the network for good."""
    rehearsal = ReplayPlan(cassette, settings, environ)
    variables = {**environ, **rehearsal.placeholders}
    inputs = Inputs.to_compare(cassette, variables, cwd, stdin=stdin is None)
    child = launch(
        command,
        variables,
        Authority.load(public_roots=False),
        isolate=settings.isolate,
        publish=settings.publish,
        replaying=rehearsal.addresses,
        refused=rehearsal.refused,
        cwd=cwd,
        stdin=inputs.stdin or stdin,
        stdout=stdout,
        stderr=stderr,
        own_group=timeout is not None,
        spare=spare,
    )
    try:
        if confine:
            child.confine()
        # The command is starting while these load.
        import asyncio

        from retape.session.replayer import Replayer

        replayer = (make_replayer or Replayer)(rehearsal)
        replayer.tell, replayer.spacer.idle, replayer.report.isolation = tell, child.idle, child.isolation
        if child.weaker:
            replayer.warn(child.weaker)
        inputs.compare(replayer)
    except BaseException:
        child.close()
        raise

    async def run() -> tuple[int, bool]:
        running = asyncio.create_task(child.run(replayer))
        late = (await asyncio.wait([running], timeout=timeout))[1]
        if late:
            child.kill()
        return await running, bool(late)

    exit_code, timed_out = asyncio.run(run())
    return Replayed(exit_code, replayer.finish(), replayer, timed_out, child.interrupted)
