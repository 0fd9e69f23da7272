"""`retape ls`."""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING

import click

from retape.cli import custody_options, options
from retape.terminal import one_line, plural, say, warn

if TYPE_CHECKING:
    from retape.store.catalogue import Listing

_HEADINGS = ("CASSETTE", "RECORDED", "EVENTS", "OUTCOME", "MODELS", "LABELS", "EXPIRES", "NOTES")


@click.command()
@click.argument("library", metavar="[DIR]", default=".", type=click.Path(readable=False))
@click.option("--label", "labels", metavar="NAME[=VALUE]", multiple=True, help="Only runs with this label.")
@click.option("--model", "models", metavar="NAME", multiple=True, help="Only runs that called this model.")
@click.option(
    "--outcome",
    "outcomes",
    type=click.Choice(["ok", "failed", "unknown", "unsealed", "locked", "unreadable"]),
    multiple=True,
    help="Only runs that ended so.",
)
@click.option("--expired", is_flag=True, help="Only those whose time is up.")
@click.option("--expires-within", metavar="7d", help="Only those whose time is up, or will be by then.")
@click.option("--held", is_flag=True, help="Only those on hold.")
@click.option("--invalidated", is_flag=True, help="Only those barred from replay.")
@options.identity
@custody_options.as_json
def command(
    library: str,
    labels: tuple[str, ...],
    models: tuple[str, ...],
    outcomes: tuple[str, ...],
    expired: bool,
    expires_within: str | None,
    held: bool,
    invalidated: bool,
    identity: tuple[str, ...],
    as_json: bool,
) -> None:
    """List the cassettes below a folder or an s3:// URL.

    A label's value and a model's name may be globs. Times are UTC.

    \b
    Examples:
      retape ls cassettes/
      retape ls cassettes/ --outcome failed --model 'gpt-5*' --label prompt=v7
      retape ls cassettes/ --expires-within 7d --json
    """
    from retape.settings.loading import load_settings
    from retape.store.access import Access
    from retape.store.catalogue import Filter, Outcome, describe
    from retape.store.library import cassettes_at

    now = time.time()
    expires_by = now if expired else None if expires_within is None else now + _seconds(expires_within)
    named = {name: value if equals else "*" for name, equals, value in (label.partition("=") for label in labels)}
    wanted = Filter(named, models, outcomes, expires_by, held, invalidated)
    access = Access(identity=load_settings({"identity": identity}).identity)
    listings = [describe(location, access) for location in cassettes_at(library)]
    shown = [listing for listing in listings if wanted.admits(listing)]
    if as_json:
        click.echo(json.dumps({"cassettes": [listing.to_json() for listing in shown]}, indent=2))
    elif shown:
        _print_table([_HEADINGS, *(_row(listing, now) for listing in shown)])
    else:
        say(f"none of the {plural(len(listings), 'cassette')} matches" if listings else f"no cassettes in {library}")
    for listing in listings:
        if listing.problem:
            warn(listing.problem)
    unsearched = sum(listing.outcome is Outcome.LOCKED for listing in listings)
    if unsearched and (labels or models or (outcomes and "locked" not in outcomes)):
        warn(f"{plural(unsearched, 'encrypted cassette')} could not be searched. Pass --identity.")


def _seconds(text: str) -> float:
    from retape.settings.loading import duration

    try:
        return duration(text)
    except ValueError as error:
        raise click.BadParameter(f"it must be {error}.", param_hint="--expires-within") from None


def _row(listing: Listing, now: float) -> tuple[str, ...]:
    from retape.store.cassette import invalidation, standing_hold, timestamp

    cover, expires = listing.cover, listing.expires
    notes = {
        "expired": expires is not None and expires <= now,
        "held": standing_hold(listing.marks),
        "invalidated": invalidation(listing.marks),
        "fork": cover and cover.parent,
        "signed": listing.signer,
        "encrypted": cover and cover.recipients,
    }
    return (
        listing.location,
        timestamp(cover.time)[:16].replace("T", " ") if cover else "",
        "" if listing.events is None else f"{listing.events:,}",
        listing.outcome + (f" ({listing.exit_code})" if listing.exit_code else ""),
        _clipped(",".join(listing.models)),
        _clipped(",".join(f"{name}={value}" for name, value in listing.labels.items())),
        "" if expires is None else timestamp(expires)[:10],
        ",".join(note for note, holds in notes.items() if holds),
    )


def _clipped(text: str) -> str:
    return text if len(text) <= 48 else f"{text[:45]}..."


def _print_table(rows: list[tuple[str, ...]]) -> None:
    from rich.cells import cell_len

    cells = [[one_line(cell) or "-" for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        click.echo("  ".join(padded).rstrip())
