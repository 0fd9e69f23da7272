"""The `[[redact]]` rules of retape.toml: what else to take out, and what to leave in its place."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from retape.jsontext.paths import JsonPath
from retape.tables import Table

_PLACES = {"header", "query", "json"}


class Detect(StrEnum):
    EMAIL = "email"
    PHONE = "phone"
    CARD = "card"
    IBAN = "iban"
    IP = "ip"


class Action(StrEnum):
    REMOVE = "remove"
    MASK = "mask"
    MARKER = "marker"


class Author(StrEnum):
    """Where a text comes from, which decides whose its secrets are."""

    AGENT = "agent"
    MACHINE = "machine"
    """It is neither sent nor answered: a file, a command line, a message for the user."""
    HOST = "host"
    MODEL = "model"


@dataclass(frozen=True, slots=True)
class RedactRule:
    """A place (`header`, `query` or `json`), a kind of text (`pattern` or `detect`), or one of each."""

    header: str | None
    query: str | None
    json: JsonPath | None
    pattern: re.Pattern[str] | None
    """Narrows the rule to matching text: to its first group, if it has one."""
    detect: Detect | None
    action: Action
    reason: str | None
    table: dict[str, Any] = field(compare=False)
    finds_long_word: bool = False
    """Each match of `pattern` holds a word of 24 characters or more, so it is tried only around those."""
    skipped: Callable[[str], int] | None = None
    """How many characters at the start of a text need no search."""

    @classmethod
    def read(cls, values: object, where: str) -> RedactRule:
        table = Table(values, where, (*_PLACES, "pattern", "detect", "action", "reason"))
        if not table.values.keys() - {"action", "reason"}:
            raise table.error("it chooses nothing. Add 'header', 'query', 'json', 'pattern' or 'detect'.")
        if len(table.values.keys() & _PLACES) > 1:
            raise table.error("give one of 'json', 'header' and 'query'. Write a rule for each.")
        if table.values.keys() >= {"pattern", "detect"}:
            raise table.error("give one of 'pattern' and 'detect'. Write a rule for each.")
        header, query, pattern = table.get("header", str), table.get("query", str), table.pattern("pattern")
        if "" in (header, query):
            raise table.error("the name is empty. Name a header or a query key.")
        if pattern is not None and pattern.search("") is not None:
            raise table.error("'pattern' matches empty text, so it would match everywhere. Use + for *.")
        return cls(
            header=header and header.lower(),
            query=query,
            json=table.json_path("json"),
            pattern=pattern,
            detect=table.choice("detect", Detect),
            action=table.choice("action", Action) or Action.MARKER,
            reason=table.get("reason", str),
            table=table.values,
        )

    @property
    def is_placed(self) -> bool:
        return not (self.header is None and self.query is None and self.json is None)

    @property
    def takes_all(self) -> bool:
        """Whether it takes the whole of what its place holds."""
        return self.pattern is None and self.detect is None

    @property
    def removes_place(self) -> bool:
        return self.takes_all and self.action is Action.REMOVE

    @property
    def name(self) -> str:
        chosen = (f"{key} = {value}" for key, value in self.table.items() if key != "action")
        return self.reason or ", ".join(chosen)
