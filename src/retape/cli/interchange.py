"""`retape export` and `retape import`."""

from __future__ import annotations

import os

import click

from retape.cli import options
from retape.cli.output import check_writable
from retape.errors import FAILED, InputError, RetapeError
from retape.interchange.exporting import export
from retape.interchange.importing import Choice, ForeignFile, cassette_names, import_file
from retape.settings.loading import load_settings
from retape.settings.schema import Settings
from retape.store.access import check_plaintext
from retape.store.reader import open_cassette
from retape.terminal import plural, say, warn


@click.command()
@options.tape
@click.argument("out", type=click.Path(allow_dash=True, readable=False))
@click.option(
    "--format",
    "format_",
    type=click.Choice(["har", "otel"]),
    help="HAR 1.2, or OTLP JSON with the OpenTelemetry GenAI names. An OUT that ends in .har needs none.",
)
@options.identity
@options.trust
@options.plaintext
def export_command(tape: str, out: str, format_: str | None, plaintext: bool, **flags: object) -> None:
    """Write a cassette as HAR or as an OpenTelemetry trace.

    Either imports back to a cassette that replays the same agent. OUT may be - for standard output, and is
    compressed if it ends in .gz.

    \b
    Examples:
      retape export refund.tape refund.har --format har
      retape export refund.tape refund.json --format otel
    """
    if format_ is None and not out.lower().endswith((".har", ".har.gz")):
        raise click.UsageError("Say which format to write: --format har, or --format otel.")
    if "://" in out or out.endswith(".tape"):
        raise InputError(f"{out} is a URL or a cassette's name. Give the export a local file of its own.")
    if out != "-":
        check_writable(out, not_over=tape)
    cassette = open_cassette(tape, load_settings(flags).access)
    check_plaintext(cassette, plaintext, "standard output" if out == "-" else out)
    if cassette.seal is None:
        warn(f"{tape} has no seal: its recorder was killed, so the run may go on past its last event.")
    export(cassette, out, format_ or "har")
    if out != "-":
        say(f"exported {plural(len(cassette.entries), 'event')} to {out}")


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@options.tape
@options.force
@click.option("--host", "hosts", metavar="HOST", multiple=True, help="Take only the requests to this host, or glob.")
@click.option("--trace", metavar="ID", help="Take only this trace out of an OTLP file.")
@options.labels
@options.sign_key
@options.recipients
@options.keep
def import_command(
    file: str, tape: str, force: bool, hosts: tuple[str, ...], trace: str | None, **flags: object
) -> int:
    """Make a cassette from a HAR, mitmproxy, vcrpy, go-vcr, VCR or OTLP file.

    The format is detected, and secrets are redacted as in a recording. If FILE is a folder, so is TAPE: each
    file below FILE becomes a cassette of the same name.

    \b
    Examples:
      retape import session.har refund.tape --host api.openai.com
      retape import trace.jsonl incident.tape
      retape import tests/cassettes tests/tapes
    """
    settings, choice = load_settings(flags), Choice(hosts, trace)
    if os.path.isdir(file):
        return _import_folder(file, tape, settings, choice, force)
    if os.path.exists(file) and os.path.exists(tape) and os.path.samefile(file, tape):
        raise InputError(f"{tape} is the file to import. Give the cassette another name.")
    imported = import_file(file, tape, settings, choice, force=force)
    for warning in imported.warnings:
        warn(warning)
    say(f"imported {plural(imported.events, 'event')} from {imported.format} to {tape}")
    return 0


def _import_folder(folder: str, destination: str, settings: Settings, choice: Choice, force: bool) -> int:
    """One bad file does not stop the others."""
    if destination.endswith(".tape") or os.path.isfile(destination):
        raise InputError(f"{folder} is a folder, so each file in it becomes a cassette. Name a folder for them.")
    done = events = failed = 0
    for path, name in cassette_names(folder).items():
        try:
            imported = import_file(path, f"{destination.rstrip('/')}/{name}", settings, choice, force=force)
        except ForeignFile:
            warn(f"skipped {path}, which is in no format that Retape imports.")
        except RetapeError as error:
            say(str(error))
            failed += 1
        else:
            done, events = done + 1, events + imported.events
            for warning in imported.warnings:
                warn(warning if path in warning else f"{path}: {warning}")
    if not done and not failed:
        raise InputError(f"{folder} holds nothing to import. Give a folder of .yaml, .json, .har or .mitm files.")
    failures = f"; {plural(failed, 'file')} failed" if failed else ""
    say(f"imported {plural(done, 'cassette')} with {plural(events, 'event')} to {destination}{failures}")
    return FAILED if failed else 0
