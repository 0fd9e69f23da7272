"""What the user asks of a per-request recording."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from retape.errors import SettingsError

_PUBLISH = re.compile(
    r"(?:(?:\[([0-9A-Fa-f:.]+)\]|(\d+\.\d+\.\d+\.\d+|localhost)):)?(\d{1,5})(?::(\d{1,5}))?", re.ASCII
)


class Published(NamedTuple):
    """Clients connect to `host` and `port`, and Retape passes their requests to the server's `server_port`."""

    host: str
    port: int
    server_port: int

    @classmethod
    def read(cls, text: str) -> Published:
        found = _PUBLISH.fullmatch(text)
        if found is None or not all(0 < int(port) < 65536 for port in found.group(3, 4) if port):
            raise SettingsError(
                f"--publish is {text!r}, but it must be [ADDRESS:]PORT[:SERVER_PORT], such as 8000 or 0.0.0.0:80:8000."
            )
        return cls((found[1] or found[2] or "127.0.0.1").replace("localhost", "127.0.0.1"), *_ports(found))


def _ports(found: re.Match[str]) -> tuple[int, int]:
    return int(found[3]), int(found[4] or found[3])


@dataclass(frozen=True, slots=True)
class PerRequestSpec:
    location: str
    """The folder or s3:// URL."""
    published: Published
    sample: float = 1.0
    """The share of healthy requests to keep."""
    label_headers: Sequence[str] = ()
