"""What a replay works out from its cassette before the agent starts. It needs no event loop."""

from __future__ import annotations

from dataclasses import replace

from retape.errors import CassetteError, SettingsError
from retape.matching.filtered import rules_for_filtered
from retape.redaction.placeholders import is_safe_variable
from retape.redaction.policy import RedactRule
from retape.session.clock import AgentClock
from retape.session.credentials import DOTENV, dotenv_variables, path_variables, stand_ins
from retape.session.inputs import Inputs
from retape.session.spec import SessionSpec
from retape.session.whereabouts import places_of
from retape.settings.schema import Settings
from retape.store.cassette import Cassette


class ReplayPlan:
    def __init__(self, cassette: Cassette, spec: SessionSpec) -> None:
        header, seal = cassette.header, cassette.seal
        self.cassette, self.spec = cassette, spec
        self.settings = as_recorded(cassette, spec.settings)
        credentials = seal.credentials if seal else []
        dotenv = dotenv_variables(spec) if any(file.kind == DOTENV for file in credentials) else {}
        self.redactor = self.settings.redactor({**dotenv, **spec.environ})
        self.keyer = self.settings.keyer(self.redactor, cassette.format)
        recorded = {name: value for name, value in header.secret_variables.items() if is_safe_variable(name, value)}
        own = {name: value for name, value in self.redactor.variables.items() if name in spec.environ}
        paths = path_variables(credentials)
        secrets = {name: value for name, value in (own | recorded).items() if name not in paths}
        self.placeholders = stand_ins(credentials, spec) | secrets
        """The agent gets these in place of secrets, so it needs no key and holds none."""
        spoken = {(entry.origin, entry.protocol) for entry in cassette.entries}
        self.http2_origins = {origin for origin, protocol in spoken if protocol == "h2"}
        self.addresses = frozenset((origin.host, origin.port) for origin, _ in spoken)
        self.unrecorded = seal.unrecorded if seal else []
        self.refused = seal.refused if seal else []
        self.clock = AgentClock(header, self.settings.clock)
        self.places = places_of(spec) if header.places else {}
        """The folders and names that the agent sees. A front end that gives it others must change them here."""
        self.inputs = Inputs.to_compare(cassette, spec, {**spec.environ, **self.placeholders})


def as_recorded(cassette: Cassette, settings: Settings) -> Settings:
    """`settings` with the cassette's redaction policy: requests must be redacted as the recorded ones were."""
    header = cassette.header
    try:
        policy = tuple(RedactRule.read(table, "a redaction rule") for table in header.rules.get("redact", ()))
    except (SettingsError, TypeError) as error:
        raise CassetteError(f"{cassette.name} has a header that this Retape cannot use: {error}") from None
    named = (*settings.secret_variables, *header.secret_variables)
    ignore = (*settings.ignore, *rules_for_filtered(cassette))
    return replace(settings, redact=policy, ignore=ignore, secret_variables=named, parent=header)
