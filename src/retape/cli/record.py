"""`retape record`."""

import gc
import shlex
from pathlib import Path
from typing import Any

import click

from retape.cli import options, per_request
from retape.runner.record import record
from retape.session.spec import SessionSpec
from retape.settings.loading import load_settings
from retape.terminal import plural, say


@click.command()
@options.tape
@options.force
@options.upstream_ca
@options.client_certs
@options.isolate
@options.local
@options.publish
@per_request.flags
@click.option("--metrics", metavar="[HOST:]PORT", help="With --per-request: serve /metrics here, for Prometheus.")
@options.labels
@click.option("--snapshot", is_flag=True, help="Keep the files that CMD changes, so that a replay can rewind them.")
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
def command(tape: str, argv: tuple[str, ...], force: bool, metrics: str | None, **flags: Any) -> int:
    """Run CMD live, through the proxy, and write its cassette.

    With --force, the old cassette is replaced only if CMD exits 0. Otherwise the new one is kept beside it.

    With --per-request, CMD is a server and TAPE a folder, which gets a cassette for each request. The first --publish
    may then be [ADDRESS:]PORT[:SERVER_PORT].

    \b
    Examples:
      retape record refund.tape -- python agent.py
      retape record refund.tape --force --label prompt=v7 -- node agent.js
      retape record tapes --per-request --publish 8000 --sample 0.01 -- uvicorn agent:app
    """
    if server := per_request.read(flags, tape, flags["publish"], {"--metrics": metrics}):
        from retape.production.wrapper import record_server

        return record_server(server, argv, load_settings(flags | {"publish": flags["publish"][1:]}), metrics)
    gc.set_threshold(50_000)  # Most of what a recording makes lives as long as it does, or has no cycle.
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
