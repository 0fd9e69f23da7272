"""The commands that look after stored cassettes: ls, verify, scan, redact, hold, invalidate and prune."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping

import click
from rich.cells import cell_len

from retape.analysis.scan import scan
from retape.cli import options
from retape.errors import CassetteError
from retape.matching.secrets import alterations
from retape.regression.forks.fork import redact
from retape.settings.loading import duration, load_settings
from retape.store.access import Access
from retape.store.catalogue import Filter, ListedOutcome, Listing, Verification, describe, verify
from retape.store.library import cassettes_at
from retape.store.marks import add_mark, is_held
from retape.store.metadata import HOLD, INVALIDATE, RELEASE, Mark, invalidation, standing_hold, timestamp
from retape.store.reader import open_cassette
from retape.store.retention import Holding, Pruning
from retape.terminal import erase_progress, one_line, plural, say, warn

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
@options.as_json
def ls_command(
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
    if not as_json and any(listing.accepted for listing in shown):
        say("accepted: the model never saw some of that cassette's prompts. `retape update` asks it.")
    unsearched = sum(listing.outcome is ListedOutcome.LOCKED for listing in listings)
    if unsearched and (labels or models or (outcomes and "locked" not in outcomes)):
        warn(f"{plural(unsearched, 'encrypted cassette')} could not be searched. Pass --identity.")


def _seconds(text: str) -> float:
    try:
        return duration(text)
    except ValueError as error:
        raise click.BadParameter(f"it must be {error}.", param_hint="--expires-within") from None


def _row(listing: Listing, now: float) -> tuple[str, ...]:
    cover, expires = listing.cover, listing.expires
    notes = {
        "expired": expires is not None and expires <= now,
        "held": standing_hold(listing.marks),
        "invalidated": invalidation(listing.marks),
        "fork": cover and cover.parent,
        "accepted": listing.accepted,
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
    cells = [[one_line(cell) or "-" for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        click.echo("  ".join(padded).rstrip())


@click.command()
@click.argument("tapes", metavar="TAPE...", nargs=-1, required=True, type=click.Path(readable=False))
@options.trust
@options.identity
@options.as_json
def verify_command(tapes: tuple[str, ...], as_json: bool, **flags: object) -> int:
    """Check that cassettes are whole, and who signed them.

    Exits 1 if one is damaged, unsealed or untrusted. Only --trust catches a deliberate edit: anyone can
    recompute a hash chain. A folder stands for all the cassettes below it.

    \b
    Examples:
      retape verify refund.tape
      retape verify cassettes/ --trust recorder.pub
    """
    access = load_settings(flags).access
    locations = _find_cassettes(tapes)
    documents = []
    for location in locations:
        documents.append((result := verify(location, access)).to_json())
        if result.problem:
            say(result.problem)
        elif not as_json:
            click.echo("\n  ".join(map(one_line, _lines(result))))
    ok = all(document["ok"] for document in documents)
    if as_json:
        click.echo(json.dumps({"ok": ok, "cassettes": documents}, indent=2))
    return 0 if ok else 1


def _lines(result: Verification) -> Iterator[str]:
    envelope, cassette = result.envelope, result.cassette
    assert envelope is not None
    if cassette is None:
        yield f"{result.location}: intact and sealed, by its checksum. To check the events inside, pass --identity."
    else:
        yield f"{result.location}: intact and sealed, {plural(len(cassette.entries), 'event')}, {cassette.digest}"
    if envelope.signer is None:
        yield "not signed, so this rules out damage but not a deliberate edit"
    else:
        yield f"signed by {envelope.signer}" + (", trusted" if result.trusted else "; --trust would require it")
    for recipient in envelope.cover.recipients:
        yield f"encrypted to {recipient}"
    for mark in envelope.marks:
        yield f"{mark.name} {mark}" + (f" (signed by {mark.signer})" if mark.signer else "")


@click.command()
@click.argument("tapes", metavar="TAPE...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--allow", "scan_allow", metavar="REGEX", multiple=True, help="Pass over values that match this whole.")
@options.identity
@options.as_json
def scan_command(tapes: tuple[str, ...], as_json: bool, **flags: object) -> int:
    """Report what still looks sensitive in cassettes.

    Looks for keys, the values of secret variables, personal data, and whatever today's [[redact]] rules
    would take out. Exits 1 if it finds any. A folder stands for all the cassettes below it.

    \b
    Examples:
      retape scan refund.tape
      retape scan cassettes/ --allow '.*@example\\.com'
    """
    settings = load_settings(flags)
    locations = _find_cassettes(tapes)
    documents = []
    for location in locations:
        for finding in scan(open_cassette(location, settings.access), settings, os.environ):
            documents.append({"cassette": location, **finding.to_json()})
            if not as_json:
                place = finding.part if finding.seq is None else f"step {finding.seq} {finding.part}"
                erase_progress()
                click.echo(one_line(f"{location}: {place}: {finding.what}: {finding.hint}"))
    if as_json:
        click.echo(json.dumps({"ok": not documents, "findings": documents}, indent=2))
    if not documents:
        say(f"nothing looks sensitive in {plural(len(locations), 'cassette')}")
        return 0
    say(
        f"found {plural(len(documents), 'value')} that may be sensitive.\n"
        "  To take them out, add [[redact]] rules to retape.toml and run: retape redact TAPE NEW\n"
        "  To keep one, pass --allow REGEX, or list it under scan_allow in retape.toml."
    )
    return 1


@click.command()
@options.tape
@click.argument("new", type=click.Path(readable=False))
@click.option("--reason", default="redacted under a newer policy", metavar="TEXT", help="Why, for the fork's lineage.")
@options.force
@options.fork_access
def redact_command(tape: str, new: str, reason: str, force: bool, plaintext: bool, **flags: object) -> None:
    """Apply today's redaction policy to a cassette, as a fork.

    NEW has the rules of TAPE, those of retape.toml, and none of the values of the secret variables that are
    set now. TAPE is left as it is.

    \b
    Examples:
      retape redact incident.tape incident-clean.tape
    """
    settings = load_settings(flags)
    parent = open_cassette(tape, settings.access)
    changed, altered = redact(parent, new, reason, settings, os.environ, force=force, plaintext=plaintext)
    say(f"wrote {new}, with {changed:,} of {plural(len(parent.entries), 'event')} changed")
    if altered:
        warn(alterations(altered))
    if parent.invalidated:
        say(f"{tape} is invalidated, and {new} is not. If the reason still holds: retape invalidate {new} --reason ...")
    if changed:
        say(f"{tape} still holds what was taken out. Delete it, and replace any key that has been shared.")


@click.command()
@options.tape
@click.option("--reason", metavar="TEXT", callback=options.stated, help="Why. It is never encrypted.")
@click.option("--release", is_flag=True, help="Lift the hold.")
@options.by
@options.sign_key
def hold_command(tape: str, reason: str | None, release: bool, by: str | None, **flags: object) -> None:
    """Keep a cassette from prune and --force, until released.

    \b
    Examples:
      retape hold refund.tape --reason "double refund, cause unknown"
      retape hold refund.tape --release --reason "fixed in 2.4"
    """
    if reason is None and not release:
        raise click.UsageError("Missing option '--reason'.")

    if not release:
        say(f"{tape} is held {_add_mark(tape, HOLD, reason or '', by, flags)}")
    elif is_held(tape):
        say(f"{tape} is released {_add_mark(tape, RELEASE, reason or '', by, flags)}")
    else:
        say(f"{tape} is not held, so there is nothing to release")


@click.command()
@options.tape
@click.option("--reason", metavar="TEXT", required=True, callback=options.stated, help="Why. It is never encrypted.")
@options.by
@options.sign_key
def invalidate_command(tape: str, reason: str, by: str | None, **flags: object) -> None:
    """Bar a cassette from replay, for good.

    A replay of it exits 125 and gives the reason. It can still be shown, compared and exported.

    \b
    Examples:
      retape invalidate refund.tape --reason "the refund API changed on 1 March"
    """
    say(f"{tape} is invalidated {_add_mark(tape, INVALIDATE, reason, by, flags)}")


@click.command()
@click.argument("library", metavar="DIR", type=click.Path(readable=False))
@click.option("--yes", is_flag=True, help="Remove them. Without this, prune only lists.")
@click.option("--cases", metavar="DIR", multiple=True, help="Also spare what the cases in this folder use.")
@options.as_json
def prune_command(library: str, yes: bool, cases: tuple[str, ...], as_json: bool) -> None:
    """List expired cassettes, or with --yes remove them.

    It spares one that is held, one that a case or a pytest test of the project uses, the parent of a
    fork that stays, and any that it cannot read. A cassette recorded without --keep never expires.

    \b
    Examples:
      retape prune cassettes/
      retape prune cassettes/ --yes --cases ../suite/cases
    """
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
    assert holding.cover is not None and holding.cover.expires is not None
    return timestamp(holding.cover.expires)


def _add_mark(tape: str, name: str, reason: str, by: str | None, flags: Mapping[str, object]) -> Mark:
    """A reason is often pasted from a log, so it is redacted like the rest of a cassette."""
    settings = load_settings(flags)
    return add_mark(tape, name, settings.redactor(os.environ).text(reason), access=settings.access, by=by)


def _find_cassettes(tapes: tuple[str, ...]) -> list[str]:
    locations = [location for tape in tapes for location in cassettes_at(tape)]
    if not locations:
        raise CassetteError(f"there are no cassettes (*.tape) in {', '.join(tapes)}. Check the path.")
    return locations
