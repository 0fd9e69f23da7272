"""`retape prune`."""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING

import click

from retape.cli import custody_options
from retape.terminal import one_line, plural, say

if TYPE_CHECKING:
    from retape.store.retention import Holding


@click.command()
@click.argument("library", metavar="DIR", type=click.Path(readable=False))
@click.option("--yes", is_flag=True, help="Remove them. Without this, prune only lists.")
@click.option("--cases", metavar="DIR", multiple=True, help="Also spare what the cases in this folder use.")
@custody_options.as_json
def command(library: str, yes: bool, cases: tuple[str, ...], as_json: bool) -> None:
    """List expired cassettes, or with --yes remove them.

    It spares one that is held, one that a case or a pytest test of the project uses, the parent of a
    fork that stays, and any that it cannot read. A cassette recorded without --keep never expires.

    \b
    Examples:
      retape prune cassettes/
      retape prune cassettes/ --yes --cases ../suite/cases
    """
    from retape.store.retention import Pruning

    pruning = Pruning(library, cases, time.time())
    spared = [holding for holding in pruning.holdings if holding.spared]
    due = [holding for holding in pruning.holdings if holding.due]

    def tell(line: str) -> None:
        if not as_json:
            click.echo(one_line(line))

    try:
        for holding in spared:
            tell(f"keeping {holding.location}: {holding.spared}")
        for holding in pruning.carry_out() if yes else due:
            tell(f"{'removed' if yes else 'would remove'} {holding.location}, expired {_expiry(holding)}")
    finally:
        if as_json:  # Also after a failure midway: what was removed must be told.
            document = {
                "due": [{"cassette": each.location, "expires": _expiry(each), "removed": each.removed} for each in due],
                "spared": [{"cassette": each.location, "reason": each.spared} for each in spared],
                "total": len(pruning.holdings),
            }
            click.echo(json.dumps(document, indent=2))
    count = f"{len(due):,} of {plural(len(pruning.holdings), 'cassette')}"
    if yes or not due:
        say(f"removed {count}" if due else f"nothing to remove among {plural(len(pruning.holdings), 'cassette')}")
    else:
        searched = ", ".join([library, *cases, *pruning.searched])
        say(f"would remove {count}. To do it, pass --yes. Cases and forks were looked for in: {searched}")


def _expiry(holding: Holding) -> str:
    from retape.store.cassette import timestamp

    assert holding.cover is not None and holding.cover.expires is not None
    return timestamp(holding.cover.expires)
