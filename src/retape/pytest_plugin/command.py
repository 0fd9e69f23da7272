"""Finds the rest of Retape: beside the plugin in the full package, and else the `retape` command on PATH."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from retape.errors import RetapeError
from retape.version import VERSION

INSTALL = f"Install Retape {VERSION} in an environment of its own, from its git URL: uv tool install git+URL (or pipx)."


def is_full_package() -> bool:
    return Path(__file__).with_name("tasks.py").exists()


def plugin_command(task: str) -> list[str]:
    """The command line of one of the tasks in `retape.pytest_plugin.tasks`."""
    if is_full_package():
        return [sys.executable, "-P", "-m", "retape.pytest_plugin.tasks", VERSION, task]
    if (command := shutil.which("retape")) is None:
        raise RetapeError(f"the `retape` command is not on PATH, and retape-client needs it. {INSTALL}")
    return [command, "pytest-plugin", VERSION, task]


def command_environment() -> dict[str, str]:
    """A command in an environment of its own must not import the project's modules, which are for another Python."""
    foreign = () if is_full_package() else ("PYTHONPATH", "PYTHONHOME")
    return {name: value for name, value in os.environ.items() if name not in foreign}


def call(task: str, argument: Any) -> Any:
    """Run a task that takes and returns JSON. Raises RetapeError."""
    if is_full_package():
        return importlib.import_module(f"{__package__}.tasks").TASKS[task](argument)
    done = subprocess.run(
        plugin_command(task), input=json.dumps(argument).encode(), capture_output=True, env=command_environment()
    )
    try:
        answer = json.loads(done.stdout)
    except ValueError:
        raise RetapeError(f"the `retape` command failed with code {done.returncode}. {INSTALL}") from None
    if "error" in answer:
        raise RetapeError(answer["error"])
    return answer["result"]
