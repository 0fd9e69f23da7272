"""How the events of Postgres, Redis and SMTP are marked. docs/databases.md gives their requests and answers."""

from __future__ import annotations

from retape.store.events import Request

COMMAND_SCHEMES = frozenset(("postgres", "redis", "smtp"))

KIND_HEADER = "retape-kind"
"""Says whether the command reads (`state`) or writes (`tool`)."""

SETUP_QUERY = "setup"
"""Marks what drivers and pools send of their own accord. Such an event is optional, and may repeat."""


def is_setup(request: Request) -> bool:
    return request.origin.scheme in COMMAND_SCHEMES and request.query == SETUP_QUERY
