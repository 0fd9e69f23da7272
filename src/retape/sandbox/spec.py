"""All that decides what a wrapped command sees."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from retape.sandbox.covers import FilesSpec
from retape.settings.local import LocalTarget
from retape.settings.schema import Isolate

type Stream = int | IO[Any] | None


class Stdio(NamedTuple):
    """As `subprocess` takes them. None is Retape's own."""

    stdin: Stream = None
    stdout: Stream = None
    stderr: Stream = None


INHERITED = Stdio()


@dataclass(frozen=True, slots=True)
class NetworkSpec:
    isolate: Isolate
    publish: Sequence[int] = ()
    replaying: frozenset[tuple[str, int]] | None = None
    """The hosts and ports that the cassette knows. None when recording."""
    refused: Collection[int] = ()
    """The ports on localhost that the recording found closed."""
    local: Collection[LocalTarget] = ()


@dataclass(frozen=True, slots=True)
class SandboxSpec:
    argv: Sequence[str]
    environ: Mapping[str, str]
    """The command's environment, less the variables that lead it to the proxy."""
    network: NetworkSpec
    cwd: str | Path | None = None
    stdio: Stdio = INHERITED
    timeout: float | None = None
    """Seconds after which the command is killed. Such a command is unattended, and gets its own process group."""
    files: FilesSpec | None = None
    """None leaves the command's files alone, and unwatched."""
    clock: float | None = None
    """The time that the command is to see as it starts, in seconds since the epoch. None for the real one."""
