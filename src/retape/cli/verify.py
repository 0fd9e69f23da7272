"""`retape verify`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from retape.cli import custody_options, options
from retape.terminal import one_line, plural, say

if TYPE_CHECKING:
    from retape.store.catalogue import Verification


@click.command()
@click.argument("tapes", metavar="TAPE...", nargs=-1, required=True, type=click.Path(readable=False))
@options.trust
@options.identity
@custody_options.as_json
def command(tapes: tuple[str, ...], as_json: bool, **flags: object) -> int:
    """Check that cassettes are whole, and who signed them.

    Exits 1 if one is damaged, unsealed or untrusted. Only --trust catches a deliberate edit: anyone can
    recompute a hash chain. A folder stands for all the cassettes below it.

    \b
    Examples:
      retape verify refund.tape
      retape verify cassettes/ --trust recorder.pub
    """
    from retape.errors import CassetteError
    from retape.settings.loading import load_settings
    from retape.store.catalogue import verify
    from retape.store.library import cassettes_at

    access = load_settings(flags).access
    locations = [location for tape in tapes for location in cassettes_at(tape)]
    if not locations:
        raise CassetteError(f"there are no cassettes (*.tape) in {', '.join(tapes)}. Check the path.")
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
