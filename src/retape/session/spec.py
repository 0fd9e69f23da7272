"""What a front end says when it opens a run, and when it ends one."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retape import terminal
from retape.settings.schema import Settings
from retape.store.snapshot import FileChange


@dataclass(frozen=True, slots=True)
class SessionSpec:
    settings: Settings
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)
    """The agent's environment, before Retape changes it."""
    cwd: str | Path | None = None
    """The agent's working folder, if it is not Retape's."""
    tell: Callable[[str], None] = terminal.warn
    """Is given each warning as it arises. The report has them too."""
    run_id: str | None = None
    """The id for the report, and for a new cassette."""
    shares_stdin: bool = False
    """Whether the agent reads Retape's own stdin."""
    shares_files: bool = True
    """False if the agent may be on another machine."""
    places: Mapping[str, str] = field(default_factory=dict)
    """The folders and names that such an agent says it has."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How the agent's run ended, as far as the front end knows."""

    replaces: bool = True
    """Whether a forced recording takes the place of the old cassette."""
    exit_code: int | None = None
    command: Sequence[str] = ()
    refused: Collection[int] = ()
    """The ports on localhost that the agent found closed."""
    files: Sequence[FileChange] | None = None
    """The files that the agent changed, not yet redacted. None if the front end cannot see them."""


def keep_quiet(message: str) -> None:
    """A `tell` for a front end that reads the warnings from the report."""
