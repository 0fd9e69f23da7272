"""What a streamed response says: its JSON objects, and whether its last event has come."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator

from retape.jsontext.framing import AWS_EVENT_STREAM, aws_events, aws_payload_start, server_events
from retape.jsontext.values import Object, dig, obj, objects, parse, string

_LOOKS_LIKE_SSE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry)?:")
_TERMINAL_TYPES = (
    "message_stop", "response.completed", "response.incomplete", "response.failed", "error", "message-end",
    "stream-end", "transcript.text.done", "speech.audio.done", "image_generation.completed",
    "interaction.completed",
)  # fmt: skip
_TERMINAL_SIGNS = (b"[DONE]", b'"finishReason"', b'"done":', b'"jsonrpc"', *map(str.encode, _TERMINAL_TYPES))
_AWS_LAST_FRAME = re.compile(rb":event-type\x07\x00\x08metadata|:message-type\x07\x00\x09exception", re.DOTALL)


def ends_stream(tail: bytes) -> bool:
    """Whether the last bytes of a streamed answer finish with a whole event after which a client may stop."""
    if not tail.endswith((b"\n", b"\r")):
        return _ends_aws_stream(tail)
    if not tail.endswith((b"\n\n", b"\r\n\r\n", b"\r\r")):
        line = tail[tail.rfind(b"\n", 0, -1) + 1 :]
        return (line.startswith(b"{") and _is_terminal(line)) or _ends_aws_stream(tail)
    text = tail.rstrip(b"\r\n")
    start = text.rfind(b"\n\n")
    start = max(start, text.rfind(b"\n\r\n", start + 1), text.rfind(b"\r\r", start + 1))
    last = text[start + 1 :].lstrip(b"\r\n")
    if start < 0 and not _LOOKS_LIKE_SSE.match(last):
        # The event began before the tail did. Only a final one repeats the whole answer and its usage.
        return b'"usage"' in last[-4096:] or b'"usageMetadata"' in last[-4096:]
    if max(map(last.find, _TERMINAL_SIGNS)) < 0:
        return False
    return any(name in _TERMINAL_TYPES or data == "[DONE]" or _is_terminal(data) for name, data in server_events(last))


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
        if aws_payload_start(frame) is not None:
            return bool(_AWS_LAST_FRAME.search(frame)) or any(
                "amazon-bedrock-invocationMetrics" in event for event in _aws_objects(frame)
            )
        if not start:
            break
    return False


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
    """The JSON objects of a stream in any framing, or None if `data` is not a stream.

    An AWS event is `{its type: its payload}`, as boto3 gives it; a `chunk` is the JSON that it wraps.
    Compatible hosts often mislabel their streams, so the bytes are checked as well as the media type.
    """
    if media == AWS_EVENT_STREAM or (data[:1] == b"\0" and b":message-type" in data[:256]):
        return list(_aws_objects(data))
    if _LOOKS_LIKE_SSE.match(data):
        return [value for _, text in server_events(data) for value in objects(parse(text))]
    if data.lstrip()[:1] == b"{" and ("ndjson" in media or "jsonl" in media or parse(data) is None):
        return [value for line in data.splitlines() if isinstance(value := parse(line), dict)] or None
    return None
