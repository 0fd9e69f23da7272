"""Reading the tables of retape.toml, with errors that name the key."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Any

from retape.errors import SettingsError
from retape.jsontext.paths import JsonPath


def unknown_key(key: str, known: Collection[str], where: str) -> SettingsError:
    from difflib import get_close_matches

    close = get_close_matches(key, known, n=1)
    advice = f"Did you mean '{close[0]}'?" if close else f"The keys are: {', '.join(sorted(known))}."
    return SettingsError(f"{where}: unknown key '{key}'. {advice}")


class Table:
    """One table, such as an `[[ignore]]`. `where` names it in errors."""

    def __init__(self, values: object, where: str, keys: Collection[str]) -> None:
        if not isinstance(values, Mapping):
            raise SettingsError(f"{where} must be a table.")
        for key in values:
            if key not in keys:
                raise unknown_key(key, keys, where)
        self.values: dict[str, Any] = dict(values)
        self.where = where

    def error(self, problem: str) -> SettingsError:
        return SettingsError(f"{self.where}: {problem}")

    def get[T](self, key: str, type_: type[T]) -> T | None:
        value = self.values.get(key)
        if value is not None and type(value) is not type_:
            wanted = {"str": "a string", "int": "a whole number", "bool": "true or false"}
            raise self.error(f"'{key}' must be {wanted.get(type_.__name__, f'a {type_.__name__}')}.")
        return value

    def choice[T: StrEnum](self, key: str, choices: type[T]) -> T | None:
        text = self.get(key, str)
        try:
            return None if text is None else choices(text)
        except ValueError:
            raise self.error(f"'{key}' is '{text}'. Use one of: {', '.join(choices)}.") from None

    def pattern(self, key: str) -> re.Pattern[str] | None:
        text = self.get(key, str)
        try:
            return None if text is None else re.compile(text)
        except (re.error, OverflowError, RecursionError) as error:
            raise self.error(f"'{key}' is not a regular expression: {error}.") from None

    def json_path(self, key: str) -> JsonPath | None:
        text = self.get(key, str)
        try:
            return None if text is None else JsonPath(text)
        except ValueError as error:
            raise self.error(f"'{key}' is not a JSON path: {error}.") from None
