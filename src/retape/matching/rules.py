"""The ignore, background and kind rules of retape.toml, and the built-in ones in the same form."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from retape.jsontext.paths import JsonPath, spell
from retape.store.events import Kind, Origin, Request
from retape.tables import Table

SCOPE_KEYS = ("host", "path", "method")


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
        return (
            self.host is None
            or fnmatchcase(origin.host, self.host)
            or fnmatchcase(f"{origin.host}:{origin.port}", self.host)
        )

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
    table: dict[str, Any]

    @classmethod
    def read(cls, values: object, where: str) -> IgnoreRule:
        table = Table(values, where, (*SCOPE_KEYS, *_PARTS, "kind", "pattern", "bind", "reason"))
        if not table.values.keys() - {"reason", "bind"}:
            raise table.error("it would ignore everything. Add 'json', 'query', 'header' or 'pattern'.")
        named = [key for key in _PARTS if key in table.values]
        if len(named) > 1:
            raise table.error("give one of 'json', 'header' and 'query'. Write a rule for each.")
        header, pattern = table.get("header", str), table.pattern("pattern")
        name = header.lower() if header else table.get("query", str)
        field = JsonPath(spell([name])) if name else table.json_path("json")
        if named and field is None:
            raise table.error(f"'{named[0]}' is empty. Give a name.")
        table.get("reason", str)
        return cls(
            scope=Scope.from_table(table),
            kind=table.choice("kind", Kind),
            part=_PARTS[named[0]] if named else None,
            field=field,
            pattern=pattern,
            needle=_needle(field, pattern),
            bind=table.get("bind", bool) is not False,
            table=table.values,
        )

    @property
    def covers_all(self) -> bool:
        """Whether the whole query and body may differ."""
        return self.field is None and self.pattern is None

    @property
    def name(self) -> str:
        return self.table.get("reason") or ", ".join(f"{key} = {value}" for key, value in self.table.items())


def _needle(field: JsonPath | None, pattern: re.Pattern[str] | None) -> bytes:
    # A rule for a whole field also covers a request that lacks it, which then has nothing to mask.
    if field:
        words: list[str] = re.findall(r"[\w-]+", " ".join(field.names), re.ASCII)
        return max(words, key=len, default="").encode()
    found = re.match(r"[\w-]+(?![*?{])", pattern.pattern, re.ASCII) if pattern and "|" not in pattern.pattern else None
    return found[0].encode() if found else b""


@dataclass(frozen=True, slots=True)
class BackgroundRule:
    """Traffic that is no part of the run, and the answer that Retape gives it."""

    scope: Scope
    status: int
    body: str
    table: dict[str, Any]

    @classmethod
    def read(cls, values: object, where: str) -> BackgroundRule:
        table = Table(values, where, (*SCOPE_KEYS, "status", "body", "reason"))
        if not table.values.keys() & {"host", "path"}:
            raise table.error("it would cover every request. Add 'host' or 'path'.")
        status, body = table.get("status", int) or 200, table.get("body", str)
        if not 200 <= status <= 599:
            raise table.error(f"'status' is {status}. Use a number from 200 to 599.")
        return cls(Scope.from_table(table), status, "{}" if body is None else body, table.values)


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


UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"

BUILT_IN_IGNORE: list[dict[str, Any]] = [
    {"json": "prompt_cache_key", "pattern": r"^agents-sdk:\w+:([\w-]+)$", "reason": "OpenAI Agents SDK cache key"},
    {"pattern": "pyd_ai_[0-9a-f]{32}", "reason": "pydantic-ai tool call id"},
    {"pattern": f"lc_(?:run--)?({UUID})", "reason": "LangChain message id"},
    {"json": '*._meta["io.modelcontextprotocol/clientInfo"].version', "bind": False, "reason": "MCP client version"},
    {"json": "params.clientInfo.version", "bind": False, "reason": "MCP client version"},
    {"path": "/mcp/initialize", "json": "arguments.clientInfo.version", "bind": False, "reason": "MCP client version"},
    {"json": "*._meta.traceparent", "bind": False, "reason": "MCP trace context"},
    {"json": "clientRequestToken", "pattern": UUID, "reason": "AWS SDK idempotency token"},
    {"json": "ClientRequestToken", "pattern": UUID, "reason": "AWS SDK idempotency token"},
    {"host": "*.amazonaws.com", "json": "clientToken", "pattern": UUID, "reason": "AWS SDK idempotency token"},
    {"host": "*.amazonaws.com", "json": "ClientToken", "pattern": UUID, "reason": "AWS SDK idempotency token"},
]

BUILT_IN_BACKGROUND: list[dict[str, Any]] = [
    {"method": "POST", "path": "/v1/traces/ingest", "reason": "OpenAI Agents SDK traces"},
    {"method": "POST", "path": "*/v1/traces", "body": "", "reason": "OpenTelemetry export"},
    {"method": "POST", "host": "*:4318", "path": "/v1/*", "body": "", "reason": "OpenTelemetry export"},
    {"host": "*api.smith.langchain.com", "path": "/runs/multipart", "reason": "LangSmith traces"},
    {"host": "*api.smith.langchain.com", "path": "/runs/batch", "reason": "LangSmith traces"},
    {"host": "*api.smith.langchain.com", "path": "/info", "reason": "LangSmith traces"},
    {"host": "logfire-*.pydantic.dev", "path": "/v1/metrics", "body": "", "reason": "Logfire traces"},
    {"host": "logfire-*.pydantic.dev", "path": "/v1/logs", "body": "", "reason": "Logfire traces"},
    {"host": "*.langfuse.com", "path": "/api/public/ingestion", "reason": "Langfuse traces"},
    {"host": "*.i.posthog.com", "method": "POST", "path": "/batch*", "reason": "PostHog analytics"},
    {"host": "*.ingest*.sentry.io", "method": "POST", "reason": "Sentry reports"},
    # A 404 makes these fall back on the copy that they were installed with.
    {"host": "raw.githubusercontent.com", "path": "/BerriAI/litellm/*.json", "status": 404, "reason": "LiteLLM data"},
    {"host": "raw.githubusercontent.com", "path": "/pydantic/genai-prices/*.json", "status": 404, "reason": "prices"},
]
