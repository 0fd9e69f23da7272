"""Running a command while recording it."""

from __future__ import annotations

import asyncio
import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from retape.addons.recorder import Recorder
from retape.proxy.authority import Authority
from retape.runner.child import launch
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
    authority = Authority.load()
    recorder = Recorder(location, settings, environ, force=force, commit=git_commit())
    try:
        child = launch(command, environ, authority, isolate=settings.isolate, publish=settings.publish, replaying=None)
    except BaseException:
        recorder.journal.writer.discard()
        raise
    if child.weaker:
        recorder.warn(child.weaker)
    recorder.spacer.idle = child.idle

    async def run() -> Recorded:
        recorder.warm_up()
        exit_code = await child.run(recorder)
        if not (recorder.journal.count or recorder.background or recorder.warnings or child.refused):
            recorder.warn(
                "the run made no calls that Retape saw. If it should have, `retape doctor` checks "
                "that this machine's runtimes reach the proxy."
            )
        sealed = recorder.finish(command, exit_code, refused=sorted(child.refused), replace=exit_code == 0)
        return Recorded(exit_code, sealed, recorder.journal.count, recorder.background)

    return asyncio.run(run())


def git_commit() -> str | None:
    try:
        found = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, stdin=subprocess.DEVNULL, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return found.stdout.decode().strip() if found.returncode == 0 else None
