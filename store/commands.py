"""How the events of Postgres, Redis and SMTP are marked. docs/databases.md gives their requests and answers."""

from __future__ import annotations

import re

from retape.store.entry import Entry
from retape.store.events import COMMAND_SCHEMES as COMMAND_SCHEMES
from retape.store.events import Request

KIND_HEADER = "retape-kind"
"""Says whether the command reads (`state`) or writes (`tool`)."""

SETUP_QUERY = "setup"
"""Marks what drivers and pools send of their own accord. Such an event is optional, and may repeat."""

_UNORDERED = re.compile(r"INSERT .*[/.]checkpoint(?:s|_blobs|_writes)")
"""LangGraph saves its checkpoints from background threads, which race each other and the agent."""


def is_unordered(entry: Entry) -> bool:
    """Whether this step, which a replay still requires, may come at any point."""
    return entry.origin.scheme == "postgres" and _UNORDERED.fullmatch(entry.operation) is not None


def is_setup(request: Request) -> bool:
    return request.origin.scheme in COMMAND_SCHEMES and request.query == SETUP_QUERY
