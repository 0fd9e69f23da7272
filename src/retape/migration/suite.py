"""Runs the user's pytest command at one stage of a migration, and collects what the plugin wrote down."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import tempfile
import textwrap
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from retape.errors import CommandError, InputError
from retape.paths import as_a_shell_finds

_SHOWN_LINES = 25
_ERROR_WIDTH = 160


class SuiteRun(NamedTuple):
    outcomes: dict[str, str]
    """`passed`, `failed` or `skipped`, by test id."""
    errors: dict[str, str]
    """The first line of each failure."""
    users: set[str]
    """The tests that had a cassette open."""
    folder: Path
    output: str

    def error_of(self, test: str) -> str:
        """In brackets, to follow a sentence. Empty if the test did not fail."""
        return (
            f" ({textwrap.shorten(error, _ERROR_WIDTH, placeholder='…')})" if (error := self.errors.get(test)) else ""
        )

    def files(self, kind: str) -> list[Path]:
        return sorted(self.folder.glob(f"*.{kind}"), key=lambda path: path.stat().st_mtime_ns)


def run_suite(command: Sequence[str], scratch: Path, stage: str, tests: Collection[str] | None = None) -> SuiteRun:
    """The stages are those of `retape.pytest_plugin.vcr_observer`."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "plan.json").write_text(json.dumps({"stage": stage, "tests": None if tests is None else sorted(tests)}))
    try:
        done = subprocess.run(
            as_a_shell_finds(command),
            env=os.environ | {"RETAPE_MIGRATION": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        code = 127 if isinstance(error, FileNotFoundError) else 126
        raise CommandError(
            f"cannot run {command[0]}: {error.strerror}. Give the suite's pytest command.", code
        ) from None
    run = SuiteRun({}, {}, set(), folder, done.stdout.decode(errors="replace"))
    for file in run.files("outcomes"):
        written = json.loads(file.read_bytes())
        run.outcomes.update(written["outcomes"])
        run.errors.update(written["errors"])
        run.users.update(filter(None, written["users"]))
    if not run.outcomes:
        if run.files("outcomes") or done.returncode not in (0, 1):
            problem = "ran no test. Make it pass under vcrpy first"
        else:
            problem = (
                "did not load Retape's pytest plugin. Install retape-client where pytest is: "
                "pip install 'git+URL#subdirectory=clients/python', with Retape's git URL"
            )
        ending = "\n  ".join(["", *run.output.splitlines()[-_SHOWN_LINES:]])
        raise InputError(f"`{shlex.join(command)}` {problem}. It exited {done.returncode}:{ending}")
    return run
