"""Splitting, reading and writing event streams: server-sent events, JSON lines and AWS event streams."""

from __future__ import annotations

import base64
import binascii
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from retape.jsontext.edits import Edit, edited, shifted
from retape.jsontext.tokens import is_whole
from retape.jsontext.values import parse

SSE = "text/event-stream"
AWS_EVENT_STREAM = "application/vnd.amazon.eventstream"

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_DATA = re.compile(rb"(?:\A|[\r\n])(?:\xef\xbb\xbf)?data: ?")
_WRAPPED = re.compile(rb'"bytes": ?"([A-Za-z0-9+/=]+)"')
_SMALL = 1 << 16
_NEAR = 1 << 10
_AWS_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class Frame(NamedTuple):
    """One event, opened for editing."""

    payload: bytes
    outward: Callable[[list[Edit]], list[Edit]]
    """Turns edits of the payload into edits of the frame."""
    head: bytes = b""
    """The text before the payload."""


class StreamFraming(NamedTuple):
    """How to cut one format into frames as its bytes arrive."""

    end: Callable[[bytes | bytearray, int, int], int | None]
    """Given the data, a frame's start and how far was searched already: its end, or None if more is needed."""
    read: Callable[[bytes], Frame]


def split_stream(data: bytes, media: str) -> list[bytes] | None:
    """Cut a whole body after each event, or return None if `media` is no stream. The pieces join to `data`."""
    if (framing := {SSE: SERVER_EVENTS, AWS_EVENT_STREAM: AWS_EVENTS}.get(media)) is None:
        return data.splitlines(keepends=True) if media.endswith(("ndjson", "jsonl")) else None
    pieces, start = [], 0
    while start < len(data):
        pieces.append(data[start : framing.end(data, start, start)])
        start += len(pieces[-1])
    return pieces


def one_line_objects(data: bytes) -> list[tuple[int, bytes]]:
    """The offset and text of each JSON object that fills a line, or an event's data line."""
    lines = re.finditer(rb"(?m)^(?:data: ?)?(\{[^\r\n]*)", data)
    return [(line.start(1), line[1]) for line in lines if parse(line[1])]


def server_events(data: bytes) -> Iterator[tuple[str, str]]:
    """The name and data of each event that has data, the last one too if its blank line never came."""
    name = ""
    lines: list[str] = []
    for line in [*data.removeprefix(b"\xef\xbb\xbf").splitlines(), b""]:
        field, _, value = line.decode(errors="replace").partition(":")
        if field == "data":
            lines.append(value.removeprefix(" "))
        elif field == "event":
            name = value.removeprefix(" ")
        elif not line:
            if lines:
                yield name, "\n".join(lines)
            name, lines = "", []


def server_event(data: bytes, name: str = "") -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: %b\n\n" % data


def aws_events(data: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
    """The string headers and the payload of each whole frame. The cassette's hash chain stands in for checksums."""
    for frame in split_stream(data, AWS_EVENT_STREAM) or ():
        if (start := aws_payload_start(frame)) is None:
            return
        try:
            headers = dict(_aws_headers(frame[12:start]))
        except (IndexError, struct.error):
            return
        yield headers, frame[start:-4]


def aws_event(name: str, payload: bytes) -> bytes:
    fields = {b":event-type": name.encode(), b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(b"%c%b\7%b%b" % (len(key), key, len(text).to_bytes(2), text) for key, text in fields.items())
    return _aws_frame(headers, payload)


def aws_payload_start(frame: bytes) -> int | None:
    """None unless `frame` is exactly one whole frame."""
    return 12 + int.from_bytes(frame[4:8]) if 16 <= len(frame) == int.from_bytes(frame[:4]) else None


def _aws_frame(headers: bytes, payload: bytes) -> bytes:
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + zlib.crc32(prelude).to_bytes(4) + headers + payload
    return frame + zlib.crc32(frame).to_bytes(4)


def _aws_headers(data: bytes) -> Iterator[tuple[str, str]]:
    at = 0
    while at < len(data):
        name = data[at + 1 : at + 1 + data[at]]
        type_ = data[at + 1 + len(name)]
        at += len(name) + 2
        if type_ in _AWS_FIXED_SIZES:
            at += _AWS_FIXED_SIZES[type_]
        else:
            (size,) = struct.unpack_from(">H", data, at)
            yield name.decode(errors="replace"), data[at + 2 : at + 2 + size].decode(errors="replace")
            at += 2 + size


def _event_end(data: bytes | bytearray, start: int, searched: int) -> int | None:
    start = max(start, searched - 4)
    # A pattern is slow to find where a line ends.
    feed = data.find(b"\n", start, start + _NEAR)
    if feed >= 0 and data.find(b"\r", start, feed) < 0:
        start = feed
    found = _BLANK_LINE.search(data, start)
    return found.end() if found else None


def _read_event(raw: bytes) -> Frame:
    start = found.end() if (found := _DATA.search(raw)) else 0
    return Frame(raw[start:].rstrip(b"\r\n"), lambda edits: shifted(edits, start), raw[:start])


def _line_end(data: bytes | bytearray, start: int, searched: int) -> int | None:
    if (end := data.find(b"\n", max(start, searched))) >= 0:
        return end + 1
    return len(data) if len(data) - start < _SMALL and is_whole(bytes(data[start:])) else None


def _aws_end(data: bytes | bytearray, start: int, searched: int) -> int | None:
    size = int.from_bytes(data[start : start + 4])
    return start + size if 16 <= size <= len(data) - start else None


def _read_aws(raw: bytes) -> Frame:
    """Bedrock wraps a model's own JSON in base64, inside the frame's."""
    if (start := aws_payload_start(raw)) is None:
        return Frame(raw, list)
    outer = payload = raw[start:-4]
    if wrapped := _WRAPPED.search(outer):
        try:
            payload = base64.b64decode(wrapped[1])
        except binascii.Error:
            wrapped = None

    def outward(edits: list[Edit]) -> list[Edit]:
        if not edits:
            return []
        new = edited(payload, edits)
        if wrapped:
            new = edited(outer, [Edit(*wrapped.span(1), base64.b64encode(new))])
        return [Edit(0, len(raw), _aws_frame(raw[12:start], new))]

    return Frame(payload, outward)


SERVER_EVENTS = StreamFraming(_event_end, _read_event)
JSON_LINES = StreamFraming(_line_end, lambda raw: Frame(raw, list))
AWS_EVENTS = StreamFraming(_aws_end, _read_aws)
