"""An exception as JSON, and back: the same `except` clauses catch it, and it prints the same."""

from __future__ import annotations

import contextlib
from typing import Any

from retape.boundaries.classes import class_name, loaded_class
from retape.boundaries.values import attributes_of, decode, encode

# Built-in exceptions keep these outside `__dict__`.
_BUILT_IN = ("errno", "strerror", "filename", "filename2", "code", "name")
_UNBUILDABLE = (AttributeError, LookupError, TypeError, ValueError)


def encode_error(error: BaseException) -> dict[str, Any]:
    document: dict[str, Any] = {
        "type": type(error).__name__,
        "message": str(error),
        "classes": [class_name(cls) for cls in type(error).__mro__ if issubclass(cls, BaseException)],
    }
    with contextlib.suppress(TypeError):
        document["args"] = encode(list(error.args))
    attributes = attributes_of(error, but={})
    if isinstance(error, OSError | SystemExit | ImportError):
        attributes |= {name: value for name in _BUILT_IN if isinstance(value := getattr(error, name, None), str | int)}
    return document | ({"attributes": attributes} if attributes else {})


def decode_error(document: Any) -> BaseException:
    """`type` and `message` are enough, as they are all that a fork or another language gives."""
    if not isinstance(document, dict):
        document = {"message": document}
    name, message = str(document.get("type", "Exception")), str(document.get("message", ""))
    for lineage in document.get("classes") or [f"builtins:{name}"]:
        cls = loaded_class(str(lineage))
        if cls is not None and issubclass(cls, BaseException):
            # A class may be written in C and refuse to be built, or print attributes that could not be kept.
            with contextlib.suppress(*_UNBUILDABLE):
                if cls.__name__ == name and str(error := _built(cls, document, message)) == message:
                    return error
            with contextlib.suppress(*_UNBUILDABLE):
                return _built(_stand_in(cls, name, message), document, message)
    return _built(_stand_in(Exception, name, message), document, message)


def _stand_in(base: type[BaseException], name: str, message: str) -> type[BaseException]:
    return type(name, (base,), {"__str__": lambda _: message, "__module__": base.__module__})


def _built(cls: type[BaseException], document: dict[str, Any], message: str) -> BaseException:
    error = cls.__new__(cls)
    error.args = (message,)
    with contextlib.suppress(*_UNBUILDABLE):
        error.args = tuple(decode(document["args"]))
    for name, value in document.get("attributes", {}).items():
        if not name.startswith("__"):
            with contextlib.suppress(*_UNBUILDABLE):
                object.__setattr__(error, name, decode(value))
    return error
