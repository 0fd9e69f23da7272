"""Settings come from flags, then RETAPE_* variables, then the nearest retape.toml upward."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from retape.errors import SettingsError
from retape.matching.rules import BackgroundRule, IgnoreRule, KindRule
from retape.redaction.policy import RedactRule
from retape.settings.schema import Settings
from retape.settings.values import READERS
from retape.tables import unknown_key
from retape.textfile import read_text

FILE_NAME = "retape.toml"

_RULES: dict[str, Callable[[object, str], object]] = {
    "ignore": IgnoreRule.read,
    "redact": RedactRule.read,
    "background": BackgroundRule.read,
    "kinds": KindRule.read,
}
_PATHS = ("upstream_ca", "sign_key", "trust", "identity", "recipients", "input_files")
"""In retape.toml these are relative to the file, so that they mean the same from any folder below it."""


def load_settings(
    flags: Mapping[str, object] | None = None,
    folder: Path | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """`flags` is keyed by setting; None, False and () stand for a flag that was not given."""
    file = find_file(folder or Path.cwd())
    values = _read_file(file) if file else {}
    variables = {key: f"RETAPE_{key.upper()}" for key in READERS}
    given: list[tuple[str, object, str]] = [(key, environ.get(name) or None, name) for key, name in variables.items()]
    given += [(key, value, f"the flag for '{key}'") for key, value in (flags or {}).items()]
    for key, value, where in given:
        if value is not None and value is not False and value != ():
            read = _read(key, value, where)
            values[key] = values.get(key, {}) | read if key == "labels" else read
    return Settings(file=file, **values)


def find_file(folder: Path) -> Path | None:
    folder = folder.absolute()
    return next((file for above in (folder, *folder.parents) if os.path.isfile(file := above / FILE_NAME)), None)


def _read_file(file: Path) -> dict[str, Any]:
    import tomllib

    try:
        document = tomllib.loads(read_text(file))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{file} is not valid TOML: {error}. Correct that line.") from None
    values: dict[str, Any] = {}
    for key, value in document.items():
        if key in _RULES:
            if not isinstance(value, list):
                raise SettingsError(f"{file}: write each rule under [[{key}]], with double brackets.")
            numbered = enumerate(value, 1)
            values[key] = tuple(_RULES[key](table, f"{file}: [[{key}]] number {n}") for n, table in numbered)
        elif key in READERS:
            values[key] = _read(key, value, f"{file}: '{key}'")
        else:
            raise unknown_key(key, [*READERS, *_RULES], str(file))
    for key in values.keys() & _PATHS:
        paths = values[key]
        values[key] = _beside(file, paths) if isinstance(paths, str) else tuple(_beside(file, p) for p in paths)
    return values


def _beside(file: Path, path: str) -> str:
    is_public_key = (path.startswith("ssh-") and " " in path) or (path.startswith("age1") and path.isalnum())
    return path if is_public_key else str(file.parent / os.path.expanduser(path))


def _read(key: str, value: object, where: str) -> Any:
    try:
        return READERS[key](value)
    except ValueError as error:
        raise SettingsError(f"{where} is {value!r}, but it must be {error}.") from None
