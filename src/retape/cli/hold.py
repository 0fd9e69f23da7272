"""`retape hold`."""

import click

from retape.cli import custody_options, options
from retape.terminal import say


@click.command()
@options.tape
@click.option("--reason", metavar="TEXT", callback=custody_options.stated, help="Why. It is never encrypted.")
@click.option("--release", is_flag=True, help="Lift the hold.")
@custody_options.by
@options.sign_key
def command(tape: str, reason: str | None, release: bool, by: str | None, **flags: object) -> None:
    """Keep a cassette from prune and --force, until released.

    \b
    Examples:
      retape hold refund.tape --reason "double refund, cause unknown"
      retape hold refund.tape --release --reason "fixed in 2.4"
    """
    if reason is None and not release:
        raise click.UsageError("Missing option '--reason'.")

    from retape.cli.marking import mark
    from retape.store.cassette import HOLD, RELEASE
    from retape.store.marks import is_held

    if not release:
        say(f"{tape} is held {mark(tape, HOLD, reason or '', by, flags)}")
    elif is_held(tape):
        say(f"{tape} is released {mark(tape, RELEASE, reason or '', by, flags)}")
    else:
        say(f"{tape} is not held, so there is nothing to release")
