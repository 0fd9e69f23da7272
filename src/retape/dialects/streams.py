"""Streamed answers: server-sent events, JSON lines and AWS event streams."""

from __future__ import annotations

import base64
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from retape.dialects.loose import Object, dig, obj, objects, parse, string

AWS_EVENT_STREAM = "application/vnd.amazon.eventstream"

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_LINE_END = re.compile(r"\r\n|\n|\r")
_LOOKS_LIKE_SSE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry)?:")
_TERMINAL_TYPES = (
    "message_stop", "response.completed", "response.incomplete", "response.failed", "error", "message-end",
    "stream-end", "transcript.text.done", "speech.audio.done", "image_generation.completed",
    "interaction.completed",
)  # fmt: skip
_MAY_BE_TERMINAL = re.compile(
    rb'\[DONE\]|"finishReason"|"done": ?true|"jsonrpc"|' + "|".join(map(re.escape, _TERMINAL_TYPES)).encode()
)
_AWS_LAST_FRAME = re.compile(rb":event-type\x07\x00\x08metadata|:message-type\x07\x00\x09exception", re.DOTALL)
_AWS_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class ServerEvent(NamedTuple):
    name: str
    data: str
    id: str | None = None


class AwsEvent(NamedTuple):
    headers: dict[str, str]
    """Those that are strings."""
    payload: bytes


def ends_stream(tail: bytes) -> bool:
    """Whether the last bytes of a streamed answer finish with a whole event after which a client may stop."""
    if not tail.endswith((b"\n", b"\r")):
        return _ends_aws_stream(tail)
    if not tail.endswith((b"\n\n", b"\r\n\r\n", b"\r\r")):
        line = tail[tail.rfind(b"\n", 0, -1) + 1 :]
        return (line.startswith(b"{") and _is_terminal(line)) or _ends_aws_stream(tail)
    text = tail.rstrip(b"\r\n")
    start = max(text.rfind(b"\n\n"), text.rfind(b"\n\r\n"), text.rfind(b"\r\r"))
    last = text[start + 1 :].lstrip(b"\r\n")
    if start < 0 and not _LOOKS_LIKE_SSE.match(last):
        # The event began before the tail did. Only a final one repeats the whole answer and its usage.
        return b'"usage"' in last[-4096:] or b'"usageMetadata"' in last[-4096:]
    if not _MAY_BE_TERMINAL.search(last):
        return False
    return any(
        event.name in _TERMINAL_TYPES or event.data == "[DONE]" or _is_terminal(event.data)
        for event in server_events(last)
    )


def _is_terminal(data: bytes | str) -> bool:
    event = obj(parse(data))
    return (
        (event.get("type") or event.get("event_type")) in _TERMINAL_TYPES
        or event.get("done") is True
        or bool(dig(event, "candidates", 0, "finishReason"))
        or ("jsonrpc" in event and ("result" in event or "error" in event))
    )


def _ends_aws_stream(tail: bytes) -> bool:
    # A last frame is small. Its start is the place whose length field reaches exactly to the end.
    tail = tail[-4096:]
    start = len(tail)
    while b":message-type" in tail and (start := tail.rfind(b"\0\0", 0, start + 1)) >= 0:
        frame = tail[start:]
        if len(frame) >= 16 and int.from_bytes(frame[:4]) == len(frame):
            return bool(_AWS_LAST_FRAME.search(frame)) or any(
                "amazon-bedrock-invocationMetrics" in event for event in _aws_objects(frame)
            )
        if not start:
            break
    return False


def split_server_events(data: bytes) -> list[bytes]:
    """`data` cut after each blank line. The pieces join to the same bytes."""
    ends = [found.end() for found in _BLANK_LINE.finditer(data)]
    return [piece for start, end in zip([0, *ends], [*ends, None], strict=True) if (piece := data[start:end])]


def server_events(data: bytes) -> Iterator[ServerEvent]:
    """The events that carry data, the last one too if its blank line never came."""
    name, id_ = "", None
    lines: list[str] = []
    for line in [*_LINE_END.split(data.decode("utf-8-sig", "replace")), ""]:
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if field == "data":
            lines.append(value)
        elif field == "event":
            name = value
        elif field == "id":
            id_ = value
        elif not line:
            if lines:
                yield ServerEvent(name, "\n".join(lines), id_)
            name, id_, lines = "", None, []


def json_lines(data: bytes) -> Iterator[Object]:
    return (value for line in data.splitlines() if isinstance(value := parse(line), dict))


def split_aws_events(data: bytes) -> list[bytes]:
    """`data` cut after each frame. The pieces join to the same bytes; the last may be no whole frame."""
    pieces, start = [], 0
    while start < len(data):
        size = int.from_bytes(data[start : start + 4])
        end = start + size if size >= 16 else len(data)
        pieces.append(data[start:end])
        start = end
    return pieces


def aws_events(data: bytes) -> Iterator[AwsEvent]:
    """The whole frames. Checksums are not checked: the cassette's hash chain already was."""
    for frame in split_aws_events(data):
        if len(frame) < 16 or int.from_bytes(frame[:4]) != len(frame):
            return
        end = 12 + int.from_bytes(frame[4:8])
        try:
            headers = dict(_aws_headers(frame[12:end]))
        except (IndexError, struct.error):
            return
        yield AwsEvent(headers, frame[end:-4])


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


def _aws_objects(data: bytes) -> Iterator[Object]:
    for headers, payload in aws_events(data):
        value = obj(parse(payload))
        if headers.get(":message-type", "event") != "event":
            message = string(value, "message") or headers.get(":error-message", "")
            yield {"error": {"type": headers.get(":exception-type"), "message": message}}
        elif headers.get(":event-type") == "chunk":
            try:
                yield obj(parse(base64.b64decode(string(value, "bytes"))))
            except ValueError:
                return
        else:
            yield {headers.get(":event-type", ""): value}


def stream_objects(data: bytes, media: str) -> list[Object] | None:
    """The JSON objects of a stream in any of these framings, or None if `data` is not a stream.

    An AWS event is `{its type: its payload}`, as boto3 gives it; a `chunk` is the JSON that it wraps.
    Compatible hosts often mislabel their streams, so the bytes have a say as well as the media type.
    """
    if media == AWS_EVENT_STREAM or (data[:1] == b"\0" and b":message-type" in data[:256]):
        return list(_aws_objects(data))
    if _LOOKS_LIKE_SSE.match(data):
        return [value for event in server_events(data) for value in objects(parse(event.data))]
    if data.lstrip()[:1] == b"{" and ("ndjson" in media or "jsonl" in media or parse(data) is None):
        return list(json_lines(data)) or None
    return None
