"""Case files: reading one, finding them in folders, and choosing among them.

A case is a cassette, a command, and what must hold when the command is replayed against the cassette.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from retape.errors import InputError, RetapeError
from retape.regression.cases.assertions import Assertion
from retape.settings.loading import read_toml
from retape.settings.schema import Order
from retape.store.library import beside
from retape.tables import Table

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


_OTHER_FILES = ("retape.toml", "pyproject.toml", "Cargo.toml")
_OTHER_FOLDERS = ("node_modules", "site-packages", "__pycache__")


@dataclass(frozen=True, slots=True)
class UnreadableCase:
    """A case that cannot be read. It fails, and the others run."""

    name: str
    problem: str


def find_cases(paths: Sequence[str]) -> list[Case | UnreadableCase]:
    """Find and read cases, sorted by name. A name is the file's path below the given folder, without `.toml`."""
    given = [Path(path) for path in paths]
    for path in given:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give a folder of cases, or a case.")
        if path.suffix == ".tape" and path.is_file():
            raise InputError(
                f"{path} is a cassette, not a case. To make one: retape promote {path} CASE.toml -- CMD..."
            )
    try:
        root = os.path.commonpath([os.path.abspath(path if path.is_dir() else path.parent) for path in given])
    except ValueError:
        raise InputError("those cases are on different drives. Run each drive's by itself.") from None
    found: dict[str, Case | UnreadableCase] = {}
    for path in given:
        for file in _toml_files(path) if path.is_dir() else [path]:
            name = Path(os.path.relpath(file, root)).as_posix().removesuffix(".toml")
            try:
                document = read_toml(file)
                if file == path or document.keys() & {"cassette", "command", "assert"}:
                    found[name] = read_case(document, file, name)
            except RetapeError as error:
                found[name] = UnreadableCase(name, str(error))
    if not found:
        raise InputError(f"no case found in {', '.join(paths)}. To make one: retape promote TAPE CASE.toml -- CMD...")
    return [found[name] for name in sorted(found)]


def chosen(
    cases: list[Case | UnreadableCase], names: Sequence[str], tags: Sequence[str], skipped: Sequence[str]
) -> list[Case | UnreadableCase]:
    """Filter cases by name and tag. A broken case has no tags, so only its name can leave it out."""

    def is_chosen(case: Case | UnreadableCase) -> bool:
        if names and not any(name in case.name or fnmatchcase(case.name, name) for name in names):
            return False
        return isinstance(case, UnreadableCase) or (
            (not tags or not set(tags).isdisjoint(case.tags)) and set(skipped).isdisjoint(case.tags)
        )

    if left := list(filter(is_chosen, cases)):
        return left
    known = sorted({tag for case in cases if isinstance(case, Case) for tag in case.tags})
    raise InputError(
        f"no case found: the filters leave none of {len(cases)}. The tags are: {', '.join(known) or 'none'}."
    )


def is_case_name(name: str) -> bool:
    return name.endswith(".toml") and not name.startswith(".") and name not in _OTHER_FILES


def _toml_files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot look for cases in {error.filename}: {error.strerror}. Check its permissions.")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _OTHER_FOLDERS]
        for name in files:
            if is_case_name(name):
                yield Path(parent, name)
