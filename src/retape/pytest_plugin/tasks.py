"""What the plugin has another process do, since pytest's own may hold only retape-client, on an older Python."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from retape.errors import RetapeError
from retape.version import VERSION

_WORKERS = ("worker", "live_worker")


def main(version: str, task: str, *arguments: str) -> None:
    """`version` is the plugin's. Each task loads only what it needs."""
    if version != VERSION:
        problem = f"the plugin is version {version}, but {sys.argv[0]} is {VERSION}. Install the same version of both."
        print(json.dumps({"number": 0, "error": problem}))
    elif task in _WORKERS:
        gc.set_threshold(50_000)  # The imports make many objects that last, which Python would keep walking.
        sys.argv[1:] = arguments
        runpy.run_module(f"{__package__}.{task}", run_name="__main__")
    else:
        print(json.dumps({"result": TASKS[task](json.load(sys.stdin))}))


def _update_summary(updates: list[Any]) -> list[str]:
    from retape.regression.updates.text import suite_summary

    return list(suite_summary(updates))


def _placeholders(folder: Path, thorough: bool) -> dict[str, str]:
    from retape.redaction.placeholders import is_safe_variable
    from retape.settings.loading import load_settings
    from retape.store.reader import open_cassette

    found: dict[str, str] = {}
    # What is wrong with a cassette or the settings is for the tests that need them to say.
    with contextlib.suppress(RetapeError, OSError):
        access = load_settings(folder=folder).access
        for file in sorted(folder.glob("*.tape"), key=os.path.getsize):
            with contextlib.suppress(RetapeError):
                found |= open_cassette(str(file), access).header.secret_variables
                if not thorough:
                    break
    return {name: value for name, value in found.items() if is_safe_variable(name, value)}


TASKS: dict[str, Callable[[Any], Any]] = {
    "placeholders": lambda asked: {folder: _placeholders(Path(folder), asked[1]) for folder in asked[0]},
    "update-summary": _update_summary,
}

if __name__ == "__main__":
    main(*sys.argv[1:])
