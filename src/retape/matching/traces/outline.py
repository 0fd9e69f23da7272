"""The outline of a prompt: a request in GenAI terms, equal for a traced call and for the real request behind it."""

from __future__ import annotations

import base64
import binascii
import hashlib
import json
from typing import Any, NamedTuple

from retape.dialects import gen_ai
from retape.dialects.turn import Attachment, ChatMessage, Part, Prompt, Text, Tool, ToolCall, ToolResult
from retape.jsontext.values import Object, compact, objects, parse_if_json, string
from retape.store.body import Body
from retape.store.events import BOUNDARY, Origin, Request

PARAMETERS = ("temperature", "top_p", "top_k", "max_tokens", "seed", "frequency_penalty", "presence_penalty")

_INLINE = {
    "blob": "content", "binary": "content", "source": "data", "inlineData": "data", "inline_data": "data",
    "input_audio": "data",
}  # fmt: skip
"""Where base64 content sits: the type or name of an object, and its member."""
_AGENT_DATA = ("args", "arguments", "json", "response", "result")


class Kept(NamedTuple):
    """Where a trace says that a call went, and which fields it kept beside the messages."""

    origin: Origin
    fields: frozenset[str]
    """Any of `model`, `tools` (their names), `definitions` (of the tools) and PARAMETERS."""

    @classmethod
    def of(cls, origin: Origin, outline: Object) -> Kept:
        defined = any("parameters" in tool for tool in objects(outline, "tools"))
        return cls(origin, frozenset([*outline, *["definitions"] * defined]))


def outline_request(model: str | None, prompt: Prompt, kept: Kept) -> Request:
    tools = sorted((tool for tool in prompt.tools if not tool.remote), key=lambda tool: tool.name)
    optional = {
        "model": model and model.removeprefix("models/"),
        "tools": [_tool(tool, "definitions" in kept.fields) for tool in tools],
        **{name: _number(prompt.parameters.get(name)) for name in PARAMETERS},
    }
    outline = {name: value for name, value in optional.items() if name in kept.fields and value not in (None, [])}
    outline["system_instructions"] = prompt.system
    outline["messages"] = [gen_ai.spell_message(message) for message in _messages(prompt.messages)]
    return _request("POST", kept.origin, gen_ai.PATH, outline)


def tool_request(name: str, arguments: Any) -> Request:
    """A run of a tool. A trace knows neither the function's module nor its version."""
    return _request("CALL", BOUNDARY, f"/{name}", {"kind": "tool", "arguments": arguments})


def with_digests(value: Any, name: str = "") -> Any:
    """Replace each inline file with its digest, since requests and traces spell base64 differently."""
    if isinstance(value, list):
        return [with_digests(item, name) for item in value]
    if isinstance(value, str) and value.startswith("data:") and name.endswith(("url", "uri", "file_data")):
        return _digest(value.partition(";base64,")[2]) or value
    if not isinstance(value, dict) or name in _AGENT_DATA or value.get("type") == "tool_use" or name == "toolUse":
        return value
    member = "bytes" if name == "source" and "bytes" in value else _INLINE.get(name, _INLINE.get(string(value, "type")))
    return {key: (key == member and _digest(string(item))) or with_digests(item, key) for key, item in value.items()}


def _digest(spelled: str) -> str:
    try:
        data = base64.b64decode(spelled.encode("ascii", "replace").rstrip(b"=") + b"==", b"-_")
    except binascii.Error:
        return ""
    return f"sha256:{hashlib.sha256(data).hexdigest()}" if data else ""


def _request(method: str, origin: Origin, path: str, document: Object) -> Request:
    return Request(method, origin, path, [("content-type", "application/json")], Body.of(spelled(document)))


def spelled(document: Any) -> bytes:
    return json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace")


def _tool(tool: Tool, defined: bool) -> Object:
    return {"name": tool.name} | ({"description": tool.description, "parameters": tool.schema or {}} if defined else {})


def _number(value: Any) -> Any:
    """Some instrumentations keep every number as a float, and some only in single precision."""
    if not isinstance(value, float):
        return value
    return int(value) if value.is_integer() else round(value, 6)


def _messages(messages: list[ChatMessage]) -> list[ChatMessage]:
    """APIs and instrumentations group parts differently. Here each result is a message, and so is each whole reply."""
    grouped: list[ChatMessage] = []
    for message in messages:
        role = {"model": "assistant", "developer": "system", "tool": "user"}.get(message.role, message.role)
        continues = role == "assistant"
        for part in filter(None, (_counted(part, role) for part in message.parts)):
            if isinstance(part, ToolResult):
                grouped.append(ChatMessage("tool", [part]))
            elif not (continues and grouped and grouped[-1].role == role):
                grouped.append(ChatMessage(role, [part]))
            elif isinstance(part, Text) and isinstance(last := grouped[-1].parts[-1], Text):
                grouped[-1].parts[-1] = Text(last.text + part.text)
            else:
                grouped[-1].parts.append(part)
            continues = True
    return grouped


def _counted(part: Part, role: str) -> Part | None:
    """The part as it is matched, or None for what a written reply leaves out, such as reasoning."""
    match part:
        case Text(text) if text:
            return part
        case ToolCall(remote=False):
            return part
        case ToolResult(id_, content) if role != "assistant":
            return ToolResult(id_, _result(content))
        case Attachment(_, reference) if role != "assistant":
            return Attachment("file", reference)
    return None


def _result(content: Any) -> Any:
    """A result as a JSON value or a text, whether it came as one, as JSON in a string, or as content blocks."""
    content = parse_if_json(content)
    blocks = objects(content) if isinstance(content, list) else []
    if blocks and len(blocks) == len(content) and None not in (texts := [_block_text(block) for block in blocks]):
        content = parse_if_json("\n".join(map(str, texts)))
    return content if isinstance(content, str | dict | list) else "" if content is None else compact(content)


def _block_text(block: Object) -> str | None:
    if block.keys() == {"json"}:
        return compact(block["json"])
    if block.keys() == {"text"} or block.get("type") in ("text", "input_text"):
        return string(block, "text") or string(block, "content")
    return None
