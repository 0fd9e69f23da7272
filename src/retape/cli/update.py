"""`retape update`."""

from __future__ import annotations

import click

from retape.cli import live_options, options
from retape.cli.output import check_outputs, write_json
from retape.errors import DIVERGED, FAILED
from retape.session.spec import SessionSpec
from retape.settings.loading import load_settings
from retape.store.reader import open_for_replay
from retape.terminal import say


@click.command()
@options.tape
@live_options.allow
@live_options.branch
@click.option("--out", metavar="NEW", type=click.Path(), help="Keep TAPE, and write a fork of it here.")
@click.option("--reason", metavar="TEXT", callback=options.stated, help="What the fork is for. --out needs it.")
@click.option("--force", is_flag=True, help="Replace an existing NEW.")
@click.option("--fresh", is_flag=True, help="Do not use the model answers that an unfinished update has kept.")
@live_options.max_live_calls
@live_options.allow_remote_tools
@options.report
@options.labels
@options.upstream_ca
@options.client_certs
@options.isolate
@options.local
@options.publish
@options.fork_access
@options.wrapped_command
def command(
    tape: str,
    argv: tuple[str, ...],
    allow: tuple[str, ...],
    branch: int | None,
    out: str | None,
    reason: str | None,
    force: bool,
    fresh: bool,
    max_live_calls: int,
    allow_remote_tools: bool,
    report: str | None,
    plaintext: bool,
    **flags: object,
) -> int:
    """Record again, going LIVE only for what changed.

    A model request that changed goes to the model, and costs what that costs. A recorded tool call is never sent
    again. A new one is sent only under --allow, or if you confirm it; otherwise this exits 123 and leaves TAPE alone.

    \b
    Examples:
      retape update refund.tape -- python agent.py
      retape update refund.tape --allow 'GET shop.example.com/orders/*' -- python agent.py
      retape update refund.tape --from 38 --out retry.tape --reason "ask again" -- python agent.py
    """
    # These load mitmproxy, which `retape --help` should not wait for.
    from retape.regression.updates.allowing import read_rules
    from retape.regression.updates.live_model import Budget, LivePolicy
    from retape.regression.updates.outcome import conclude
    from retape.regression.updates.running import announcement, run_live
    from retape.regression.updates.session import UpdateOptions, UpdateSession
    from retape.regression.updates.text import summary
    from retape.session.keyboard import Keyboard

    if (out is None) != (reason is None):
        raise click.UsageError("--out and --reason go together: a fork says what it is for.")
    check_outputs(report)
    settings = load_settings(flags)
    cassette = open_for_replay(tape, settings.access)
    policy = LivePolicy(Budget(max_live_calls), allow_remote_tools, branch)
    confirm = Keyboard().confirm if Keyboard.is_attended() else None
    wanted = UpdateOptions(policy, read_rules(allow), out, reason or "", force, plaintext, fresh, confirm)
    session = UpdateSession(SessionSpec(settings, shares_stdin=True), cassette, wanted)
    say(announcement(session))
    exited = run_live(session, argv, publish=settings.publish)
    failure = None
    if exited.interrupted:
        failure = "it was interrupted."
    elif out is None and exited.code not in (0, cassette.seal and cassette.seal.exit_code):
        failure = f"the command exited {exited.code}. To keep such a run: --out NEW --reason TEXT"
    document = conclude(session, failure)
    say(summary(document))
    code = DIVERGED if document["status"] == "refused" else exited.code or (FAILED if document["problems"] else 0)
    if report is not None:
        write_json(report, document | {"exitCode": exited.code})
    return code
