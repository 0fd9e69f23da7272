"""`retape pytest-plugin`, which only retape-client runs."""

import click

from retape.pytest_plugin.tasks import main


@click.command(hidden=True, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Do a task for the pytest plugin."""
    main(*arguments)
