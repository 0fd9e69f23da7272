"""A model endpoint as a host and a path. Where the path names the model, any model will do."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote

from retape.dialects.endpoints import endpoints_at
from retape.store.events import Origin, Request

_VARIES = re.compile(r"(?<=/deployments/)[^/]+|(?<=/responses/resp_)[\w-]+")
_CLIMBS = re.compile(r"(?:^|[/\\])\.\.(?:$|[/\\;])")


class ModelEndpoint(NamedTuple):
    method: str
    origin: Origin
    path: str
    """`*` stands for any text without a slash."""

    @classmethod
    def of(cls, request: Request) -> ModelEndpoint:
        path = request.path
        model = next((model for _, model in endpoints_at(request.method.upper(), path) if model), None)
        if model and "/" not in model:
            path = re.sub(rf"(.*/){re.escape(model)}(?=[/:]|%3A|$)", r"\1*", path, count=1)
        return cls(request.method, request.origin, _VARIES.sub("*", path))

    def covers(self, request: Request) -> bool:
        if (request.method, request.origin) != (self.method, self.origin) or climbs(request.path):
            return False
        return re.fullmatch("[^/]*".join(map(re.escape, self.path.split("*"))), request.path) is not None

    def __str__(self) -> str:
        return f"{self.method} {self.origin}{self.path}"


def climbs(path: str) -> bool:
    """Whether a server might read `..` in this path, and so serve another."""
    return _CLIMBS.search(unquote(path)) is not None
