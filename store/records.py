"""Converts records to and from msgpack. docs/cassette-format.md is the specification."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, asdict, fields, make_dataclass
from enum import Enum
from typing import Any, get_type_hints

import dacite
import msgpack

from retape.store.body import Chunk
from retape.store.events import Ending, Event, Message, Role, Source
from retape.store.framing import SIZE_LIMIT
from retape.store.metadata import Header, Seal

type Record = dict[str, Any]

MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
"""What reading a record of the wrong shape raises."""

SEGMENT = 1 << 20
"""A body or message above this size goes in `part` records of about this size."""
SEGMENT_CHUNKS = 4096
LAST_MOMENT = 2e11
"""In seconds from the epoch. Any date up to it can be printed."""

_EVENT_FIELDS = [field.name for field in fields(Event)]
ADDED_FIELDS = frozenset(_EVENT_FIELDS[_EVENT_FIELDS.index("delay") + 1 :])
"""The fields of `Event` after `delay`. Each is stored under its own name, unless it has its default value."""

_LONGEST = 1 << 55
"""In microseconds: over a thousand years."""
_SMALL = 1 << 14
"""A value of up to this many bytes cannot unpack into much."""
_VALUES_LIMIT = 1 << 18


def pack(value: object) -> bytes:
    """Raises ValueError for what a reader would refuse."""
    packed: bytes = msgpack.packb(value, default=asdict, unicode_errors="surrogatepass")
    if len(packed) > SIZE_LIMIT:
        raise ValueError(f"a record may take {SIZE_LIMIT >> 20} MB")
    if len(packed) > _VALUES_LIMIT:
        unpack(packed)
    return packed


def unpack(data: bytes | memoryview) -> Any:
    if len(data) <= _SMALL:
        return msgpack.unpackb(data, unicode_errors="surrogatepass")
    left = _VALUES_LIMIT

    def count[T: (list[Any], dict[Any, Any])](values: T) -> T:
        nonlocal left
        left -= len(values)
        if left < 0:
            raise ValueError(f"a record may hold {_VALUES_LIMIT:,} values")
        return values

    limits = {"max_array_len": _VALUES_LIMIT, "max_map_len": _VALUES_LIMIT, "max_ext_len": 0}
    return msgpack.unpackb(data, unicode_errors="surrogatepass", list_hook=count, object_hook=count, **limits)


def micros(seconds: float) -> int:
    if not -_LONGEST < (count := round(seconds * 1e6)) < _LONGEST:
        raise ValueError("a time is out of range")
    return count


def seconds(micros: object) -> float:
    if type(micros) is not int or not -_LONGEST < micros < _LONGEST:
        raise TypeError("not a time")
    return micros / 1e6


def typed[T](value: object, type_: type[T]) -> T:
    if type(value) is not type_:
        raise TypeError(f"not {type_.__name__}")
    return value


def plain_record(value: Header | Seal) -> Record:
    record = {"type": type(value).__name__.lower(), **asdict(value)}
    record.pop("format", None)
    return record


def from_plain_record[T](cls: type[T], record: Record) -> T:
    """Build a dataclass from a record, checking types and ignoring unknown fields. Raises ValueError."""
    try:
        return dacite.from_dict(cls, typed(record, dict), _CHECKS)
    except dacite.DaciteFieldError as error:
        raise ValueError(f"its {error.field_path} is missing, or of the wrong type") from None


def added_fields(record: Record) -> Record:
    """The checked values of those `ADDED_FIELDS` that an `event` or `end` record has."""
    added: object = from_plain_record(_added_class(ADDED_FIELDS.intersection(record)), record)
    return vars(added)


@functools.cache
def _added_class(names: frozenset[str]) -> type:
    return make_dataclass("Added", [pair for pair in get_type_hints(Event).items() if pair[0] in names])


def _added_values(event: Event) -> Record:
    return {
        field.name: getattr(event, field.name)
        for field in (fields(event) if ADDED_FIELDS else ())
        if field.name in ADDED_FIELDS
        and getattr(event, field.name)
        != (field.default if field.default_factory is MISSING else field.default_factory())
    }


def _moment(value: Any) -> Any:
    if type(value) is bool or not -LAST_MOMENT / 10 <= value <= LAST_MOMENT:
        raise ValueError("a time is out of range")
    return value


def _json_object(value: Any) -> Any:
    if not is_json(value):
        raise ValueError("a table is nested too deeply, or is not JSON")
    return value


_CHECKS = dacite.Config(
    type_hooks={float: _moment, int: lambda value: typed(value, int), dict[str, Any]: _json_object}, cast=[Enum]
)


def is_json(value: object, depth: int = 64) -> bool:
    """Whether it holds nothing but JSON's types, nested no deeper than any code can walk."""
    if isinstance(value, dict):
        return depth > 0 and all(isinstance(key, str) and is_json(item, depth - 1) for key, item in value.items())
    if isinstance(value, list):
        return depth > 0 and all(is_json(item, depth - 1) for item in value)
    return value is None or isinstance(value, str | int | float)


def event_record(
    event: Event, request_chunks: Iterable[Chunk], response_chunks: Iterable[Chunk], pieces: object = None
) -> Record:
    """The record that opens an event. Request and response are packed apart, to be unpacked on demand.

    `pieces` spell the request's body by its items, in place of chunks.
    """
    request, response, keys = event.request, event.response, event.keys
    asked: Record = {"method": request.method, "target": request.target, "headers": request.headers}
    asked["chunks"] = _chunks(request_chunks)
    record: Record = {
        "type": "event",
        "seq": event.seq,
        "kind": event.kind,
        "operation": event.operation,
        "origin": request.origin,
        "protocol": event.protocol,
        "hash": keys.normal,
        "raw": keys.raw,
        "start": micros(event.start),
        "request": pack(asked | {"pieces": pieces} if pieces else asked),
    }
    if pieces:
        record["joined"] = request.body.size
    if response is not None:
        record["response"] = pack(
            {
                "status": response.status,
                "reason": response.reason,
                "headers": response.headers,
                "coding": response.coding,
                "at": micros(response.at),
                "chunks": _chunks(response_chunks),
            }
        )
    if keys.shape != keys.normal:
        record["shape"] = keys.shape
    if keys.binds:
        record["binds"] = True
    if event.delay:
        record["delay"] = micros(event.delay)
    if event.model is not None:
        record["model"] = event.model
    if event.source is not Source.CASSETTE:
        record["source"] = event.source
    if event.role is not Role.STEP:
        record["role"] = event.role
    return record | _added_values(event)


def ending_fields(event: Event) -> Record:
    """The fields that close an event: part of its own record, or of a later `end` record."""
    record: Record = {"end": micros(event.end)}
    if event.ending is not Ending.COMPLETE:
        record["ending"] = event.ending
    if event.detail:
        record["detail"] = event.detail
    if event.role is not Role.STEP:
        record["role"] = event.role
    if event.within is not None:
        record["within"] = event.within
    if event.response is not None and event.response.trailers:
        record["trailers"] = pack(event.response.trailers)
    return record | _added_values(event)


def chunks_record(seq: int, side: str, chunks: Iterable[Chunk]) -> Record:
    return {"type": "part", "seq": seq, side: _chunks(chunks)}


def message_records(seq: int, message: Message) -> Iterator[Record]:
    sender, type_, data, at = message
    for start in range(0, len(data) or 1, SEGMENT):
        record = {"type": "part", "seq": seq, "message": [micros(at), sender, type_, data[start : start + SEGMENT]]}
        yield record | {"more": True} if start + SEGMENT < len(data) else record


def _chunks(chunks: Iterable[Chunk]) -> list[tuple[int, bytes]]:
    return [(micros(at), data) for data, at in chunks]
