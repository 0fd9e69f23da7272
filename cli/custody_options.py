"""Flags about who marks a cassette, and about content that leaves an encrypted one."""

import click

plaintext = click.option(
    "--plaintext", is_flag=True, help="Allow an encrypted cassette's content to be written in the clear."
)
by = click.option("--by", metavar="NAME", help="Who makes the mark. The default is user@host.")
