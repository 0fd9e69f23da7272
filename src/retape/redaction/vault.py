"""The values that a run has met and must not keep, each with what stands for it."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from retape.jsontext.escapes import Bare, to_text
from retape.redaction.exposure import Exposure
from retape.redaction.placeholders import (
    NUMBERS,
    Series,
    format_1_placeholder,
    is_placeholder,
    may_be_placeholder,
    placeholder,
    unpadded,
)
from retape.redaction.policy import Action, Author, RedactRule
from retape.redaction.sieve import Beginnings, Sieve
from retape.redaction.values import is_distinctive, is_generated, is_label, is_stand_in, is_unguessable

_ANCHOR = 12
_SHORTEST_PERSONAL = 3
_SHORTEST_IN_BASE64 = 8


class Label(NamedTuple):
    """What a secret is taken for."""

    what: str
    certain: bool = True
    """It is a credential beyond doubt, in a place where credentials go."""
    chosen: bool = False
    """A person may have made it up."""
    in_text: bool = False
    """It is part of some content, which an agent may keep or hand on."""
    hunted: bool = True


class Spelling(NamedTuple):
    """A value, found by its anchor: a run of letters and digits in it, which escaping leaves alone."""

    text: bytes
    offset: int
    """Of the anchor."""
    new: bytes
    bounded: bool
    """It counts only as a word of its own."""
    lead: int = 0
    """If not 0, so many bytes of `text` only lead up to the value, which counts where the agent has cut it short."""


class Vault:
    def __init__(
        self, exposure: Exposure | None = None, format_: int = 1, key: Callable[[], bytes] | None = None, first: int = 0
    ) -> None:
        """`key` is for the fingerprints of passwords. With `first`, lower numbers are in use already."""
        self.exposure, self.format = exposure or Exposure(), format_
        self._key, self._first = key or os.urandom(32).__bytes__, first
        self.author = Author.AGENT
        """Of the text at hand."""
        self.secrets: dict[bytes, bytes] = {}
        self.values: dict[bytes, bytes] = {}
        """For each placeholder, the secret."""
        self.sent: dict[bytes, bytes] = {}
        """The same, of those that the agent has sent."""
        self.altered: dict[str, None] = {}
        """What has been taken out of the answer at hand that no replay can put back."""
        self.left_in_clear: dict[str, None] = {}
        """What gave a value away as a secret only after an earlier request had put it in the cassette."""
        self.found: list[tuple[str, bytes]] = []
        """What each value is, in the order met."""
        self.originals: dict[str, str] = {}
        """For each marker of the agent's own, the value."""
        self.sieve: Sieve[Spelling | None] = Sieve()
        """None: base64 that may hold a value."""
        self.beginnings = Beginnings()
        self.renumbers = False
        """Markers that are there already get new numbers, in one sequence with those that are added."""
        self.on_use: Callable[[bytes], object] = lambda new: None
        """Told each replacement that is made for a value met before."""
        self._personal: dict[tuple[Action, str], bytes] = {}
        self._exposed: set[bytes] = set()
        self._hunted: set[bytes] = set()
        self.needles: list[list[bytes]] = []
        """For each generation, what shows that a text may hold its value."""
        self._counts: Counter[object] = Counter()

    @property
    def own(self) -> bool:
        return self.author is Author.AGENT

    @property
    def in_answer(self) -> bool:
        return self.author in (Author.HOST, Author.MODEL)

    @property
    def generation(self) -> int:
        """Goes up with each new value to hunt."""
        return len(self.needles)

    def may_hold_newer(self, data: bytes, generation: int) -> bool:
        """Whether `data` may hold a value which came after that generation."""
        return any(needle in data for needles in self.needles[generation:] for needle in needles)

    def secret(self, value: bytes, label: Label, *, signs_jwt: bool = False) -> bytes:
        """The placeholder for a secret, or the value itself if it is to stay."""
        value, padding = unpadded(value) if self.format > 1 else (value, b"")
        if value not in self.secrets:
            if self._stays(value, label):
                return value + padding
            self.keep(value, label, self._placeholder(value, label, signs_jwt))
            if label.in_text and self.in_answer:
                self.altered[label.what] = None
            elif label.in_text and self.own and is_distinctive(value) and self.exposure.was_sent(value):
                self.left_in_clear[label.what] = None
        return self.used(self.secrets[value]) + padding

    def keep(self, value: bytes, label: Label, new: bytes) -> None:
        self.secrets[value], self.values[new] = new, value
        self.found.append((label.what, value))
        hunted = is_distinctive(value)
        if self.format > 1 and self.in_answer:
            # Nothing gives an issued secret back, so one that may be a plain word is not sought in prose.
            is_word = value.isalpha() and len(value) < _ANCHOR and not is_generated(value)
            hunted = (hunted and not is_word) or (value.isdigit() and len(value) >= 6)
        if hunted and label.hunted:
            self.hunt(value, new, bounded=len(value) < _ANCHOR)

    def used(self, new: bytes) -> bytes:
        self.on_use(new)
        if self.own and new in self.values:
            self.sent[new] = self.values[new]
        return new

    def _stays(self, value: bytes, label: Label) -> bool:
        if is_placeholder(value) or self.format == 1:
            return is_placeholder(value)
        if value in self.values or (self._first and may_be_placeholder(value)):
            return True
        if not self.in_answer:
            return False
        # A model knows no secret that it was not told. The passwords that it makes up are for samples and tests.
        is_made_up = self.author is Author.MODEL and not is_generated(re.sub(rb"[^\w+/.-]", b"", value))
        is_no_secret = len(value) < 4 or is_label(value) or (label.chosen and is_stand_in(value))
        return is_made_up or is_no_secret or self.is_exposed(value)

    def _placeholder(self, value: bytes, label: Label, signs_jwt: bool) -> bytes:
        if self.format == 1:
            return format_1_placeholder("0" if self.own else "1", self._count(("secret", self.own)), value)
        if self.in_answer:
            # Cookies come and go by chance. Counted apart, they leave the other numbers the same in two runs.
            is_cookie = label.what == "cookie"
            series, number = Series.ISSUED, self._first + 2 * self._count(("issued", is_cookie)) - (not is_cookie)
        elif label.certain:
            series, number = Series.CERTAIN, self._first + self._count("certain")
        else:
            # A plain digest would let anyone with the cassette try out passwords.
            is_safe = not label.chosen and is_unguessable(value)
            digest = hashlib.sha256(value).digest() if is_safe else hmac.digest(self._key(), value, "sha256")
            series, number = Series.GUESSED, int.from_bytes(digest[:8]) % NUMBERS
        made = (placeholder(series, number + n, value, chosen=label.chosen, signs_jwt=signs_jwt) for n in range(100))
        first = next(made)
        return first if first not in self.values else next((each for each in made if each not in self.values), first)

    def expect_cut(self, lead: bytes, value: bytes, new: bytes) -> None:
        """An agent that shortens a page may send `lead` and only the start of `value`."""
        if len(new) == len(value) and new != value and re.search(rb"[A-Za-z0-9]{3}", lead):
            anchor = _anchor(lead)
            self.sieve.add(anchor, Spelling(lead + value, lead.index(anchor), new, False, len(lead)))
            self.needles.append([anchor])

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
                marker = markers.marker(text, own=self.own, count=self._count(("marker", self.own)))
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
        needles: list[tuple[bytes, Spelling | None]] = []
        for text in {value, Bare(value).text, value.replace(b" ", b"+")}:
            anchor = _anchor(text)
            needles.append((anchor, Spelling(text, text.index(anchor), new, bounded)))
            self.beginnings.add(text)
            if not anchor.isalnum():
                for escaped in (quote_from_bytes(anchor), json.dumps(to_text(anchor))[1:-1]):
                    needles.append((escaped.encode(), None))
        if len(value) >= _SHORTEST_IN_BASE64:
            for core in base64_cores(value):
                self.beginnings.add(core)
                # One from each half, since a line may break in the other.
                for half in (core[: len(core) // 2], core[len(core) // 2 :]) if len(core) >= 16 else (core,):
                    needles.append((_anchor(half), None))
        for needle, meaning in needles:
            self.sieve.add(needle, meaning)
        self.needles.append([needle for needle, _ in needles])

    def _count(self, what: object) -> int:
        self._counts[what] += 1
        return self._counts[what]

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
