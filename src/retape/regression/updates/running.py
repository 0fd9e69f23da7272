"""Running a command while its model may be live."""

from __future__ import annotations

from collections.abc import Sequence

from retape.proxy.authority import Authority
from retape.regression.updates.live_model import LiveModelSession
from retape.regression.updates.session import UpdateSession
from retape.runner.wrapper import Exited, start, supervise
from retape.sandbox.spec import INHERITED, NetworkSpec, SandboxSpec, Stdio
from retape.terminal import one_line, plural


def run_live(
    session: LiveModelSession, command: Sequence[str], stdio: Stdio = INHERITED, timeout: float | None = None
) -> Exited:
    """The network is a replay's. The clock and the files are the real ones, as when recording.

    A provider refuses a signature or a token that was made by a recorded clock.
    """
    spec, plan = session.spec, session.recording.plan
    sandbox = SandboxSpec(
        command,
        {**session.placeholders, **spec.environ},
        NetworkSpec(spec.settings.isolate, spec.settings.publish, session.addresses, plan.refused),
        spec.cwd,
        stdio._replace(stdin=plan.inputs.stdin or stdio.stdin),
        timeout,
    )
    return supervise(start(session, sandbox, Authority.load(public_roots=False)), session, always_replace=True)


def announcement(session: UpdateSession) -> str:
    policy = session.policy
    when = f"from step {policy.branch} on" if policy.branch else "for a request that changed"
    lines = [f"{each}, {when}" for each in session.models]
    lines += [f"{each}, for the model's token" for each in session.tokens]
    lines += [f"{each}, for a call that is new" for each in session.options.allow]
    if policy.allow_remote_tools:
        lines.append("tools that the provider runs")
    if not lines:
        return f"updating {one_line(session.parent.name)}. Nothing is live."
    heading = f"updating {one_line(session.parent.name)}, with at most {plural(policy.budget.cap, 'live call')}. LIVE:"
    return "\n  ".join([heading, *map(one_line, lines)])
