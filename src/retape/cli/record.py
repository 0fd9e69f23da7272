"""`retape record`."""

import shlex
from pathlib import Path

import click

from retape.cli import options
from retape.runner.record import record
from retape.session.spec import SessionSpec
from retape.settings.loading import load_settings
from retape.terminal import plural, say


@click.command()
@options.tape
@options.force
@options.upstream_ca
@options.isolate
@options.local
@options.publish
@options.labels
@click.option(
    "--input-file",
    "input_files",
    metavar="PATH",
    multiple=True,
    help="Keep this file, folder or glob, redacted. Replay says if it differs.",
)
@click.option("--input-variable", "input_variables", metavar="NAME", multiple=True, help="The same for a variable.")
@click.option("--input-stdin", is_flag=True, help="The same for stdin, which is read to its end first.")
@options.sign_key
@options.recipients
@options.keep
@options.wrapped_command
def command(tape: str, argv: tuple[str, ...], force: bool, **flags: object) -> int:
    """Run CMD live, through the proxy, and write its cassette.

    With --force, the old cassette is replaced only if CMD exits 0. Otherwise the new one is kept beside it.

    \b
    Examples:
      retape record refund.tape -- python agent.py
      retape record refund.tape --force --label prompt=v7 -- node agent.js
    """
    recorded, exited = record(tape, argv, SessionSpec(load_settings(flags), shares_stdin=True), force=force)
    report = recorded.report
    background = f", {plural(report.background, 'background call')} left out" if report.background else ""
    say(f"recorded {plural(report.events, 'event')} to {recorded.location}{background}")
    if exited.code and Path(recorded.location) != Path(tape):
        say(
            f"the command exited {exited.code}, so {tape} is unchanged. "
            f"To keep this run instead: {shlex.join(['mv', recorded.location, tape])}"
        )
    return exited.code
