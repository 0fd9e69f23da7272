"""The value of the `retape_requests` fixture."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class MadeRequest:
    """An HTTP request as the test sent it, before redaction."""

    method: str
    url: str
    headers: Mapping[str, str]
    """By name in lower case. Repeated ones are joined with commas."""
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class MadeRequests(Sequence[MadeRequest]):
    """The requests so far, in the order in which they arrived."""

    def __init__(self, fetch: Callable[[], list[dict[str, Any]]]) -> None:
        self._fetch = fetch

    def __getitem__(self, index: Any) -> Any:
        return self._all()[index]

    def __len__(self) -> int:
        return len(self._fetch())

    def __iter__(self) -> Any:
        return iter(self._all())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._all() == list(other)

    def __repr__(self) -> str:
        return repr(self._all())

    def _all(self) -> list[MadeRequest]:
        return [_read(each) for each in self._fetch()]


def _read(request: dict[str, Any]) -> MadeRequest:
    headers: dict[str, str] = {}
    for name, value in request["headers"]:
        name = name.lower()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return MadeRequest(request["method"], request["url"], headers, base64.b64decode(request["body"]))
