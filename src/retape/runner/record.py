"""Running a command while recording it."""

from __future__ import annotations

from collections.abc import Sequence

from retape.proxy.authority import Authority
from retape.runner.restoration import seeded, watched_files
from retape.runner.wrapper import Exited, start, supervise
from retape.sandbox.spec import NetworkSpec, SandboxSpec, Stdio
from retape.session.record import RecordSession
from retape.session.spec import SessionSpec


def record(location: str, command: Sequence[str], spec: SessionSpec, *, force: bool) -> tuple[RecordSession, Exited]:
    authority, settings = Authority.load(), spec.settings
    session = RecordSession(spec := seeded(spec), location, force=force)
    network = NetworkSpec(settings.isolate, settings.publish, local=settings.local)
    stdio = Stdio(session.inputs.stdin)
    files = watched_files(spec, session.recorder.writer.path)
    sandbox = SandboxSpec(command, spec.environ, network, spec.cwd, stdio, files=files)
    child = start(session, sandbox, authority)
    exited = supervise(child, session)
    if not session.calls and not session.report.background:
        session.warn(_no_calls(sorted(child.refused)))
    return session, exited


def _no_calls(refused: list[int]) -> str:
    if refused:
        advice = f"It found nothing listening on localhost port {', '.join(map(str, refused[:5]))}."
    else:
        advice = "If it should have, `retape doctor` checks that this machine's runtimes reach the proxy."
    return f"the run made no calls that Retape saw. {advice}"
