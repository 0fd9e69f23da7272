"""The ignore, optional, background and kind rules of retape.toml. `standards` has the built-in ones, in this form."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from retape.jsontext.paths import JsonPath, spell
from retape.store.entry import Entry
from retape.store.events import Kind, Origin, Request
from retape.tables import Table

SCOPE_KEYS = ("host", "path", "method")
TOOL_RESULT = "tool_result"
_REGEX_SIGN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|([()|])", re.DOTALL)
_PLAIN_END = re.compile(r"[^]*?]*\Z")


@dataclass(frozen=True, slots=True)
class Scope:
    """`host` and `path` are globs; a host without a port means any port. What is left out is anything."""

    host: str | None = None
    path: str | None = None
    method: str | None = None

    @classmethod
    def from_table(cls, table: Table) -> Scope:
        host, path, method = (table.get(key, str) for key in SCOPE_KEYS)
        if host is not None and "/" in host:
            raise table.error(f"'host' is '{host}'. Give the host alone, and the rest as 'path'.")
        if path is not None and not path.startswith(("/", "*")):
            raise table.error(f"'path' is '{path}', but a URL path starts with '/'. For a field, use 'json'.")
        return cls(host and host.lower(), path, method and method.upper())

    def covers_origin(self, origin: Origin) -> bool:
        if self.host is None:
            return True
        spellings = origin.host, f"{origin.host}:{origin.port}"
        # Most built-in globs are ruled out by their plain end, which spares each start compiling them.
        end = _PLAIN_END.findall(self.host)[0]
        return any(each.endswith(end) and fnmatchcase(each, self.host) for each in spellings)

    def covers(self, request: Request) -> bool:
        return (
            (self.method is None or self.method == request.method)
            and (self.path is None or fnmatchcase(request.path, self.path))
            and self.covers_origin(request.origin)
        )


_PARTS = {"json": "body", "header": "headers", "query": "query"}


@dataclass(frozen=True, slots=True, eq=False)
class IgnoreRule:
    """Values that may differ between a recording and its replay."""

    scope: Scope
    kind: Kind | None
    part: str | None
    """The part of the normalised request that `field` starts from."""
    field: JsonPath | None
    pattern: re.Pattern[str] | None
    """Narrows the rule to matching text: to its first group, if it has one."""
    needle: bytes
    """Every request that the rule touches holds this."""
    bind: bool
    binds_any: bool
    """Whether a value is bound even if it does not look like an id."""
    in_tool_results: bool
    exceptions: frozenset[str]
    """Values that count although the rule finds them."""
    pairs: Mapping[tuple[str, str], str] | None
    """The only changes that are tolerated, old and new, each with its name for the report."""
    table: dict[str, Any]
    hint: re.Pattern[str] | None = None
    """Is in every text in which `pattern` is, and is much quicker to look for. Such a rule is not tried on base64."""
    sorts_files: bool = False

    @classmethod
    def read(cls, values: object, where: str, pairs: Mapping[tuple[str, str], str] | None = None) -> IgnoreRule:
        table = Table(values, where, (*SCOPE_KEYS, *_PARTS, "kind", "pattern", "within", "except", "bind", "reason"))
        if not table.values.keys() - {"reason", "bind", "except"}:
            raise table.error("it would ignore everything. Add 'json', 'query', 'header' or 'pattern'.")
        named = [key for key in _PARTS if key in table.values]
        if len(named) > 1:
            raise table.error("give one of 'json', 'header' and 'query'. Write a rule for each.")
        header, pattern = table.get("header", str), table.pattern("pattern")
        name = header.lower() if header else table.get("query", str)
        field = JsonPath(spell([name])) if name else table.json_path("json")
        if named and field is None:
            raise table.error(f"'{named[0]}' is empty. Give a name.")
        within, exceptions = table.get("within", str), table.get("except", list) or []
        if within is not None and (within != TOOL_RESULT or pattern is None or named):
            raise table.error(f"'within' must be '{TOOL_RESULT}', with a 'pattern' and no 'json', 'query' or 'header'.")
        if not all(type(value) is str for value in exceptions):
            raise table.error("'except' must be a list of strings. Put numbers in quotes.")
        table.get("reason", str)
        binds_any = table.values.get("bind") == "always"
        return cls(
            scope=Scope.from_table(table),
            kind=table.choice("kind", Kind),
            part=_PARTS[named[0]] if named else None,
            field=field,
            pattern=pattern,
            needle=_needle(field, pattern),
            bind=binds_any or table.get("bind", bool) is not False,
            binds_any=binds_any,
            in_tool_results=within is not None,
            exceptions=frozenset(exceptions),
            pairs=pairs,
            table=table.values,
        )

    @property
    def covers_all(self) -> bool:
        """Whether the whole query and body may differ."""
        return self.field is None and self.pattern is None

    @property
    def name(self) -> str:
        return _name(self.table)


def _name(table: dict[str, Any]) -> str:
    return table.get("reason") or ", ".join(f"{key} = {value}" for key, value in table.items())


def _needle(field: JsonPath | None, pattern: re.Pattern[str] | None) -> bytes:
    # A rule for a whole field also covers a request that lacks it, which then has nothing to mask.
    if field and field.names:
        words: list[str] = re.findall(r"[\w-]+", " ".join(field.names), re.ASCII)
        return max(words, key=len, default="").encode()
    found = re.match(r"[\w-]+(?![*?{])", pattern.pattern, re.ASCII) if pattern else None
    return found[0].encode() if found and not _has_alternatives(found.string) else b""


def _has_alternatives(pattern: str) -> bool:
    """Whether it may have a `|` outside every group, so that a match need not hold its first word."""
    depth = 0
    for sign in _REGEX_SIGN.findall(pattern):
        depth += (sign == "(") - (sign == ")")
        if sign == "|" and depth <= 0:
            return True
    return "|" in pattern and "#" in pattern  # A comment may hold a bracket.


def _holds(request: Request, pattern: re.Pattern[str] | None) -> bool:
    """Whether the pattern is found in the body, or else in the query."""
    if pattern is None:
        return True
    if request.body.is_large:
        return False
    return any(pattern.search(text) for text in (request.body.read().decode(errors="replace"), request.query))


@dataclass(frozen=True, slots=True)
class OptionalRule:
    """Recorded calls that may come any number of times, or never."""

    scope: Scope
    scheme: str | None
    kind: Kind | None
    pattern: re.Pattern[str] | None
    table: dict[str, Any]

    @classmethod
    def read(cls, values: object, where: str) -> OptionalRule:
        table = Table(values, where, (*SCOPE_KEYS, "scheme", "kind", "pattern", "reason"))
        if not table.values.keys() - {"method", "reason"}:
            raise table.error("it would cover every request. Add 'host' or 'path'.")
        table.get("reason", str)
        scheme, kind = table.get("scheme", str), table.choice("kind", Kind)
        return cls(Scope.from_table(table), scheme, kind, table.pattern("pattern"), table.values)

    @property
    def name(self) -> str:
        return f"optional: {_name(self.table)}"

    def may_cover(self, origin: Origin, kind: Kind, operation: str) -> bool:
        """By what an entry says with no unpacking."""
        if self.kind not in (None, kind) or self.scheme not in (None, origin.scheme):
            return False
        _, spelled_as_url, path = operation.partition(f" {origin.authority}/")
        if spelled_as_url and not fnmatchcase(f"/{path}", self.scope.path or "*"):
            return False
        return self.scope.covers_origin(origin)

    def covers(self, entry: Entry) -> bool:
        if not self.may_cover(entry.origin, entry.kind, entry.operation):
            return False
        return self.scope.covers(request := entry.request()) and _holds(request, self.pattern)


@dataclass(frozen=True, slots=True)
class BackgroundRule:
    """Traffic that is no part of the run, and the answer that Retape gives it."""

    scope: Scope
    status: int
    body: str
    pattern: re.Pattern[str] | None
    """What the request must hold, where its address alone could be that of a real call."""
    table: dict[str, Any]

    @classmethod
    def read(cls, values: object, where: str) -> BackgroundRule:
        table = Table(values, where, (*SCOPE_KEYS, "pattern", "status", "body", "reason"))
        if not table.values.keys() & {"host", "path"}:
            raise table.error("it would cover every request. Add 'host' or 'path'.")
        status, body = table.get("status", int) or 200, table.get("body", str)
        if not 200 <= status <= 599:
            raise table.error(f"'status' is {status}. Use a number from 200 to 599.")
        return cls(
            Scope.from_table(table), status, "{}" if body is None else body, table.pattern("pattern"), table.values
        )

    def covers_content(self, request: Request) -> bool:
        return _holds(request, self.pattern)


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
