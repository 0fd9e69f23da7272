"""`retape export`."""

import click

from retape.cli import options
from retape.cli.custody_options import plaintext
from retape.errors import InputError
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
@plaintext
def command(tape: str, out: str, format_: str | None, plaintext: bool, **flags: object) -> None:
    """Write a cassette as HAR or as an OpenTelemetry trace.

    Either imports back to a cassette that replays the same agent. OUT may be - for standard output, and is
    compressed if it ends in .gz.

    \b
    Examples:
      retape export refund.tape refund.har --format har
      retape export refund.tape refund.json --format otel
    """
    from retape.cli.output import check_writable
    from retape.interchange.exporting import export
    from retape.settings.loading import load_settings
    from retape.store.access import check_plaintext
    from retape.store.reader import open_cassette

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
