"""The msgpack spelling of each record. docs/cassette-format.md is the specification."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, fields
from typing import Any

import msgpack

from retape.store.body import Chunk
from retape.store.cassette import Header, Mark, Parent, Seal
from retape.store.events import Ending, Event, Message, Role, Source

type Record = dict[str, Any]


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors="surrogatepass")
    return packed


def unpack(data: bytes | memoryview) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogatepass")


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def plain_record(value: Header | Seal | Mark) -> Record:
    return {"type": type(value).__name__.lower(), **asdict(value)}


def from_plain_record[T: (Header, Parent, Seal, Mark)](cls: type[T], record: Record) -> T:
    known = {field.name: record[field.name] for field in fields(cls) if field.name in record}
    if known.get("parent") is not None:
        known["parent"] = from_plain_record(Parent, known["parent"])
    return cls(**known)


def event_record(event: Event, request_chunks: Iterable[Chunk], response_chunks: Iterable[Chunk]) -> Record:
    """The record that opens an event. Request and response are packed apart, to be unpacked on demand."""
    request, response, keys = event.request, event.response, event.keys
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
        "request": pack(
            {
                "method": request.method,
                "target": request.target,
                "headers": request.headers,
                "chunks": _chunks(request_chunks),
            }
        ),
    }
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
    if event.model is not None:
        record["model"] = event.model
    if event.source is not Source.CASSETTE:
        record["source"] = event.source
    if event.role is not Role.STEP:
        record["role"] = event.role
    return record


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
        record["trailers"] = event.response.trailers
    return record


def chunks_record(seq: int, side: str, chunks: Iterable[Chunk]) -> Record:
    return {"type": "part", "seq": seq, side: _chunks(chunks)}


def message_record(seq: int, message: Message) -> Record:
    return {
        "type": "part",
        "seq": seq,
        "message": [micros(message.at), message.sender, message.type, message.data],
    }


def _chunks(chunks: Iterable[Chunk]) -> list[tuple[int, bytes]]:
    return [(micros(at), data) for data, at in chunks]
