"""Checking and writing the files that a command's flags name."""

from __future__ import annotations

import json
import os
from pathlib import Path

import click

from retape.errors import InputError


def check_writable(path: str | None, *, not_over: str = "") -> None:
    """Fail before the run, not after it. `not_over` is an input that the file must not replace."""
    if path is None:
        return
    file = Path(path)
    if os.path.exists(not_over) and file.exists() and file.samefile(not_over):
        raise InputError(f"{path} is the cassette itself. Give the output another name.")
    nearest = next(place for place in (file, *file.absolute().parents) if os.path.exists(place))
    if nearest.is_dir() == (nearest == file) or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write {path}: it is a folder, or not yours to write. Choose another path.")


def write_text(path: str, text: str) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Free some space, or choose another path.") from None


def write_json(path: str, document: object) -> None:
    write_text(path, json.dumps(document, indent=2) + "\n")


def check_outputs(*paths: str | None) -> None:
    for path in paths:
        check_writable(path)
        if path is not None and path.endswith((".tape", ".toml")):
            raise click.UsageError(f"{path} is named like a cassette or a case. Give the report another name.")
