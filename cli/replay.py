"""`retape replay`."""

import click

from retape.cli import options
from retape.terminal import say


@click.command()
@options.tape
@options.report
@click.option("--pace", metavar="X", help="Keep the recorded timing, times X. 0, the default, answers at once.")
@click.option("--order", type=click.Choice(["strict", "any"]), help="With any, steps may come in any order.")
@options.isolate
@options.publish
@options.trust
@options.identity
@options.wrapped_command
def command(tape: str, argv: tuple[str, ...], report: str | None, **flags: object) -> int:
    """Run CMD against the cassette alone, with no network.

    Exits 123 if the run diverged, and otherwise as CMD did.

    \b
    Examples:
      retape replay refund.tape -- python agent.py
      retape replay refund.tape --report report.json --pace 1 -- python agent.py
    """
    from retape.cli.output import check_writable, write_json
    from retape.runner.replay import replay
    from retape.settings.loading import load_settings
    from retape.store.reader import open_for_replay

    settings = load_settings(flags)
    check_writable(report, not_over=tape)
    replayed = replay(open_for_replay(tape, settings.access), argv, settings, confine=True)

    from retape.runner.verdict import verdict

    say(verdict(replayed, argv))
    if report is not None:
        write_json(report, replayed.report.to_json())
    return replayed.exit_code
