"""The events of a stream, each with the part of it that carries content."""

from __future__ import annotations

import base64
import binascii
import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

from retape.redaction.edits import Edit, edited, shifted
from retape.redaction.tokens import Type, tokens

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_DATA = re.compile(rb"(?:\A|[\r\n])(?:\xef\xbb\xbf)?data: ?")
_WRAPPED = re.compile(rb'"bytes": ?"([A-Za-z0-9+/=]+)"')
_SMALL = 1 << 16


class Frame(NamedTuple):
    payload: bytes
    outward: Callable[[list[Edit]], list[Edit]]
    """Turns edits of the payload into edits of the frame."""
    head: bytes = b""
    """The text before the payload."""


class StreamFraming(NamedTuple):
    end: Callable[[bytearray, int, int], int | None]
    """Where the frame that starts at the first place ends. It does not end before the second."""
    read: Callable[[bytes], Frame]


def _event_end(data: bytearray, start: int, searched: int) -> int | None:
    found = _BLANK_LINE.search(data, max(start, searched - 4))
    return found.end() if found else None


def _read_event(raw: bytes) -> Frame:
    start = found.end() if (found := _DATA.search(raw)) else 0
    return Frame(raw[start:].rstrip(b"\r\n"), lambda edits: shifted(edits, start), raw[:start])


def _line_end(data: bytearray, start: int, searched: int) -> int | None:
    if (end := data.find(b"\n", max(start, searched))) >= 0:
        return end + 1
    return len(data) if len(data) - start < _SMALL and is_whole(bytes(data[start:])) else None


def is_whole(document: bytes) -> bool:
    return document.rstrip().endswith((b"}", b"]")) and any(
        token.type is Type.CONTAINER and not token.steps for token in tokens(document)
    )


def _aws_end(data: bytearray, start: int, searched: int) -> int | None:
    size = int.from_bytes(data[start : start + 4])
    return start + size if 16 <= size <= len(data) - start else None


def _read_aws(raw: bytes) -> Frame:
    """Bedrock wraps a model's own JSON in base64, inside the frame's."""
    if len(raw) < 16 or int.from_bytes(raw[:4]) != len(raw):
        return Frame(raw, list)
    start = 12 + int.from_bytes(raw[4:8])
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
        prelude = (start + len(new) + 4).to_bytes(4) + raw[4:8]
        frame = prelude + zlib.crc32(prelude).to_bytes(4) + raw[12:start] + new
        return [Edit(0, len(raw), frame + zlib.crc32(frame).to_bytes(4))]

    return Frame(payload, outward)


SERVER_EVENTS = StreamFraming(_event_end, _read_event)
JSON_LINES = StreamFraming(_line_end, lambda raw: Frame(raw, list))
AWS_EVENTS = StreamFraming(_aws_end, _read_aws)
