"""Running a command while its model may be live."""

from __future__ import annotations

from collections.abc import Sequence

from retape.proxy.authority import Authority
from retape.regression.updates.live_model import LiveModelSession
from retape.regression.updates.session import UpdateSession
from retape.runner.restoration import Restoration
from retape.runner.wrapper import Exited, start, supervise
from retape.sandbox.spec import INHERITED, NetworkSpec, SandboxSpec, Stdio
from retape.terminal import one_line, plural


def run_live(
    session: LiveModelSession,
    command: Sequence[str],
    stdio: Stdio = INHERITED,
    timeout: float | None = None,
    *,
    publish: Sequence[int] = (),
) -> Exited:
    """The network and the files are a replay's. The clock is the real one, as when recording.

    A provider refuses a signature or a token that was made by a recorded clock.
    """
    spec, plan = session.spec, session.recording.plan
    plan.clock.wanted = False
    restoration = Restoration(plan)
    for warning in restoration.warnings:
        session.warn(warning)
    sandbox = SandboxSpec(
        command,
        {**session.placeholders, **spec.environ},
        NetworkSpec(spec.settings.isolate, publish, session.addresses, plan.refused, spec.settings.local),
        spec.cwd,
        stdio._replace(stdin=plan.inputs.stdin or stdio.stdin),
        timeout,
        restoration.files,
    )
    return supervise(start(session, sandbox, Authority.load(public_roots=False)), session, always_replace=True)


def live_list(session: UpdateSession) -> list[str]:
    """All that may go live, and when."""
    policy = session.policy
    when = f"from step {policy.branch} on" if policy.branch else "for a request that changed"
    lines = [f"{each}, {when}" for each in session.models]
    need = "if a live call needs its token" if session.deferred else "in every run, for the model's token"
    lines += [f"{each}, {need}" for each in session.tokens]
    lines += [f"{each}, for a call that is new" for each in session.options.allow]
    if session.options.allow and any(e.operation == "mcp/initialize" and e.origin.port for e in session.parent.entries):
        lines.append("an MCP server's handshake, if a new call needs a session")
    if policy.allow_remote_tools:
        lines.append("tools that the provider runs")
    return list(map(one_line, lines))


def announcement(session: UpdateSession) -> str:
    name, most = one_line(session.parent.name), plural(session.policy.budget.cap, "live call")
    if lines := live_list(session):
        return "\n  ".join([f"updating {name}, with at most {most}. LIVE:", *lines])
    return f"updating {name}. Nothing is live."
