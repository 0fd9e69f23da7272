"""A traced reply as its provider would have sent it: the text, the tool calls, why it stopped, and the usage."""

from __future__ import annotations

import base64
import json
import struct
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace

from retape.dialects import gen_ai
from retape.dialects.endpoints import Endpoint
from retape.dialects.identify import model_asked, model_endpoint
from retape.dialects.loose import Object, obj, objects, parse_body
from retape.dialects.streams import AWS_EVENT_STREAM
from retape.dialects.turn import Reply, Text, ToolCall, Usage
from retape.matching.traces import openai_shapes, shapes
from retape.matching.traces.shapes import Answer
from retape.store.body import Body, Chunk
from retape.store.events import Request, Response, without

type _Content = tuple[str, list[bytes]]
"""A media type, and the chunks of a body."""

_JSON, _SSE = "application/json", "text/event-stream"


def can_rebuild(endpoint: Endpoint) -> bool:
    return endpoint.operation in _BUILDERS


def rebuild(request: Request, traced: Response, duration: float) -> Response:
    """An error, or an answer that a fork gave in the provider's own terms, is left as it is."""
    document, endpoint = obj(parse_body(traced.body)), model_endpoint(request)
    if traced.status != 200 or "parts" not in document or endpoint is None or not can_rebuild(endpoint):
        return traced
    answer = _answer(gen_ai.read_reply(document), request)
    media, pieces = _BUILDERS[endpoint.operation](answer, request, obj(parse_body(request.body)))
    step = max(duration - traced.at, 0.0) / len(pieces)
    body = Body(Chunk(piece, traced.at + step * number) for number, piece in enumerate(pieces, 1))
    headers = [*without(traced.headers, "content-type", "content-length"), ("content-type", media)]
    return replace(traced, headers=headers + [("content-length", str(body.size))] * (media == _JSON), body=body)


def _answer(reply: Reply, request: Request) -> Answer:
    parts: list[Text | ToolCall] = []
    for part in reply.parts:
        if isinstance(part, Text) and parts and isinstance(parts[-1], Text):
            parts[-1] = Text(parts[-1].text + part.text)
        elif (isinstance(part, Text) and part.text) or (isinstance(part, ToolCall) and not part.remote):
            parts.append(part)
    model = reply.revision or model_asked(request) or ""
    return Answer(reply.id or "retape-traced", model, parts, gen_ai.finish_reason(reply), reply.usage or Usage())


def _dumped(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def _whole(document: object) -> _Content:
    return _JSON, [_dumped(document)]


def _server_events(events: Iterable[Object], *, named: bool = False) -> list[bytes]:
    return [
        b"%bdata: %b\n\n" % (f"event: {each['type']}\n".encode() if named else b"", _dumped(each)) for each in events
    ]


def _aws_frame(name: str, payload: Object) -> bytes:
    fields = {b":event-type": name.encode(), b":content-type": _JSON.encode(), b":message-type": b"event"}
    head = b"".join(b"%c%b\7%b%b" % (len(key), key, len(text).to_bytes(2), text) for key, text in fields.items())
    data = _dumped(payload)
    frame = struct.pack(">II", 16 + len(head) + len(data), len(head))
    frame += zlib.crc32(frame).to_bytes(4) + head + data
    return frame + zlib.crc32(frame).to_bytes(4)


def _chat(answer: Answer, request: Request, asked: Object) -> _Content:
    if not asked.get("stream"):
        return _whole(openai_shapes.chat(answer))
    events = openai_shapes.chat_events(answer, usage_apart=bool(obj(asked, "stream_options").get("include_usage")))
    return _SSE, [*_server_events(events), b"data: [DONE]\n\n"]


def _responses(answer: Answer, request: Request, asked: Object) -> _Content:
    if not asked.get("stream"):
        return _whole(openai_shapes.response(answer, asked))
    return _SSE, _server_events(openai_shapes.response_events(answer, asked), named=True)


def _anthropic(answer: Answer, request: Request, asked: Object) -> _Content:
    if not asked.get("stream"):
        return _whole(shapes.anthropic(answer))
    return _SSE, _server_events(shapes.anthropic_events(answer), named=True)


def _gemini(answer: Answer, request: Request, asked: Object) -> _Content:
    document = shapes.gemini(answer)
    if "streamGenerateContent" not in request.path:
        return _whole(document)
    return (_SSE, _server_events([document])) if "alt=sse" in request.query else _whole([document])


def _converse(answer: Answer, request: Request, asked: Object) -> _Content:
    if not request.path.endswith("-stream"):
        return _whole(shapes.converse(answer))
    return AWS_EVENT_STREAM, [_aws_frame(*event) for event in shapes.converse_events(answer)]


def _invoke(answer: Answer, request: Request, asked: Object) -> _Content:
    """InvokeModel speaks as the model's maker does."""
    blocks = objects(asked, "messages", 0, "content")
    if "anthropic_version" in asked:
        whole, events = shapes.anthropic(answer), list(shapes.anthropic_events(answer))
    elif blocks and "type" not in blocks[0]:
        whole, events = shapes.converse(answer), [{name: event} for name, event in shapes.converse_events(answer)]
    else:
        whole, events = openai_shapes.chat(answer), list(openai_shapes.chat_events(answer, usage_apart=False))
    if not request.path.endswith("-stream"):
        return _whole(whole)
    return AWS_EVENT_STREAM, [_aws_frame("chunk", {"bytes": base64.b64encode(_dumped(e)).decode()}) for e in events]


def _ollama(answer: Answer, request: Request, asked: Object) -> _Content:
    document = shapes.ollama(answer)
    return ("application/x-ndjson", [_dumped(document) + b"\n"]) if asked.get("stream", True) else _whole(document)


_BUILDERS: dict[str, Callable[[Answer, Request, Object], _Content]] = {
    "openai.chat": _chat,
    "openai.responses": _responses,
    "anthropic.messages": _anthropic,
    "gemini.generateContent": _gemini,
    "bedrock.converse": _converse,
    "bedrock.invoke": _invoke,
    "ollama.chat": _ollama,
}
