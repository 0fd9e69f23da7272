"""Writing a copy of a cassette under a newer redaction policy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from retape.regression.forks.fork import check_is_not
from retape.regression.lineage import fork_header, inherited_settings
from retape.settings.schema import Settings
from retape.store.access import access_for_copy
from retape.store.cassette import Cassette, Seal
from retape.store.events import Event
from retape.store.writer import CassetteWriter


def redact(
    parent: Cassette,
    location: str,
    reason: str,
    settings: Settings,
    environ: Mapping[str, str],
    *,
    force: bool = False,
    plaintext: bool = False,
) -> int:
    """Gives the number of events that changed."""
    check_is_not(parent, location)
    named, settings = settings.secret_variables, inherited_settings(parent, settings)
    redactor = settings.redactor(environ)
    redactor.renumber_markers()
    keyer = settings.keyer(redactor)
    # The header comes first in the file, but its text must not use up the first numbers.
    aside = settings.redactor(environ)
    variables = {name: placeholder for name, placeholder in redactor.variables.items() if name in named}
    header = replace(
        fork_header(parent, aside.text(reason), settings.keep),
        normalisation=keyer.name,
        rules=settings.rule_tables,
        labels={name: aside.text(value) for name, value in parent.header.labels.items()},
        secret_variables=variables | parent.header.secret_variables,
    )
    changed = 0

    def events() -> Iterator[Event]:
        nonlocal changed
        for old in parent.events():
            new = redactor.event(old)
            changed += new != old
            yield replace(new, keys=keyer.keys(new.request), model=new.model and redactor.text(new.model))

    writer = CassetteWriter(location, header, access_for_copy(parent, settings.access, plaintext), force=force)
    try:
        for event in events():
            writer.add(event)
    except BaseException:
        writer.discard()
        raise
    seal = parent.seal or Seal()
    writer.seal(replace(seal, command=redactor.command(seal.command)))
    return changed
