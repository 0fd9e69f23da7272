"""The places of a session's agent."""

from __future__ import annotations

from retape.session.spec import SessionSpec
from retape.whereabouts import places_here


def places_of(spec: SessionSpec) -> dict[str, str]:
    return places_here(spec.environ, spec.cwd) if spec.shares_files else dict(spec.places)


def places_to_keep(spec: SessionSpec) -> dict[str, str]:
    """Those that the user's redaction rules leave alone."""
    places = places_of(spec)
    if not spec.settings.redact:
        return places
    aside = spec.settings.redactor(spec.environ)  # the run's own must not use up its first markers
    return {label: name for label, name in places.items() if aside.text(name) == name}
