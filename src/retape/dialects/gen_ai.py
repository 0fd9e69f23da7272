"""Calls that were imported from a trace. They are kept in OpenTelemetry's GenAI terms, whoever the provider was.

request    {model, system_instructions, messages, tools, temperature...}
response   {id, model, parts, finish_reason, usage}
"""

from typing import Any

from retape.dialects.dialect import Dialect, sampling
from retape.dialects.turn import (
    Attachment,
    ChatMessage,
    Part,
    Prompt,
    Reply,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
    text_of,
)
from retape.jsontext.values import Object, count, obj, objects, string

PATH = "/gen_ai/chat"

USAGE_NAMES = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read.input_tokens",
    "cache_write": "cache_creation.input_tokens",
    "reasoning": "reasoning.output_tokens",
}
FINISH_REASONS = {
    "stop": ("end_turn", "stop_sequence", "completed", "complete"),
    "tool_call": ("tool_calls", "tool_use", "function_call"),
    "length": ("max_tokens", "max_output_tokens", "incomplete"),
    "content_filter": ("refusal", "safety", "content_filtered", "guardrail_intervened"),
}


def read_prompt(body: Object) -> Prompt:
    system = string(body, "system_instructions") or text_of(read_parts(body.get("system_instructions")))
    tools = [
        Tool(string(tool, "name"), string(tool, "description"), tool.get("parameters"))
        for tool in objects(body, "tools")
    ]
    return Prompt.of(system, read_messages(body.get("messages")), tools, sampling(body))


def read_messages(messages: Any) -> list[ChatMessage]:
    return [ChatMessage(string(each, "role") or "user", read_parts(each.get("parts"))) for each in objects(messages)]


def read_parts(parts: Any) -> list[Part]:
    return [_part(part) for part in objects(parts)]


def _part(part: Object) -> Part:
    match type_ := string(part, "type"):
        case "text" | "refusal":
            return Text(string(part, "content") or string(part, "text"))
        case "reasoning" | "thinking":
            return Thinking(string(part, "content"))
        case "tool_call":
            remote = part.get("builtin") is True
            return ToolCall.spelled(string(part, "id"), string(part, "name"), part.get("arguments"), remote)
        case "server_tool_call":
            return ToolCall(string(part, "id"), string(part, "name"), part.get(type_), remote=True)
        case "tool_call_response":
            return ToolResult(string(part, "id"), part.get("response", part.get("result")), string(part, "name"))
        case _:
            references = (string(part, key) for key in ("uri", "url", "file_id", "content"))
            return Attachment.of(string(part, "modality") or type_, next(filter(None, references), ""))


def read_reply(body: Object) -> Reply:
    counts: Object = {field: count(body, "usage", name) for field, name in USAGE_NAMES.items()}
    usage = Usage(**counts) if obj(body, "usage") else None
    parts = read_parts(body.get("parts"))
    return Reply(parts, string(body, "finish_reason"), usage, string(body, "model"), string(body, "id"))


def spell_part(part: Part) -> Object:
    match part:
        case Text(text):
            return {"type": "text", "content": text}
        case Thinking(text):
            return {"type": "reasoning", "content": text}
        case ToolCall(id_, name, arguments, remote=True):
            call = {"type": name, "arguments": arguments}
            return {"type": "server_tool_call", "id": id_ or None, "name": name, "server_tool_call": call}
        case ToolCall(id_, name, arguments):
            return {"type": "tool_call", "id": id_ or None, "name": name, "arguments": arguments}
        case ToolResult(id_, content):
            return {"type": "tool_call_response", "id": id_ or None, "response": content}
        case Attachment(type_, reference):
            return {"type": "uri", "modality": type_, "uri": reference}


def spell_message(message: ChatMessage) -> Object:
    return {"role": message.role, "parts": [spell_part(part) for part in message.parts]}


def spell_usage(usage: Usage | None) -> dict[str, int]:
    return {name: getattr(usage, field) for field, name in USAGE_NAMES.items() if usage and getattr(usage, field)}


def finish_reason(reply: Reply) -> str:
    """One of FINISH_REASONS, for any provider's word."""
    word = reply.finish_reason.lower()
    reason = next((name for name, words in FINISH_REASONS.items() if word == name or word in words), "stop")
    if reason in ("stop", "tool_call"):
        return "tool_call" if any(not call.remote for call in reply.calls) else "stop"
    return reason


TRACED = Dialect(read_prompt, read_reply, lambda events: obj(events, -1))
