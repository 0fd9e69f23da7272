"""The arguments and result of an event that is not a model call, without its protocol's envelope."""

from __future__ import annotations

import hashlib
from typing import Any
from urllib.parse import parse_qsl

from retape.dialects.identify import MCP_PREFIX, mcp_message
from retape.dialects.streams import stream_objects
from retape.jsontext.values import Object, dig, obj, objects, parse, parse_body, parse_if_json, string
from retape.store.body import Body
from retape.store.events import Event, Headers, Message, MessageType, Sender, media_type
from retape.store.inbound import SERVER


def arguments_of(event: Event, limit: int) -> Object:
    """A request as `query`, `body` and `messages`, or `arguments` for a function or an MCP call.

    The request's hash stands for a body that is binary, or longer than `limit`.
    """
    request = event.request
    if request.body.size <= limit and (request.origin.scheme == "retape" or mcp_message(request)):
        fields = obj(parse_body(request.body))
        given = fields.get("arguments", fields.get("params"))
        if event.operation.startswith(MCP_PREFIX):
            params = {key: value for key, value in obj(given).items() if key != "_meta"}
            given = params.get("arguments") if "name" in params else params
        return {"arguments": given or {}}
    asked: Object = {"query": _form(request.query)} if request.query else {}
    if request.body.size:
        value = _value(request.body, request.headers, limit)
        asked["body"] = f"{_size(request.body, request.headers)}, {event.request_hash[:23]}" if value is None else value
    if sent := [message_value(message, limit) for message in event.messages if message.sender is Sender.CLIENT]:
        asked["messages"] = sent
    return asked


def result_of(event: Event, limit: int) -> Any:
    """An answer as a JSON value or text; its size, if it is binary or longer than `limit`."""
    response = event.response
    if response is None or not response.body.size:
        return None
    value = _value(response.body, response.headers, limit)
    if value is None:
        return _size(response.body, response.headers)
    if event.request.origin.scheme == "retape" and event.request.origin != SERVER:
        value = dig(value, "error") or dig(value, "result")
    elif event.operation.startswith(MCP_PREFIX):
        events = stream_objects(response.body.read(), media_type(response.headers)) or objects(value)
        value = next((found.get("result", found.get("error")) for found in events if "method" not in found), value)
    return _mcp_content(value) if event.operation.startswith(MCP_PREFIX) else value


def _mcp_content(result: Any) -> Any:
    blocks = objects(result, "content")
    if blocks and all("text" in block for block in blocks) and not result.get("isError"):
        return parse_if_json("\n".join(string(block, "text") for block in blocks))
    return result


def as_text(data: bytes) -> str | None:
    """None if `data` is not UTF-8 text."""
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def _value(body: Body, headers: Headers, limit: int) -> Any:
    media = media_type(headers)
    if body.size > limit or body.is_large or media.startswith("multipart/"):
        return None
    text = as_text(body.read())
    if text is not None and media == "application/x-www-form-urlencoded" and not text.startswith(("{", "[")):
        return _form(text)
    return text and (parse(text, text) if "json" in media else parse_if_json(text))


def _form(text: str) -> Object:
    fields: dict[str, list[str]] = {}
    for name, value in parse_qsl(text, keep_blank_values=True, errors="backslashreplace"):
        fields.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def _size(body: Body, headers: Headers) -> str:
    return f"{body.size:,} bytes of {media_type(headers) or 'data'}"


def message_value(message: Message, limit: int) -> Any:
    if message.type is MessageType.CLOSE:
        return "close"
    text = as_text(message.data) if message.type is MessageType.TEXT and len(message.data) <= limit else None
    if text is None:
        return f"{len(message.data):,} bytes, sha256:{hashlib.sha256(message.data).hexdigest()[:16]}"
    return parse_if_json(text)
