"""A case file: a cassette, a command, and what must hold when the one answers the other."""

from __future__ import annotations

import math
import os
import tomllib
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from retape.errors import SettingsError
from retape.regression.cases.assertions import Assertion
from retape.settings.schema import Order
from retape.store.library import beside
from retape.tables import Table
from retape.textfile import read_text

BASELINE, INCIDENT = "baseline", "incident"
KEYS = ("cassette", "command", "folder", "tags", "match", "order", "allow", "timeout", "stdin", "env", "assert")
DEFAULT_TIMEOUT = 120.0


class MatchMode(StrEnum):
    EXACT = "exact"
    BEHAVIOUR = "behaviour"
    """A model gets its recorded answer however the prompt is worded."""


class Allowance(StrEnum):
    CONSEQUENCES = "consequences"
    UNCONSUMED = "unconsumed"


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    cassette: str
    command: tuple[str, ...]
    folder: Path
    """Where the command runs. Absolute."""
    tags: tuple[str, ...] = ()
    match: MatchMode = MatchMode.EXACT
    order: Order | None = None
    allow: frozenset[Allowance] = frozenset()
    timeout: float | None = None
    stdin: str = ""
    env: dict[str, str] = field(default_factory=dict)
    assertions: tuple[Assertion, ...] = ()


def read_document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}. Correct that line.") from None


def read_case(document: dict[str, Any], path: Path, name: str) -> Case:
    if document.get("match") == "behavior":
        document = document | {"match": MatchMode.BEHAVIOUR.value}
    table = Table(document, str(path), KEYS)
    cassette, command = table.get("cassette", str), _texts(table, "command")
    if not cassette or not command:
        raise table.error('a case needs both cassette = "run.tape" and command = ["python", "agent.py"].')
    allowed = _texts(table, "allow")
    if not set(allowed) <= set(Allowance):
        raise table.error(f"'allow' may list only: {', '.join(Allowance)}.")
    timeout = document.get("timeout")
    if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < math.inf):
        raise table.error("'timeout' must be a number of seconds, above 0.")
    env = table.get("env", dict) or {}
    if not all(key and "=" not in key and type(value) in (str, int, float) for key, value in env.items()):
        raise table.error('each line under [env] must be NAME = "text".')
    if not isinstance(tables := document.get("assert", []), list):
        raise table.error("write each assertion under [[assert]], with double brackets.")
    return Case(
        name,
        beside(str(path), cassette),
        command,
        Path(os.path.realpath(path.parent / (table.get("folder", str) or "."))),
        _texts(table, "tags"),
        table.choice("match", MatchMode) or MatchMode.EXACT,
        table.choice("order", Order),
        frozenset(map(Allowance, allowed)),
        timeout,
        table.get("stdin", str) or "",
        {key: str(value) for key, value in env.items()},
        tuple(Assertion.read(each, f"{path}: [[assert]] number {n}", path.parent) for n, each in enumerate(tables, 1)),
    )


def _texts(table: Table, key: str) -> tuple[str, ...]:
    value = table.values.get(key, [])
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise table.error(f'\'{key}\' must be a list of strings, as in {key} = ["one", "two"].')
    return tuple(value)
