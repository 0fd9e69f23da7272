"""Naming a class, and finding it again. A cassette is only data, so nothing is imported on its word."""

from __future__ import annotations

import sys
from typing import Any


def class_name(cls: type) -> str:
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return f"{module}:{cls.__qualname__}"


def loaded_class(name: str) -> Any:
    """None if no such class is loaded."""
    module, _, path = name.partition(":")
    found: object = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type):
        return found
    # It was made inside a function or is generic; or its file was run as a script then and is imported now.
    namesakes = [cls for cls in _all_classes() if cls.__qualname__ == path]
    exact = [cls for cls in namesakes if cls.__module__ == module]
    if exact:
        return exact[-1]
    moved = [cls for cls in namesakes if "__main__" in (module, cls.__module__)]
    return moved[0] if len(moved) == 1 else None


def _all_classes() -> list[type]:
    classes: list[type] = [object]
    seen = set()
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        for below in subclasses:
            if id(below) not in seen:
                seen.add(id(below))
                classes.append(below)
    return classes
