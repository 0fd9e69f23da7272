"""Which requests a rule is about."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase

from retape.store.events import Origin, Request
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
