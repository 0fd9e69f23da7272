"""Running a command while recording it."""

from __future__ import annotations

import asyncio
import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from retape.proxy.authority import Authority
from retape.sandbox.child import launch
from retape.session.inputs import Inputs
from retape.session.recorder import Recorder
from retape.settings.schema import Settings


class Recorded(NamedTuple):
    exit_code: int
    location: str
    """Where the cassette is: beside the old one, if a forced recording's command failed."""
    events: int
    background: int


def record(
    location: str,
    command: Sequence[str],
    settings: Settings,
    *,
    force: bool = False,
    environ: Mapping[str, str] = os.environ,
) -> Recorded:
    inputs = Inputs.to_keep(settings, environ)
    authority = Authority.load()
    recorder = Recorder(location, settings, environ, force=force, commit=git_commit())
    try:
        # Before the command starts, or loading would run down the time-out of its first call.
        recorder.warm_up()
        inputs.keep(recorder)
        child = launch(
            command,
            environ,
            authority,
            isolate=settings.isolate,
            publish=settings.publish,
            replaying=None,
            stdin=inputs.stdin,
        )
    except BaseException:
        recorder.journal.writer.discard()
        raise
    if child.weaker:
        recorder.warn(child.weaker)
    recorder.spacer.idle = child.idle

    async def run() -> Recorded:
        exit_code = await child.run(recorder)
        if recorder.journal.count == len(inputs.values) and not recorder.background:
            recorder.warn(_no_calls(sorted(child.refused)))
        sealed = recorder.finish(command, exit_code, refused=sorted(child.refused), replace=exit_code == 0)
        return Recorded(exit_code, sealed, recorder.journal.count, recorder.background)

    return asyncio.run(run())


def _no_calls(refused: list[int]) -> str:
    if refused:
        advice = f"It found nothing listening on localhost port {', '.join(map(str, refused[:5]))}."
    else:
        advice = "If it should have, `retape doctor` checks that this machine's runtimes reach the proxy."
    return f"the run made no calls that Retape saw. {advice}"


def git_commit() -> str | None:
    try:
        found = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, stdin=subprocess.DEVNULL, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return found.stdout.decode().strip() if found.returncode == 0 else None
