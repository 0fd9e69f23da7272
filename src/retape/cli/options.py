"""Arguments and flags that several commands share. A flag's value is keyed by the setting it overrides."""

from __future__ import annotations

import math
from collections.abc import Callable

import click

wrapped_command = click.argument("argv", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
tape = click.argument("tape", type=click.Path(readable=False))

isolate = click.option(
    "--isolate",
    type=click.Choice(["auto", "on", "strict", "off"]),
    help="Run CMD in a network namespace of its own. auto, the default, does where the system allows. "
    "strict also blocks Unix sockets outside the run.",
)
local = click.option(
    "--local",
    metavar="TARGET",
    multiple=True,
    help="Let CMD reach a test's own service, unrecorded: a port on loopback, or a Unix socket.",
)
publish = click.option(
    "--publish",
    metavar="PORT",
    multiple=True,
    help="Make a port that CMD listens on reachable from this host.",
)
upstream_ca = click.option(
    "--upstream-ca", metavar="PEM", type=click.Path(), help="Also trust these CAs when calling live hosts."
)
client_certs = click.option(
    "--client-cert",
    "client_certs",
    metavar="HOST=PEM",
    multiple=True,
    help="Present the certificate and key in this file to that live host, for mutual TLS.",
)
sign_key = click.option("--sign-key", metavar="KEY", type=click.Path(), help="Sign with this OpenSSH ed25519 key.")
recipients = click.option(
    "--recipient",
    "recipients",
    metavar="KEY",
    multiple=True,
    help="Encrypt to this age or SSH public key, or to those in this file.",
)
identity = click.option(
    "--identity",
    metavar="KEY",
    type=click.Path(),
    multiple=True,
    help="Decrypt with this age or SSH private key.",
)
trust = click.option(
    "--trust",
    metavar="PUB",
    type=click.Path(),
    multiple=True,
    help="Require a signature by this OpenSSH key.",
)
keep = click.option("--keep", metavar="30d", help="Let `retape prune` remove the cassette after this long.")
labels = click.option("--label", "labels", metavar="NAME=VALUE", multiple=True, help="Mark the run, as in prompt=v7.")
force = click.option("--force", is_flag=True, help="Replace an existing cassette.")
report = click.option("--report", metavar="FILE", type=click.Path(), help="Write the report here, as JSON.")


def _seconds(_context: object, _option: object, given: float | None) -> float | None:
    if given is not None and not 0 < given < math.inf:
        raise click.BadParameter("give a number of seconds, above 0")
    return given


timeout = click.option(
    "--timeout", metavar="SECONDS", type=float, callback=_seconds, help="Stop a run of the command after this long."
)
names = click.option(
    "-k",
    "--name",
    "names",
    metavar="TEXT",
    multiple=True,
    help="Only cases whose name has this text, or fits this glob.",
)
tags = click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only cases with this tag.")
skipped = click.option("--skip-tag", "skipped", metavar="TAG", multiple=True, help="Leave out cases with this tag.")
junit = click.option("--junit", metavar="FILE", type=click.Path(), help="Write the report here, as JUnit XML.")
html = click.option("--html", metavar="FILE", type=click.Path(), help="Write the report here, as a page.")
verbose = click.option("-v", "--verbose", is_flag=True, help="List every case.")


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


def fork_access[F: Callable[..., object]](command: F) -> F:
    """Add the flags of a command that reads a cassette and writes a fork of it."""
    for option in (keep, plaintext, recipients, sign_key, identity, trust):
        command = option(command)
    return command
