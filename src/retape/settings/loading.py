"""Reading settings from flags, then RETAPE_* variables, then the nearest retape.toml upward.

A setting's reader takes a TOML value or the text of a flag or variable. It raises ValueError with the words that
complete "… must be".
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

from retape.errors import SettingsError
from retape.matching.rules import BackgroundRule, IgnoreRule, KindRule, OptionalRule
from retape.redaction.policy import RedactRule
from retape.settings.local import LocalTarget, anchored, read_target
from retape.settings.schema import Clock, Files, Isolate, Order, Settings
from retape.tables import unknown_key
from retape.textfile import read_text

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


def _texts(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(item.strip() for item in value.split(",") if item.strip())
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise ValueError("a list of strings")
    return tuple(value)


def _patterns(value: object) -> tuple[str, ...]:
    patterns = _texts([value] if isinstance(value, str) else value)
    try:
        return tuple(re.compile(pattern).pattern for pattern in patterns)
    except re.error as error:
        raise ValueError(f"a list of regular expressions ({error})") from None


def _switch(value: object) -> bool:
    text = str(value).lower()
    if text not in ("true", "false", "1", "0"):
        raise ValueError("true or false")
    return text in ("true", "1")


def _number(value: object) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError("a number, 0 or more")
    return number


def _ports(value: object) -> tuple[int, ...]:
    items = [str(item) for item in value] if isinstance(value, list | tuple) else _texts(str(value))
    if not all(item.isdecimal() and 0 < int(item) < 65536 for item in items):
        raise ValueError("a list of ports from 1 to 65535")
    return tuple(map(int, items))


def _local(value: object) -> tuple[LocalTarget, ...]:
    return tuple(read_target(str(item)) for item in (value if isinstance(value, list | tuple) else _texts(str(value))))


def duration(value: object) -> float:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdwy])", str(value))
    if found is None:
        raise ValueError("a duration such as 12h, 30d, 8w or 1y")
    return float(found[1]) * _SECONDS[found[2]]


def _labels(value: object) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {name: str(text) for name, text in value.items()}
    pairs = [item.partition("=") for item in _texts(value)]
    if not all(name and equals for name, equals, _ in pairs):
        raise ValueError("NAME=VALUE, such as prompt=v7")
    return {name: text for name, _, text in pairs}


def _client_certs(value: object) -> dict[str, str]:
    pairs = value.items() if isinstance(value, Mapping) else [item.partition("=")[::2] for item in _texts(value)]
    if not all(host and pem and isinstance(pem, str) for host, pem in pairs):
        raise ValueError('HOST=PEM, or in retape.toml "HOST" = "PEM" under [client_certs]')
    return {host.lower(): os.path.expanduser(pem) for host, pem in pairs}


def _one_of[T: StrEnum](choices: type[T]) -> Callable[[Any], T]:
    def read(value: Any) -> T:
        if value not in list(choices):
            raise ValueError(f"one of: {', '.join(choices)}")
        return choices(value)

    return read


READERS: dict[str, Callable[[Any], Any]] = {
    "isolate": _one_of(Isolate),
    "publish": _ports,
    "local": _local,
    "record_databases": _switch,
    "vcrpy": _switch,
    "upstream_ca": _text,
    "client_certs": _client_certs,
    "forward_background": _switch,
    "snapshot": _switch,
    "files": _one_of(Files),
    "writable": _texts,
    "clock": _one_of(Clock),
    "pace": _number,
    "order": _one_of(Order),
    "order_wait": _number,
    "match_headers": _texts,
    "labels": _labels,
    "input_files": _texts,
    "input_variables": _texts,
    "input_stdin": _switch,
    "secret_variables": _texts,
    "plain_variables": _texts,
    "scan_allow": _patterns,
    "sign_key": _text,
    "trust": _texts,
    "recipients": _texts,
    "identity": _texts,
    "keep": duration,
}


FILE_NAME = "retape.toml"

_RULES: dict[str, Callable[[object, str], object]] = {
    "ignore": IgnoreRule.read,
    "redact": RedactRule.read,
    "optional": OptionalRule.read,
    "background": BackgroundRule.read,
    "kinds": KindRule.read,
}
_PATHS = ("upstream_ca", "sign_key", "trust", "identity", "recipients", "input_files", "writable")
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
            values[key] = values.get(key, {}) | read if isinstance(read, dict) else read
    values["local"] = tuple(anchored(target, os.curdir) for target in values.get("local", ()))
    return Settings(file=file, **values)


def find_file(folder: Path) -> Path | None:
    folder = folder.absolute()
    return next((file for above in (folder, *folder.parents) if os.path.isfile(file := above / FILE_NAME)), None)


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib  # most runs have no file to read

    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}. Correct that line.") from None


def _read_file(file: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in read_toml(file).items():
        if key in _RULES:
            if not isinstance(value, list):
                raise SettingsError(f"{file}: write each rule under [[{key}]], with double brackets.")
            numbered = enumerate(value, 1)
            values[key] = tuple(_RULES[key](table, f"{file}: [[{key}]] number {n}") for n, table in numbered)
        elif key in READERS:
            values[key] = _read(key, value, f"{file}: '{key}'")
        else:
            raise unknown_key(key, [*READERS, *_RULES], str(file))
    values["local"] = tuple(anchored(target, file.parent) for target in values.get("local", ()))
    values["client_certs"] = {host: _beside(file, pem) for host, pem in values.get("client_certs", {}).items()}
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
