"""`retape demo`."""

import click


@click.command()
def command() -> None:
    """See a recording, a replay and a divergence. Needs no key or network.

    \b
    Examples:
      retape demo
    """
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from retape.demo.script import perform

    with TemporaryDirectory() as folder:
        perform(Path(folder))
