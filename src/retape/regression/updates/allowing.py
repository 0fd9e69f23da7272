"""The user's leave for a new call to go live: `METHOD host/path`, or `CALL name` for a function or an MCP tool."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from retape.errors import InputError
from retape.regression.endpoints import climbs
from retape.store.commands import COMMAND_SCHEMES, is_setup
from retape.store.events import Request

_FUNCTION = "CALL"
_RULE = re.compile(r"([A-Za-z]+|\*) +(\S.*)")
_PLACE = re.compile(r"(?:(?:https?|wss?)://)?(\[[^\]]+\]|[^/:\s]+)(?::(\d{1,5}))?(/[^?\s]*)?(?:\?\S*)?")


class AllowRule(NamedTuple):
    """In each part, `*` stands for any text."""

    method: str
    host: str
    """For `CALL`, the name."""
    port: int | None = None
    path: str = "*"

    @classmethod
    def read(cls, text: str) -> AllowRule:
        if found := _RULE.fullmatch(text.strip()):
            if (method := found[1].upper()) == _FUNCTION:
                return cls(method, found[2])
            if place := _PLACE.fullmatch(found[2]):
                return cls(method, place[1].strip("[]").lower(), int(place[2]) if place[2] else None, place[3] or "*")
        raise InputError(
            f"cannot allow '{text}'. Write 'METHOD host/path', as in 'GET shop.example.com/orders/*', or 'CALL name'."
        )

    @property
    def is_broad(self) -> bool:
        return "*" in self.method + self.host + ("" if self.method == _FUNCTION else self.path)

    def covers(self, request: Request, operation: str) -> bool:
        if self.method == _FUNCTION:
            return _is_named(request, operation) and _fits(self.host, operation)
        if is_setup(request):  # a driver may have to describe a new statement before it can run it
            return _fits(self.host, request.origin.host) and self.port in (None, request.origin.port)
        return (
            request.origin.scheme in ("http", "https", *COMMAND_SCHEMES)
            and _fits(self.method, request.method)
            and _fits(self.host, request.origin.host)
            and self.port in (None, request.origin.port)
            and (_fits(self.path, request.path) or _fits(self.path, unquote(request.path)))
            and not climbs(request.path)
        )

    def __str__(self) -> str:
        if self.method == _FUNCTION:
            return f"{self.method} {self.host}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.method} {host}{f':{self.port}' if self.port else ''}{'/*' if self.path == '*' else self.path}"


def read_rules(texts: Iterable[str]) -> tuple[AllowRule, ...]:
    return tuple(map(AllowRule.read, texts))


def rule_for(request: Request, operation: str) -> str:
    """The narrowest rule that allows this request."""
    if _is_named(request, operation):
        return f"{_FUNCTION} {operation}"
    place = request.origin.authority if request.origin.port else "*"  # a rule cannot spell a Unix socket's path
    return f"{request.method} {place}{request.path}"


def _is_named(request: Request, operation: str) -> bool:
    return request.origin.scheme == "retape" or operation.startswith("mcp/")


def _fits(pattern: str, text: str) -> bool:
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.DOTALL) is not None
