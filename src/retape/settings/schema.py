"""Every setting, with its default. docs/settings.md describes them for users."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from retape.home import fingerprint_key
from retape.matching.keys import Keyer
from retape.matching.rules import BackgroundRule, IgnoreRule, KindRule, OptionalRule
from retape.redaction.policy import RedactRule
from retape.redaction.redactor import Redactor
from retape.settings.local import LocalTarget
from retape.store.access import Access
from retape.store.framing import NEW_FORMAT
from retape.store.metadata import Header


class Isolate(StrEnum):
    AUTO = "auto"
    ON = "on"
    OFF = "off"
    STRICT = "strict"


class Order(StrEnum):
    STRICT = "strict"
    ANY = "any"


class Clock(StrEnum):
    RECORDED = "recorded"
    REAL = "real"


class Files(StrEnum):
    DISCARD = "discard"
    REAL = "real"


@dataclass(frozen=True, slots=True)
class Settings:
    file: Path | None = None
    """The retape.toml that was read."""
    parent: Header | None = None
    """Of the cassette that is replayed or copied. It is no setting, but redaction must follow it."""

    isolate: Isolate = Isolate.AUTO
    publish: tuple[int, ...] = ()
    local: tuple[LocalTarget, ...] = ()
    record_databases: bool = False
    vcrpy: bool = False
    """Whether the pytest plugin takes over the cassettes that tests open with vcrpy."""
    upstream_ca: str | None = None
    client_certs: dict[str, str] = field(default_factory=dict)
    """The PEM file for each host, or pattern of hosts."""
    forward_background: bool = False

    snapshot: bool = False
    files: Files | None = None
    """None leaves it to the cassette: one with a snapshot discards."""
    writable: tuple[str, ...] = ()
    clock: Clock | None = None
    """None is the recorded clock, but for a cassette of format 1."""

    pace: float = 0.0
    order: Order = Order.STRICT
    order_wait: float = 2.0
    match_headers: tuple[str, ...] = ()

    labels: dict[str, str] = field(default_factory=dict)
    input_files: tuple[str, ...] = ()
    input_variables: tuple[str, ...] = ()
    input_stdin: bool = False

    secret_variables: tuple[str, ...] = ()
    plain_variables: tuple[str, ...] = ()
    scan_allow: tuple[str, ...] = ()
    sign_key: str | None = None
    trust: tuple[str, ...] = ()
    recipients: tuple[str, ...] = ()
    identity: tuple[str, ...] = ()
    keep: float | None = None
    """Seconds."""

    ignore: tuple[IgnoreRule, ...] = ()
    redact: tuple[RedactRule, ...] = ()
    optional: tuple[OptionalRule, ...] = ()
    background: tuple[BackgroundRule, ...] = ()
    kinds: tuple[KindRule, ...] = ()

    @property
    def access(self) -> Access:
        return Access(self.sign_key, self.recipients, self.identity, self.trust)

    @property
    def rule_tables(self) -> dict[str, Any]:
        """The rules as a cassette's header keeps them."""
        return {"ignore": [rule.table for rule in self.ignore], "redact": [rule.table for rule in self.redact]}

    def redactor(self, environ: Mapping[str, str], *, wary: bool = False) -> Redactor:
        return Redactor(
            self.redact,
            environ,
            secret_variables=self.secret_variables,
            plain_variables=self.plain_variables,
            parent=self.parent,
            key=fingerprint_key,
            wary=wary,
        )

    def keyer(self, redactor: Redactor, format_: int = NEW_FORMAT) -> Keyer:
        return Keyer(
            self.ignore, self.background, self.kinds, self.match_headers, redactor.own_markers, self.optional, format_
        )
