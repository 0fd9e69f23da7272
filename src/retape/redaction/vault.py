"""The values that a run has met and must not keep, each with what stands for it."""

from __future__ import annotations

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from retape.jsontext.escapes import Bare, to_text
from retape.redaction.exposure import Exposure
from retape.redaction.names import is_distinctive
from retape.redaction.placeholders import is_placeholder, placeholder
from retape.redaction.policy import Action, RedactRule
from retape.redaction.sieve import Beginnings, Sieve

_ANCHOR = 12
_SHORTEST_PERSONAL = 3
_SHORTEST_IN_BASE64 = 8


class Spelling(NamedTuple):
    """A value, found by its anchor: a run of letters and digits in it, which escaping leaves alone."""

    text: bytes
    offset: int
    """Of the anchor."""
    new: bytes
    bounded: bool
    """It counts only as a word of its own."""


class Vault:
    def __init__(self, exposure: Exposure | None = None) -> None:
        self.exposure = exposure or Exposure()
        self.own = True
        """Whether the text at hand comes from the agent."""
        self.secrets: dict[bytes, bytes] = {}
        self.found: list[tuple[str, bytes]] = []
        """What each value is, in the order met."""
        self.originals: dict[str, str] = {}
        """For each marker of the agent's own, the value."""
        self.sieve: Sieve[Spelling | None] = Sieve()
        """None: base64 that may hold a value."""
        self.beginnings = Beginnings()
        self.generation = 0
        """Goes up with each new value to hunt."""
        self.renumbers = False
        """Markers that are there already get new numbers, in one sequence with those that are added."""
        self.on_use: Callable[[bytes], object] = lambda new: None
        """Told each replacement that is made for a value met before."""
        self._personal: dict[tuple[Action, str], bytes] = {}
        self._exposed: set[bytes] = set()
        self._hunted: set[bytes] = set()
        self._counts: Counter[tuple[bool, bool]] = Counter()

    def secret(self, value: bytes, what: str, *, hunt: bool = True, new: bytes = b"") -> bytes:
        """The placeholder for a credential."""
        if (known := self.secrets.get(value)) is not None:
            return self.used(known)
        if is_placeholder(value):
            return value
        self.secrets[value] = new = new or placeholder("0" if self.own else "1", self._count(True), value)
        self.found.append((what, value))
        if hunt and is_distinctive(value):
            self.hunt(value, new, bounded=len(value) < _ANCHOR)
        return new

    def used(self, new: bytes) -> bytes:
        self.on_use(new)
        return new

    def is_exposed(self, value: bytes) -> bool:
        if value not in self.secrets and is_distinctive(value) and self.exposure.holds(value, own=self.own):
            self._exposed.add(value)
        return value in self._exposed

    def personal(self, value: bytes, rule: RedactRule) -> bytes:
        """What a rule leaves in place of a value."""
        from retape.redaction import markers

        text = to_text(value)
        if value == markers.MASK or is_placeholder(value) or (markers.is_marker(text) and not self.renumbers):
            return value if rule.action is Action.MARKER or value == markers.MASK else self._blank(rule)
        key = (rule.action, markers.identity(text))
        if key not in self._personal:
            self.found.append((rule.name, value))
            if rule.action is Action.MARKER:
                marker = markers.marker(text, own=self.own, count=self._count(False))
                self._personal[key] = marker.encode()
                if self.own:
                    self.originals[marker] = text
            else:
                self._personal[key] = self._blank(rule)
        # A rule that looks everywhere finds the value again by itself.
        if rule.is_placed or (rule.pattern is not None and rule.pattern.groups):
            is_small_number = len(value) < 6 and not value.strip(b"0123456789.-")
            if len(value) >= _SHORTEST_PERSONAL and not is_small_number:
                self.hunt(value, self._personal[key], bounded=True)
        return self._personal[key]

    def hunt(self, value: bytes, new: bytes, *, bounded: bool) -> None:
        """From now on, replace `value` wherever it appears."""
        if value in self._hunted:
            return
        self._hunted.add(value)
        self.generation += 1
        for text in {value, Bare(value).text, value.replace(b" ", b"+")}:
            anchor = _anchor(text)
            self.sieve.add(anchor, Spelling(text, text.index(anchor), new, bounded))
            self.beginnings.add(text)
            if not anchor.isalnum():
                for escaped in (quote_from_bytes(anchor), json.dumps(to_text(anchor))[1:-1]):
                    self.sieve.add(escaped.encode(), None)
        if len(value) >= _SHORTEST_IN_BASE64:
            for core in base64_cores(value):
                self.beginnings.add(core)
                # One from each half, since a line may break in the other.
                for half in (core[: len(core) // 2], core[len(core) // 2 :]) if len(core) >= 16 else (core,):
                    self.sieve.add(_anchor(half), None)

    def _count(self, secret: bool) -> int:
        self._counts[secret, self.own] += 1
        return self._counts[secret, self.own]

    @staticmethod
    def _blank(rule: RedactRule) -> bytes:
        from retape.redaction.markers import MASK

        return MASK if rule.action is Action.MASK else b""


def base64_cores(value: bytes) -> Iterator[bytes]:
    """For each of the three places at which `value` may start, the characters that depend on it alone."""
    for shift in range(3):
        yield base64.b64encode(bytes(shift) + value)[(0, 2, 3)[shift] : (shift + len(value)) * 4 // 3]


def _anchor(text: bytes) -> bytes:
    run: bytes = max(reversed(re.findall(rb"[A-Za-z0-9]+", text)), key=len, default=b"")
    return run[-_ANCHOR:] if len(run) >= 3 else text
