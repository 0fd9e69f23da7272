"""Running a command under a session, from its start to the session's end."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from retape.proxy.authority import Authority
from retape.sandbox.child import Child, launch
from retape.sandbox.signals import STOPPING
from retape.sandbox.spec import SandboxSpec
from retape.session.spec import Outcome

if TYPE_CHECKING:
    from retape.session.session import Session


class Exited(NamedTuple):
    code: int
    timed_out: bool
    interrupted: bool
    """Retape was told to stop."""


def start(session: Session, sandbox: SandboxSpec, authority: Authority) -> Child:
    """Start the command of a session that is open already."""
    try:
        return launch(sandbox, authority)
    except BaseException:
        session.discard()
        raise


def supervise(child: Child, session: Session, *, always_replace: bool = False) -> Exited:
    """Serve `child` until it has ended, then finish `session`. A forced recording needs exit code 0 to replace."""
    import asyncio  # A replayed command starts while this loads.

    session.watch(child.idle, child.kill, child.isolation)
    if child.weaker:
        session.warn(child.weaker)
    for warning in child.surroundings.arranged.warnings:
        session.warn(warning)

    def hear(number: int) -> None:
        if number in STOPPING:
            session.note_signal()
        child.signal(number)

    child.intercept_signals(hear)

    async def run() -> Exited:
        running = asyncio.create_task(child.run(session))
        driving = None
        if session.visit is not None:
            from retape.runner.driver import Driver

            driving = asyncio.create_task(Driver(child, session, session.visit, running).run())
        if late := (await asyncio.wait([running], timeout=child.spec.timeout))[1]:
            child.kill()
        code = await running
        if driving is not None and await driving and not late:
            code = 0
        for warning in child.settled.warnings:
            session.warn(warning)
        files = child.settled.changes if child.spec.files and child.spec.files.watch else None
        await session.finish(Outcome(always_replace or code == 0, code, child.spec.argv, child.refused, files))
        return Exited(code, bool(late), child.interrupted)

    return asyncio.run(run())
