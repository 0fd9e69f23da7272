"""`retape redact`."""

import os

import click

from retape.cli import custody_options, options
from retape.terminal import plural, say


@click.command()
@options.tape
@click.argument("new", type=click.Path(readable=False))
@click.option("--reason", default="redacted under a newer policy", metavar="TEXT", help="Why, for the fork's lineage.")
@options.force
@options.trust
@options.identity
@options.sign_key
@options.recipients
@options.keep
@custody_options.plaintext
def command(tape: str, new: str, reason: str, force: bool, plaintext: bool, **flags: object) -> None:
    """Apply today's redaction policy to a cassette, as a fork.

    NEW has the rules of TAPE, those of retape.toml, and none of the values of the secret variables that are
    set now. TAPE is left as it is.

    \b
    Examples:
      retape redact incident.tape incident-clean.tape
    """
    from retape.regression.forks.redacted import redact
    from retape.settings.loading import load_settings
    from retape.store.reader import open_cassette

    settings = load_settings(flags)
    parent = open_cassette(tape, settings.access)
    changed = redact(parent, new, reason, settings, os.environ, force=force, plaintext=plaintext)
    say(f"wrote {new}, with {changed:,} of {plural(len(parent.entries), 'event')} changed")
    if parent.invalidated:
        say(f"{tape} is invalidated, and {new} is not. If the reason still holds: retape invalidate {new} --reason ...")
    if changed:
        say(f"{tape} still holds what was taken out. Delete it, and replace any key that has been shared.")
