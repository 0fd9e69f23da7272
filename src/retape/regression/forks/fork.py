"""Writing a copy of a cassette with one answer changed, or under a newer redaction policy."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from retape.dialects.plain import as_text
from retape.errors import CassetteError, InputError
from retape.jsontext.editor import leaves
from retape.redaction.redactor import Redactor
from retape.regression.forks.change import AnswerChange, changed
from retape.regression.lineage import fork_header, inherited_settings
from retape.session.snapshot import kept_changes
from retape.session.spec import keep_quiet
from retape.settings.schema import Settings
from retape.store.access import access_for_copy
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Event, Role
from retape.store.metadata import Header, Seal
from retape.store.snapshot import unpack_changes
from retape.store.writer import CassetteWriter, write_cassette

_MOST_VALUES = 50
_DISTINCTIVE = 3
"""A shorter value turns up in later requests by chance."""


class Forked(NamedTuple):
    header: Header
    event: Event
    dependants: list[Entry]
    """The later steps whose requests quote something that the change took out of the answer."""


class Redacted(NamedTuple):
    changed: int
    """How many events."""
    altered: dict[int, list[str]]
    """By step, what this took out of an answer that no replay can put back."""


def fork(
    parent: Cassette,
    location: str,
    seq: int,
    change: AnswerChange,
    reason: str,
    settings: Settings,
    *,
    force: bool = False,
    plaintext: bool = False,
) -> Forked:
    check_is_not(parent, location)
    settings = inherited_settings(parent, settings)
    redactor: Redactor = settings.redactor(os.environ)
    old = _step(parent, seq).event()
    new = changed(old, change, redactor)
    header = fork_header(parent, redactor.text(reason), settings.keep)

    def events() -> Iterator[Event]:
        for event in parent.events():
            if event.seq == seq:
                yield new
            elif event.start >= old.end:
                yield replace(event, start=event.start + change.delay, end=event.end + change.delay)
            else:
                yield event

    # How the parent's run ended says nothing of how this one will.
    seal = parent.seal or Seal()
    seal = replace(seal, exit_code=None, duration=seal.duration + change.delay)
    write_cassette(location, header, events(), seal, access_for_copy(parent, settings.access, plaintext), force=force)
    return Forked(header, new, _dependants(parent, old, new))


def check_is_not(parent: Cassette, location: str) -> None:
    both_exist = os.path.exists(location) and os.path.exists(parent.name)
    if location == parent.name or (both_exist and os.path.samefile(location, parent.name)):
        raise CassetteError(f"{location} is the original, which a fork never touches. Give the fork another name.")


def _step(cassette: Cassette, seq: int) -> Entry:
    entry = next((entry for entry in cassette.entries if entry.seq == seq), None)
    if entry is None:
        raise InputError(f"{cassette.name} has no step {seq}. To see its steps: retape show {cassette.name}")
    if entry.role is Role.KEPT:
        advice = f"Change step {entry.within}, the function that made it." if entry.within else "Choose another step."
        raise InputError(f"step {seq} is only there to be read, and no replay asks for it. {advice}")
    return entry


def _values(event: Event) -> dict[str, None]:
    body = event.response.body if event.response else None
    text = (as_text(body.read()) if body and not body.is_large else None) or ""
    found = [value for _, value in leaves(text) if not isinstance(value, bool | None)] or [text.strip()]
    return dict.fromkeys(value if isinstance(value, str) else json.dumps(value) for value in found)


def _dependants(cassette: Cassette, old: Event, new: Event) -> list[Entry]:
    failed = new.response is None or (new.response.status >= 400 and old.response and old.response.status < 400)
    left = {} if failed else _values(new)
    known = old.request.target + (as_text(old.request.body.read()) or "" if not old.request.body.is_large else "")
    gone = [value for value in _values(old) if value not in left and len(value) >= _DISTINCTIVE and value not in known]
    if not gone:
        return []
    spellings = {re.escape(each) for value in gone[:_MOST_VALUES] for each in (value, json.dumps(value)[1:-1])}
    quotes = re.compile(rf"(?<!\w)(?:{'|'.join(spellings)})(?!\w)")

    def depends(entry: Entry) -> bool:
        request = entry.request()
        body = b"" if request.body.is_large else request.body.read()
        return quotes.search(f"{request.target} {body.decode(errors='replace')}") is not None

    return [
        entry for entry in cassette.entries if entry.start >= old.end and entry.role is Role.STEP and depends(entry)
    ]


def redact(
    parent: Cassette,
    location: str,
    reason: str,
    settings: Settings,
    environ: Mapping[str, str],
    *,
    force: bool = False,
    plaintext: bool = False,
) -> Redacted:
    """Write a copy under today's redaction policy as well as the parent's."""
    check_is_not(parent, location)
    named, settings = settings.secret_variables, inherited_settings(parent, settings)
    redactor = settings.redactor(environ)
    redactor.renumber_markers()
    keyer = settings.keyer(redactor, parent.format)
    # The header comes first in the file, but its text must not use up the first numbers.
    aside = settings.redactor(environ)
    variables = {name: placeholder for name, placeholder in redactor.variables.items() if name in named}
    header = replace(
        fork_header(parent, aside.text(reason), settings.keep),
        normalisation=keyer.name,
        rules=settings.rule_tables,
        labels={name: aside.text(value) for name, value in parent.header.labels.items()},
        places={label: name for label, name in parent.header.places.items() if aside.text(name) == name},
        secret_variables=variables | parent.header.secret_variables,
    )
    changed = 0
    altered: dict[int, list[str]] = {}

    def events() -> Iterator[Event]:
        nonlocal changed
        for old in parent.events():
            new = redactor.event(old)
            changed += new != old
            if added := [what for what in new.altered if what not in old.altered]:
                altered[old.seq] = added
            yield replace(new, keys=keyer.keys(new.request), model=new.model and redactor.text(new.model))

    writer = CassetteWriter(location, header, access_for_copy(parent, settings.access, plaintext), force=force)
    try:
        for event in events():
            writer.add(event)
    except BaseException:
        writer.discard()
        raise
    seal = parent.seal or Seal()
    files = kept_changes(unpack_changes(seal.files), redactor, keep_quiet, snapshot=seal.snapshot)
    writer.seal(replace(seal, command=redactor.command(seal.command), files=files))
    return Redacted(changed, altered)
