"""Redacting JSON, and the JSON that its strings hold."""

from __future__ import annotations

import base64
import re
from collections.abc import Collection
from typing import NamedTuple

from retape.jsontext.edits import Edit, edited, shifted
from retape.jsontext.escapes import Unescaped
from retape.jsontext.paths import Position, Step, Steps
from retape.jsontext.tokens import Token, Type, is_document, tokens
from retape.redaction.defaults import Place
from retape.redaction.finder import Finder, is_text
from retape.redaction.placeholders import holds_placeholder, own_placeholders
from retape.redaction.policy import Action, Author, RedactRule
from retape.redaction.stores import Holds, Store, store_at, stores_in
from retape.redaction.values import is_generated, is_password, is_token
from retape.redaction.vault import Label

_NUMBER = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?")
_WAS_NUMBER = rb"\u0052"
"""A placeholder's R, escaped, tells a replay to give the value back as a number."""
_COMMA = re.compile(rb"\s*,\s*")
_FLAG = re.compile(rb"--(?!no-|ask-|prompt-)[\w-]{2,60}")
_ARGUMENT = re.compile(rb"(?![-/]|[A-Za-z_.]+\Z)\S+")
_NAMES_A_VALUE = ("name", "Name", "key", "Key", "ParameterKey", "secretKey", "label")
_IS_A_VALUE = ("value", "Value", "ParameterValue", "secretValue")
_NESTING = 8
_REMEMBER_FROM = 2000
_MEMORY = 2 << 20


class Reach(NamedTuple):
    """How far each JSON path has come at some place."""

    open: tuple[tuple[RedactRule, Position], ...] = ()
    chosen: tuple[RedactRule, ...] = ()
    """The rules that name this place, or one around it."""
    store: Store | None = None
    """The secret store that keeps a value here."""

    def down(self, step: Step) -> Reach:
        moved = [(rule, rule.json.descend(position, step)) for rule, position in self.open if rule.json]
        arrived = [rule for rule, position in moved if rule.json and rule.json.ends_at(position)]
        return Reach(tuple(pair for pair in moved if pair[1]), (*self.chosen, *arrived), self.store)


class Documents:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._roots = tuple((rule, rule.json.root) for rule in finder.rules if rule.json)
        # In a chat, names and short values come again in each message, and a long one when its cache marker moves.
        # So their edits are kept, with the vault's generation.
        self._known: dict[object, tuple[int, list[Edit]]] = {}
        self._known_size = 0

    @property
    def has_indexed_paths(self) -> bool:
        return any(rule.json and rule.json.has_index for rule, _ in self._roots)

    def stores_in(self, data: bytes) -> frozenset[Store]:
        return stores_in(data) if self._is_modern else frozenset()

    @property
    def _is_modern(self) -> bool:
        return self._finder.defaults is not None and self._finder.vault.format > 1

    def reach(self, steps: Steps) -> Reach:
        reach = Reach(self._roots)
        for step in steps if self._roots else ():
            reach = reach.down(step)
        return reach

    def edits(
        self,
        data: bytes,
        outer: Reach | None = None,
        depth: int = 0,
        skip: Collection[int] = (),
        stores: frozenset[Store] | None = None,
    ) -> list[Edit]:
        """A path may start at this document's root, or go on into it from `outer`. `skip` are starts of strings.

        `stores` are those of the whole document, if `data` is only part of it.
        """
        reaches: dict[Steps, Reach] = {
            (): Reach((*outer.open, *self._roots), outer.chosen, outer.store) if outer else self.reach(())
        }
        is_modern, stores = self._is_modern, self.stores_in(data) if stores is None else stores
        named: tuple[Steps, str] | None = None
        flag: tuple[Steps, str] | None = None

        def reach(steps: Steps) -> Reach:
            if steps not in reaches and self._roots:
                reaches[steps] = reach(steps[:-1]).down(steps[-1])
            return reaches[steps if self._roots else ()]

        edits: list[Edit] = []
        removed: list[tuple[int, int]] = []
        for token in tokens(data):
            here = reach(token.steps)
            if token.type is Type.STRING and token.start not in skip:
                if stores and (store := store_at(stores, token.steps)):
                    here = here._replace(store=store)
                # In {"name": "DB_PASSWORD", "value": "…"} one member names the other.
                if is_modern and token.steps and token.steps[-1] in _NAMES_A_VALUE and token.end - token.start < 100:
                    named = token.steps[:-1], data[token.start : token.end].decode(errors="replace")
                elif named and token.steps and token.steps[-1] in _IS_A_VALUE and token.steps[:-1] == named[0]:
                    token = token._replace(steps=(*named[0], 0, named[1]))
                # In ["--password", "…"] an item names the next.
                if is_modern and token.steps and isinstance(index := token.steps[-1], int):
                    place, argument = token.steps, data[token.start : min(token.end, token.start + 200)]
                    if flag and flag[0] == place and _ARGUMENT.fullmatch(argument) and is_password(argument):
                        token = token._replace(steps=(*place, flag[1]))
                    flag = ((*place[:-1], index + 1), argument[2:].decode()) if _FLAG.fullmatch(argument) else None
                found = self._string(data, token, here, depth)
                edits += _as_number(data, token, found) if found and self._finder.defaults is None else found
            elif token.type is Type.BARE:
                edits += self._bare(data[token.start : token.end], token, here, depth)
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
        if reach.store and reach.store.in_base64:
            return self._in_base64(text, steps, reach._replace(store=reach.store._replace(in_base64=False)), depth)
        if label := self._label(steps, text, depth):
            exposed = finder.vault.is_exposed(text)
            if finder.vault.own and exposed:
                finder.vault.left_in_clear[label.what] = None
            if finder.vault.own or not exposed:
                new = finder.credential(text, label._replace(hunted=not exposed))
                return [Edit(0, len(text), new)] if new != text else []
        if depth < _NESTING and is_document(text):
            store = reach.store and reach.store._replace(holds=Holds.MEMBER)
            return self.edits(text, reach._replace(store=store), depth + 1)
        edits = finder.text(text, reach.chosen)
        if reach.store and not edits and _is_stored_secret(text, reach.store):
            new = finder.secret(text, Label(f"secret in {reach.store.name}", certain=False, chosen=not is_token(text)))
            return [Edit(0, len(text), new)] if new != text else []
        return edits

    def _in_base64(self, text: bytes, steps: Steps, reach: Reach, depth: int) -> list[Edit]:
        try:
            content = base64.b64decode(text, validate=True)
        except ValueError:
            return self.value(text, steps, reach, depth)
        bare = content.removesuffix(b"\n") if is_text(content) else content
        if (edits := self.value(bare, steps, reach, depth)) and self._finder.vault.in_answer:
            new = base64.b64encode(edited(content, edits))
            # The agent may hand it on as it came, without decoding it.
            self._finder.vault.hunt(text, new, bounded=True)
        return [Edit(0, len(text), base64.b64encode(edited(content, edits)))] if edits else []

    def _string(self, data: bytes, token: Token, reach: Reach, depth: int) -> list[Edit]:
        raw, vault, key = data[token.start : token.end], self._finder.vault, None
        if len(data) >= _REMEMBER_FROM and not vault.in_answer:
            names = tuple([step if type(step) is str else 0 for step in token.steps])
            rules = (*map(id, reach.chosen), *((id(rule), at) for rule, at in reach.open)) if self._roots else ()
            place = (names, depth, reach.store, rules)
            since, edits = self._known.get(key := (raw, vault.author, self._finder.authorized, place), (-1, []))
            if since == vault.generation or (since >= 0 and not vault.may_hold_newer(raw, since)):
                self._known[key] = vault.generation, edits
                return shifted(edits, token.start) if edits else edits
        generation, edits = vault.generation, []
        if reach.store or self._finder.suspects(raw) or self._label(token.steps, raw, depth):
            content = Unescaped(raw)
            edits = content.in_json(self.value(content.text, token.steps, reach, depth), 0)
        if key is not None:
            if self._known_size > _MEMORY:
                self._known, self._known_size = {}, 0
            self._known[key] = generation, edits
            self._known_size += len(raw) + 300
        return shifted(edits, token.start)

    def _bare(self, text: bytes, token: Token, reach: Reach, depth: int) -> list[Edit]:
        if text in (b"true", b"false", b"null"):
            return []
        if not _NUMBER.fullmatch(text):
            return shifted(self._finder.text(text, reach.chosen), token.start)
        new = edited(text, self.value(text, token.steps, reach._replace(store=None), depth))
        if new == text:
            return []
        if any(rule.action is Action.MASK for rule in reach.chosen):
            new = b"0"
        if self._finder.vault.in_answer and self._finder.vault.format > 1 and new[:1] == b"R" and own_placeholders(new):
            new = _WAS_NUMBER + new[1:]
        return [Edit(token.start, token.end, new if _NUMBER.fullmatch(new) else b'"%b"' % new)]

    def _label(self, steps: Steps, value: bytes, depth: int) -> Label | None:
        name = next((step for step in reversed(steps) if isinstance(step, str)), "")
        is_content = depth > 0 or any(isinstance(step, int) for step in steps)
        label = self._finder.field(name, value, Place.CONTENT if is_content else Place.FIELD)
        # Terraform and ARM write {"db_password": {"value": "…"}}.
        if steps[-1:] == ("value",) and steps[-2:-1] and self._finder.vault.format > 1 and not value.isalpha():
            label = self._finder.field(str(steps[-2]), value, Place.CONTENT) if is_password(value) else None
        # A model's own tokens are listed under that name too.
        if label is None or any("logprob" in str(step).lower() for step in steps):
            return None
        return label._replace(in_text=self._finder.vault.author is Author.MODEL)


def _as_number(data: bytes, token: Token, edits: list[Edit]) -> list[Edit]:
    """The edits of a string, which lose its quotes if it stands for a number and gets one back."""
    start, end, new = edits[0]
    was_number = (start, end) == (token.start, token.end) and data.startswith(_WAS_NUMBER, start)
    is_placeholder = was_number and own_placeholders(b"R" + data[start + len(_WAS_NUMBER) : end])
    return [Edit(start - 1, end + 1, new)] if is_placeholder and _NUMBER.fullmatch(new) else edits


def _is_stored_secret(value: bytes, store: Store) -> bool:
    """For a value of a store in which nothing else was found. A host or a region beside a password is a setting."""
    if holds_placeholder(value):
        return False
    if not is_text(value):
        return True
    if store.holds is Holds.SECRET:
        return is_password(value) or (len(value.split()) > 2 and b"\n" not in value)
    is_setting = re.fullmatch(rb"[a-z\d]+(?:[._-][a-z]+|[._-]\d{1,2})+|[A-Z]?[a-z]+|[\d.]+|.*\s.*|.+\.[a-z]{2,}", value)
    return is_generated(value) or (len(value) >= 8 and is_password(value) and not is_setting)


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
