"""`retape invalidate`."""

import click

from retape.cli import custody_options, options
from retape.terminal import say


@click.command()
@options.tape
@click.option(
    "--reason", metavar="TEXT", required=True, callback=custody_options.stated, help="Why. It is never encrypted."
)
@custody_options.by
@options.sign_key
def command(tape: str, reason: str, by: str | None, **flags: object) -> None:
    """Bar a cassette from replay, for good.

    A replay of it exits 125 and gives the reason. It can still be shown, compared and exported.

    \b
    Examples:
      retape invalidate refund.tape --reason "the refund API changed on 1 March"
    """
    from retape.cli.marking import mark
    from retape.store.cassette import INVALIDATE

    say(f"{tape} is invalidated {mark(tape, INVALIDATE, reason, by, flags)}")
