"""`retape migrate`."""

import sys
import tempfile
from pathlib import Path

import click

from retape.cli import options
from retape.errors import DIVERGED
from retape.migration.migrating import Migration


@click.command()
@click.option(
    "--accept/--no-accept",
    default=None,
    help="Whether to keep the old answers for requests that have changed, marked as stale. The default is to ask.",
)
@options.wrapped_command
def command(argv: tuple[str, ...], accept: bool | None) -> int:
    """Move a pytest suite from vcrpy, with no test edited.

    Runs CMD offline several times, and writes a cassette beside each of vcrpy's. It deletes nothing, and can be run
    again. Exits 123 if a test that passed before would now fail.

    \b
    Examples:
      retape migrate -- pytest
      retape migrate --accept -- python -m pytest tests/llm
    """

    def ask() -> bool:
        click.echo("Keep the old answers for today's requests, marked as stale? [y/N] ", nl=False, err=True)
        answer = sys.stdin.readline() if sys.stdin else ""
        click.echo("" if sys.stdin and sys.stdin.isatty() else "\n", nl=False, err=True)
        return answer.strip().lower() in ("y", "yes")

    with tempfile.TemporaryDirectory(prefix="retape-migrate-") as scratch:
        return 0 if Migration(argv, Path(scratch)).run(ask if accept is None else lambda: accept) else DIVERGED
