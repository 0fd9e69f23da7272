"""A document from another tool, read with care: a value of the wrong type is refused by its path."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

_NAMES: dict[type, str] = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "an object"}
_LARGEST = 1 << 62


class Malformed(Exception):
    """Says what is wrong and where. It never quotes the file, which has not been redacted yet."""


class Fields:
    """An object. A member that is missing or null gives the default, and is refused if there is none."""

    def __init__(self, value: Any, path: str = "") -> None:
        if not isinstance(value, dict):
            raise Malformed(f"{path or 'the document'} is not an object")
        self.values: dict[str, Any] = value
        self.path = path

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def place(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def wrong(self, name: str, problem: str) -> Malformed:
        return Malformed(f"{self.place(name)} {problem}")

    def get[T](self, name: str, type_: type[T], default: T | None = None) -> T:
        value = self.values.get(name)
        if value is None and default is not None:
            return default
        if type(value) is not type_ or (isinstance(value, int) and abs(value) > _LARGEST):
            raise self.wrong(name, "is missing" if value is None else f"is not {_NAMES[type_]}")
        return value

    def optional[T](self, name: str, type_: type[T]) -> T | None:
        return self.get(name, type_) if name in self else None

    def text(self, name: str) -> str:
        return self.get(name, str, "")

    def number(self, name: str, default: float = 0.0) -> float:
        value = self.values.get(name)
        if value is not None and (type(value) not in (int, float) or not abs(value) < _LARGEST):
            raise self.wrong(name, "is not a number")
        return default if value is None else float(value)

    def choice[T: StrEnum](self, name: str, default: T) -> T:
        try:
            return type(default)(self.get(name, str, default.value))
        except ValueError:
            raise self.wrong(name, f"is not one of: {', '.join(type(default))}") from None

    def decoded(self, name: str) -> bytes:
        try:
            return base64.b64decode("".join(self.text(name).split()), validate=True)
        except ValueError:
            raise self.wrong(name, "is not base64") from None

    def child(self, name: str) -> Fields:
        return Fields(self.get(name, dict, {}), self.place(name))

    def children(self, name: str) -> Iterator[Fields]:
        place = self.place(name)
        return (Fields(item, f"{place}[{index}]") for index, item in enumerate(self.get(name, list, [])))

    def items[T](self, name: str, type_: type[T]) -> list[T]:
        items = self.get(name, list, [])
        return [Fields({name: item}, self.path).get(name, type_) for item in items]

    def texts(self, name: str) -> dict[str, str]:
        child = self.child(name)
        return {key: child.get(key, str) for key in child.values}
