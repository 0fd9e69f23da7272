"""Reading what mitmproxy saves: the flow files of `mitmdump -w`, and the text in its HAR files."""

from __future__ import annotations

import re
from typing import Any, NamedTuple, cast

from mitmproxy import flow, http
from mitmproxy.io import compat, tnetstring
from mitmproxy.net.http.headers import infer_content_encoding

from retape.proxy.exchange import text_headers
from retape.store.body import Body
from retape.store.events import Message, MessageType, Request, Response, Sender

_LENGTH = re.compile(rb"([0-9]{1,12}):")
_DEPTH_LIMIT = 100
_NOT_SENT = (1005, 1006, 1015)
"""Close codes that stand for the lack of a close frame, or of a code in it."""


class Flow(NamedTuple):
    """Bodies and headers are as they crossed the wire. `start` and `end` are seconds since the epoch."""

    request: Request
    response: Response | None
    start: float
    end: float
    version: str
    error: str
    messages: list[Message]
    has_bodies: bool
    """False if mitmproxy streamed one through without keeping it."""


def read_flows(data: bytes) -> list[Flow | None]:
    """None for a flow that is not HTTP. Raises ValueError for a file that cannot be read."""
    flows: list[Flow | None] = []
    places: dict[str, int] = {}
    start = number = 0
    while start < len(data):
        number += 1
        problem = "is cut short, damaged, or from a newer mitmproxy"
        try:
            end = _end_of_value(data, start, len(data), 0)
            state = cast(dict[Any, Any], tnetstring.loads(data[start:end]))
            # Python 2 wrote the keys as bytes. With a later version under such a key, migration would never end.
            if isinstance(old := state.pop(b"version", None), list) and old[:2] <= [0, 19]:
                state[b"version"] = old
                problem = "is damaged" if old[:2] >= [0, 11] else "is from a mitmproxy older than 0.11"
            read = flow.Flow.from_state(compat.migrate_flow(state))
            found = _flow(read) if isinstance(read, http.HTTPFlow) and read.request.method != "CONNECT" else None
            # Before version 7, a WebSocket's messages were a second flow. Migration gives that the handshake too.
            if "duplicated" in read.metadata and read.id in places:
                flows[places[read.id]] = found
            else:
                places[read.id] = len(flows)
                flows.append(found)
        except MemoryError:
            raise
        except Exception:  # mitmproxy trusts its files, so a bad one can raise anything
            raise ValueError(f"flow {number} {problem}") from None
        start = end
    return flows


def text_encoding(content_type: str, text: str) -> str:
    """The encoding in which mitmproxy read a body as `text`. Where none is declared, that is often Latin-1."""
    return infer_content_encoding(content_type, text[:4096].encode(errors="replace"))


def _end_of_value(data: bytes, start: int, limit: int, depth: int) -> int:
    """mitmproxy's parser takes negative lengths, with which a few bytes keep it busy for years."""
    length = _LENGTH.match(data, start, limit)
    if length is None or (end := length.end() + int(length[1])) >= limit or depth > _DEPTH_LIMIT:
        raise ValueError("not a netstring")
    inner = length.end()
    while data[end] in b"]}" and inner < end:
        inner = _end_of_value(data, inner, end, depth + 1)
    return end + 1


def _flow(read: http.HTTPFlow) -> Flow:
    sent, got = read.request, read.response
    start = float(sent.timestamp_start)
    # Without a proxy setting, the client dialled an address, and only its Host header has the name.
    by_name = read.client_conn.proxy_mode.type_name not in ("regular", "upstream", "reverse")
    url = sent.pretty_url if by_name else sent.url
    request = Request.at(sent.method, url, text_headers(sent.headers.fields), sent.raw_content or b"")
    request.target = sent.data.path.decode("latin-1")
    ends = [start, sent.timestamp_end, read.error.timestamp if read.error else None]
    response = None
    if got is not None:
        ends += [got.timestamp_start, got.timestamp_end]
        response = Response(
            int(got.status_code),
            text_headers(got.headers.fields),
            Body.of(got.raw_content or b""),
            got.reason,
            text_headers(got.trailers.fields) if got.trailers else [],
            at=got.timestamp_start - start,
        )
    messages = _messages(read, start)
    end = float(max(filter(None, [*ends, *(start + message.at for message in messages)]), default=start))
    has_bodies = sent.raw_content is not None and (got is None or got.raw_content is not None or bool(read.error))
    return Flow(
        request, response, start, end, sent.http_version, read.error.msg if read.error else "", messages, has_bodies
    )


def _messages(read: http.HTTPFlow, start: float) -> list[Message]:
    if (socket := read.websocket) is None:
        return []
    messages = [
        Message(
            Sender.CLIENT if each.from_client else Sender.SERVER,
            MessageType.TEXT if each.is_text else MessageType.BINARY,
            bytes(memoryview(each.content)),
            each.timestamp - start,
        )
        for each in socket.messages
        if not each.dropped
    ]
    if socket.close_code and socket.close_code not in _NOT_SENT and socket.timestamp_end:
        frame = socket.close_code.to_bytes(2) + (socket.close_reason or "").encode()
        senders = [Sender.CLIENT, Sender.SERVER] if socket.closed_by_client else [Sender.SERVER]
        messages += [Message(sender, MessageType.CLOSE, frame, socket.timestamp_end - start) for sender in senders]
    return messages
