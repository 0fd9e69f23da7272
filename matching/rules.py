"""The rules that users write in retape.toml and that Retape ships: ignore, background and kind."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from retape.matching.paths import JsonPath
from retape.matching.scope import SCOPE_KEYS, Scope
from retape.matching.tables import Table
from retape.store.events import Kind


@dataclass(frozen=True, slots=True)
class IgnoreRule:
    """Values that may differ between a recording and its replay."""

    scope: Scope
    kind: Kind | None
    json: JsonPath | None
    header: str | None
    query: str | None
    pattern: re.Pattern[str] | None
    """Narrows the rule to matching text: to its first group, if it has one."""
    bind: bool
    reason: str | None
    table: dict[str, Any] = field(compare=False)

    @classmethod
    def read(cls, values: object, where: str) -> IgnoreRule:
        table = Table(
            values, where, (*SCOPE_KEYS, "kind", "json", "header", "query", "pattern", "bind", "reason")
        )
        if not table.values.keys() - {"reason", "bind"}:
            raise table.error("it would ignore everything. Add 'json', 'query', 'header' or 'pattern'.")
        if len(table.values.keys() & {"json", "header", "query"}) > 1:
            raise table.error("give one of 'json', 'header' and 'query'. Write a rule for each.")
        header = table.get("header", str)
        return cls(
            scope=Scope.from_table(table),
            kind=table.choice("kind", Kind),
            json=table.json_path("json"),
            header=header and header.lower(),
            query=table.get("query", str),
            pattern=table.pattern("pattern"),
            bind=table.get("bind", bool) is not False,
            reason=table.get("reason", str),
            table=table.values,
        )

    @property
    def name(self) -> str:
        return self.reason or ", ".join(f"{key} = {value}" for key, value in self.table.items())


@dataclass(frozen=True, slots=True)
class BackgroundRule:
    """Traffic that is no part of the run, and the answer that Retape gives it."""

    scope: Scope
    status: int
    body: str

    @classmethod
    def read(cls, values: object, where: str) -> BackgroundRule:
        table = Table(values, where, (*SCOPE_KEYS, "status", "body", "reason"))
        if not table.values.keys() & {"host", "path"}:
            raise table.error("it would cover every request. Add 'host' or 'path'.")
        status, body = table.get("status", int) or 200, table.get("body", str)
        if not 200 <= status <= 599:
            raise table.error(f"'status' is {status}. Use a number from 200 to 599.")
        return cls(Scope.from_table(table), status, "{}" if body is None else body)


@dataclass(frozen=True, slots=True)
class KindRule:
    scope: Scope
    kind: Kind

    @classmethod
    def read(cls, values: object, where: str) -> KindRule:
        table = Table(values, where, (*SCOPE_KEYS, "kind", "reason"))
        kind = table.choice("kind", Kind)
        if kind is None:
            raise table.error(f"'kind' is missing. Use one of: {', '.join(Kind)}.")
        return cls(Scope.from_table(table), kind)
