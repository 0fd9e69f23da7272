"""Python values as JSON, and back. What JSON lacks becomes an object with a `$type`.

Decoding builds only the kinds of class that encoding takes apart, and never calls `__init__` on a dataclass.
"""

from __future__ import annotations

import base64
import collections
import contextlib
import dataclasses
import datetime
import json
import math
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

from retape.boundaries.classes import class_name, loaded_class

TYPE = "$type"
_FIELDS_SET = "$set"

_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": collections.deque}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": collections.OrderedDict, "Counter": collections.Counter}
_MOMENTS: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}

# The classes that `str` spells in full, and that can be called with that spelling.
_SPELLED = {
    "builtins": ("complex",),
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
    "ipaddress": ("_IPAddressBase",),
    "pathlib": ("PurePath",),
    "pydantic": ("_BaseUrl", "_BaseMultiHostUrl", "SecretStr"),
    "uuid": ("UUID",),
    "zoneinfo": ("ZoneInfo",),
}


def encode(value: Any, *, to_compare: bool = False) -> Any:
    """Raises TypeError. A value that is only there `to_compare` leaves out what only decoding needs."""
    try:
        return _Encoder(to_compare).encode(value)
    except RecursionError:
        raise TypeError("a value that contains itself") from None


class _Encoder:
    def __init__(self, to_compare: bool) -> None:
        self._to_compare = to_compare

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if isinstance(value, Enum):
            return {TYPE: self._name(cls), "value": self.encode(value.value)}
        if isinstance(value, float) and not math.isfinite(value):
            return {TYPE: "float", "value": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if (fields := self._fields(value)) is not None:
            return {TYPE: self._name(cls), **fields}
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping):
            return self._mapping(value)
        for name, collection in _COLLECTIONS.items():
            if isinstance(value, collection):
                items = [self.encode(item) for item in value]
                if isinstance(value, set | frozenset):
                    items.sort(key=json.dumps)
                return items if self._to_compare else {TYPE: name, "value": items}
        return self._scalar(value)

    def _name(self, cls: type) -> str:
        return cls.__name__ if self._to_compare else class_name(cls)

    def _mapping(self, value: Mapping[Any, Any]) -> Any:
        name = type(value).__name__ if type(value) in _MAPPINGS.values() and not self._to_compare else "dict"
        if name == "dict" and TYPE not in value and all(type(key) is str for key in value):
            return {key: self.encode(member) for key, member in value.items()}
        if TYPE not in value and all(type(key) is str for key in value):
            return {TYPE: name, "value": self.encode(dict(value))}
        pairs = [[self.encode(key), self.encode(member)] for key, member in value.items()]
        return {TYPE: name, "value": sorted(pairs, key=json.dumps) if self._to_compare else pairs}

    def _fields(self, value: Any) -> dict[str, Any] | None:
        cls = type(value)
        if _is_model(cls):
            fields = {name: self.encode(member) for name, member in value}
            if not self._to_compare and value.model_fields_set != fields.keys():
                fields[_FIELDS_SET] = sorted(value.model_fields_set)
            return fields
        if _is_named_tuple(cls):
            return {name: self.encode(member) for name, member in value._asdict().items()}
        if not dataclasses.is_dataclass(cls):
            return None
        names = [field.name for field in dataclasses.fields(cls) if hasattr(value, field.name)]
        fields = {name: self.encode(getattr(value, name)) for name in names}
        return fields if self._to_compare else fields | attributes_of(value, but=fields)

    def _scalar(self, value: Any) -> dict[str, Any]:
        if isinstance(value, bytes | bytearray):
            name = "bytes" if isinstance(value, bytes) else "bytearray"
            try:
                return {TYPE: name, "value": value.decode()}  # as text, redaction can read it
            except UnicodeDecodeError:
                return {TYPE: name, "base64": base64.b64encode(value).decode()}
        for name, moment in _MOMENTS.items():
            if isinstance(value, moment):
                zone = getattr(getattr(value, "tzinfo", None), "key", None)
                return {TYPE: name, "value": value.isoformat(), **({"zone": zone} if zone else {})}
        if isinstance(value, datetime.timedelta):
            return {TYPE: "timedelta", "value": [value.days, value.seconds, value.microseconds]}
        if isinstance(value, datetime.timezone):
            return {TYPE: "timezone", "value": value.utcoffset(None).total_seconds()}
        if _is_spelled(type(value)):
            return {TYPE: self._name(type(value)), "value": str(value)}
        raise TypeError(f"a value of type {type(value).__qualname__}")


def attributes_of(value: object, but: Mapping[str, object]) -> dict[str, Any]:
    """Those of an object's attributes that can be kept."""
    kept = {}
    for name, member in getattr(value, "__dict__", {}).items():
        if name not in but and not name.startswith("__"):
            with contextlib.suppress(TypeError):
                kept[name] = encode(member)
    return kept


def decode(document: Any) -> Any:
    """Raises LookupError for a class that is not loaded, and ValueError or TypeError for one that has changed."""
    if isinstance(document, list):
        return [decode(item) for item in document]
    if not isinstance(document, dict):
        return document
    fields = {name: decode(member) for name, member in document.items() if name != TYPE}
    if TYPE not in document:
        return fields
    name = str(document[TYPE])
    return _instance(name, fields) if ":" in name else _built_in(name, fields)


def _built_in(name: str, fields: dict[str, Any]) -> Any:
    value: Any = fields.get("value")
    if name in ("bytes", "bytearray"):
        data = base64.b64decode(fields["base64"]) if value is None else value.encode()
        return data if name == "bytes" else bytearray(data)
    if name in _MOMENTS:
        moment = _MOMENTS[name].fromisoformat(value)
        if "zone" not in fields:
            return moment
        from zoneinfo import ZoneInfo

        zone = ZoneInfo(fields["zone"])
        return moment.astimezone(zone) if name == "datetime" else moment.replace(tzinfo=zone)
    if name in _MAPPINGS:
        return _MAPPINGS[name](dict(value))
    builders: dict[str, Callable[[Any], Any]] = {
        "float": float,
        "timedelta": lambda parts: datetime.timedelta(*parts),
        "timezone": lambda seconds: datetime.timezone(datetime.timedelta(seconds=seconds)),
        **_COLLECTIONS,
    }
    if name not in builders:
        raise ValueError(f"{name!r} is no type that Retape keeps")
    return builders[name](value)


def _instance(name: str, fields: dict[str, Any]) -> Any:
    package = name.partition(":")[0].partition(".")[0]
    if package in _SPELLED:
        __import__(package)
    cls = loaded_class(name)
    if cls is None:
        raise LookupError(f"the class {name} is not loaded. Import its module before the call")
    if issubclass(cls, Enum) or _is_spelled(cls):
        return cls(fields["value"])
    if _is_model(cls):
        given = fields.pop(_FIELDS_SET, fields)
        _require(name, fields, [key for key, field in cls.model_fields.items() if field.is_required()])
        return cls.model_construct(_fields_set=set(given), **fields)
    if _is_named_tuple(cls):
        return cls(**fields)
    if dataclasses.is_dataclass(cls):
        return _dataclass(cls, name, fields)
    raise TypeError(f"{name} is not a dataclass, a pydantic model or another kind of class that Retape keeps")


def _dataclass(cls: Any, name: str, fields: dict[str, Any]) -> Any:
    for field in dataclasses.fields(cls):
        if field.name not in fields and field.default is not dataclasses.MISSING:
            fields[field.name] = field.default
        elif field.name not in fields and field.default_factory is not dataclasses.MISSING:
            fields[field.name] = field.default_factory()
    _require(name, fields, [field.name for field in dataclasses.fields(cls) if field.init])
    instance = cls.__new__(cls)
    for key, member in fields.items():
        if not key.startswith("__"):
            object.__setattr__(instance, key, member)
    return instance


def _require(name: str, fields: dict[str, Any], required: list[str]) -> None:
    if missing := [key for key in required if key not in fields]:
        raise ValueError(f"{name} has gained the field {missing[0]!r}. Record again")


def _is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_fields__") and hasattr(cls, "model_construct")


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_asdict")


def _is_spelled(cls: type) -> bool:
    return any(base.__name__ in _SPELLED.get(base.__module__.partition(".")[0], ()) for base in cls.__mro__)
