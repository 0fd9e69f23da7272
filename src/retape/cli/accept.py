"""`retape accept`."""

from __future__ import annotations

import click

from retape.cli import options
from retape.cli.output import check_outputs, write_json
from retape.regression.cases.rewording import BehaviourSession
from retape.regression.updates.accepting import accept
from retape.regression.updates.replacing import check_replaceable
from retape.regression.updates.text import never_saw
from retape.runner.replay import replay
from retape.runner.verdict import verdict
from retape.session.spec import SessionSpec
from retape.settings.loading import load_settings
from retape.store.reader import open_for_replay
from retape.terminal import one_line, plural, say


@click.command()
@options.tape
@options.report
@click.option("--order", type=click.Choice(["strict", "any"]), help="With any, steps may come in any order.")
@options.isolate
@options.local
@options.publish
@options.trust
@options.identity
@options.sign_key
@options.wrapped_command
def command(tape: str, argv: tuple[str, ...], report: str | None, **flags: object) -> int:
    """Keep the old model answers for today's prompts, offline.

    It needs no key. If a tool call has changed, it exits 123 and leaves TAPE alone. The model never saw the new
    prompts, and the cassette says so until `retape update` asks it.

    \b
    Examples:
      retape accept refund.tape -- python agent.py
    """
    check_outputs(report)
    settings = load_settings(flags)
    cassette = open_for_replay(tape, settings.access)
    check_replaceable(cassette, settings.access)
    spec = SessionSpec(settings, shares_stdin=True)
    replayed = replay(cassette, argv, spec, confine=True, open_session=BehaviourSession)
    session, code, name = replayed.session, replayed.command_exit_code, one_line(tape)
    assert isinstance(session, BehaviourSession)
    steps: list[int] = []
    if replayed.report.divergences:
        say(f"{name} is unchanged, as more than the prompts has changed.\n  {verdict(replayed, argv)}")
    elif replayed.interrupted or code not in (0, cassette.seal and cassette.seal.exit_code):
        say(f"{name} is unchanged, as the command exited {code}.")
    elif steps := accept(session):
        say(f"accepted {plural(len(steps), 'prompt')} in {name}, with 0 live calls.\n  {never_saw(steps)}")
    else:
        say(f"{name} is up to date.")
    if report is not None:
        write_json(report, replayed.report.to_json() | {"acceptedSteps": steps})
    return replayed.exit_code
