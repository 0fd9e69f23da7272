"""Redacting JSON, and the JSON that its strings hold."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from retape.jsontext.edits import Edit, edited, shifted
from retape.jsontext.escapes import Unescaped
from retape.jsontext.paths import Position, Step, Steps
from retape.jsontext.tokens import Token, Type, is_document, tokens
from retape.redaction import names
from retape.redaction.finder import Finder
from retape.redaction.policy import Action, RedactRule

_NUMBER = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?")
_COMMA = re.compile(rb"\s*,\s*")
_NESTING = 8
_REMEMBER_FROM = 200
_MEMORY = 16 << 20


class Reach(NamedTuple):
    """How far each JSON path has come at some place."""

    open: tuple[tuple[RedactRule, Position], ...] = ()
    chosen: tuple[RedactRule, ...] = ()
    """The rules that name this place, or one around it."""

    def down(self, step: Step) -> Reach:
        moved = [(rule, rule.json.descend(position, step)) for rule, position in self.open if rule.json]
        arrived = [rule for rule, position in moved if rule.json and rule.json.ends_at(position)]
        return Reach(tuple(pair for pair in moved if pair[1]), (*self.chosen, *arrived))


class Documents:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._roots = tuple((rule, rule.json.root) for rule in finder.rules if rule.json)
        # Each turn of a chat repeats the last, so long strings that held nothing are passed over.
        self._clean: set[tuple[bytes, tuple[int, ...]]] = set()
        self._clean_size = self._clean_at = 0

    def reach(self, steps: Steps) -> Reach:
        reach = Reach(self._roots)
        for step in steps if self._roots else ():
            reach = reach.down(step)
        return reach

    def edits(self, data: bytes, outer: Reach | None = None, depth: int = 0, skip: Collection[int] = ()) -> list[Edit]:
        """A path may start at this document's root, or go on into it from `outer`. `skip` are starts of strings."""
        reaches: dict[Steps, Reach] = {
            (): Reach((*outer.open, *self._roots), outer.chosen) if outer else self.reach(())
        }

        def reach(steps: Steps) -> Reach:
            if steps not in reaches and self._roots:
                reaches[steps] = reach(steps[:-1]).down(steps[-1])
            return reaches[steps if self._roots else ()]

        edits: list[Edit] = []
        removed: list[tuple[int, int]] = []
        for token in tokens(data):
            here = reach(token.steps)
            if token.type is Type.STRING and token.start not in skip:
                edits += self._string(data, token, here, depth)
            elif token.type is Type.BARE:
                edits += self._bare(data[token.start : token.end], token, here)
            elif token.type is Type.NAME:
                edits += self._string(data, token, Reach(), _NESTING)
            elif token.type is Type.REST:
                edits += shifted(self._finder.text(data[token.start :]), token.start)
            if token.steps and token.start not in skip and any(rule.removes_place for rule in here.chosen):
                while edits and edits[-1].start >= token.lead:
                    edits.pop()
                while removed and removed[-1][0] >= token.lead:
                    removed.pop()
                removed.append((token.lead, min(token.span[1], len(data))))
        return sorted(edits + _with_commas(data, removed)) if removed else edits

    def value(self, text: bytes, steps: Steps, reach: Reach, depth: int = 0) -> list[Edit]:
        """For the content of a string."""
        finder = self._finder
        if name := self._credential_name(steps, text):
            exposed = finder.vault.is_exposed(text)
            if finder.vault.own or not exposed:
                new = finder.credential(text, f"field {name}", hunt=not exposed)
                return [Edit(0, len(text), new)] if new != text else []
        if depth < _NESTING and is_document(text):
            return self.edits(text, reach, depth + 1)
        return finder.text(text, reach.chosen)

    def _string(self, data: bytes, token: Token, reach: Reach, depth: int) -> list[Edit]:
        raw = data[token.start : token.end]
        if not (self._finder.suspects(raw) or self._credential_name(token.steps, raw)):
            return []
        if self._clean_at != self._finder.vault.generation or self._clean_size > _MEMORY:
            self._clean, self._clean_size, self._clean_at = set(), 0, self._finder.vault.generation
        key = (raw, (hash(token.steps[-1:]), *map(id, reach.chosen), *(hash(place) for _, place in reach.open)))
        if key in self._clean:
            return []
        content = Unescaped(raw)
        edits = content.in_json(self.value(content.text, token.steps, reach, depth), token.start)
        if not edits and len(raw) >= _REMEMBER_FROM:
            self._clean.add(key)
            self._clean_size += len(raw)
        return edits

    def _bare(self, text: bytes, token: Token, reach: Reach) -> list[Edit]:
        if text in (b"true", b"false", b"null"):
            return []
        if not _NUMBER.fullmatch(text):
            return shifted(self._finder.text(text, reach.chosen), token.start)
        new = edited(text, self.value(text, token.steps, reach))
        if new == text:
            return []
        if any(rule.action is Action.MASK for rule in reach.chosen):
            new = b"0"
        return [Edit(token.start, token.end, new if _NUMBER.fullmatch(new) else b'"%b"' % new)]

    def _credential_name(self, steps: Steps, value: bytes) -> str | None:
        name = next((step for step in reversed(steps) if isinstance(step, str)), "")
        if not (self._finder.defaults and names.is_credential(name, value, in_url=False)):
            return None
        # A model's own tokens are listed under that name too.
        return None if any("logprob" in str(step).lower() for step in steps) else name


def _with_commas(data: bytes, members: list[tuple[int, int]]) -> list[Edit]:
    """Edits that remove these members, and with each run of them one comma."""
    runs: list[tuple[int, int]] = []
    for start, end in members:
        if runs and _COMMA.fullmatch(data, runs[-1][1], start):
            start = runs.pop()[0]
        runs.append((start, end))
    edits = []
    for start, end in runs:
        if following := _COMMA.match(data, end):
            end = following.end()
        elif (comma := data.rfind(b",", max(start - 1000, 0), start)) >= 0 and _COMMA.fullmatch(data, comma, start):
            start = comma
        edits.append(Edit(start, end, b""))
    return edits
