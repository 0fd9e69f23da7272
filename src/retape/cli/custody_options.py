"""Flags that the custody commands share, and the one that lets content leave an encrypted cassette."""

import click

plaintext = click.option(
    "--plaintext", is_flag=True, help="Allow an encrypted cassette's content to be written in the clear."
)
by = click.option("--by", metavar="NAME", help="Who makes the mark. The default is user@host.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def stated(_context: click.Context, _parameter: click.Parameter, reason: str | None) -> str | None:
    """The callback of a --reason flag."""
    if reason is not None and not reason.strip():
        raise click.BadParameter("it is empty. Say why, for whoever finds this mark.")
    return reason
