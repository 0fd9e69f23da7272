"""Anthropic's Messages API, also as Vertex and Bedrock carry it."""

from collections.abc import Iterator
from typing import Any

from retape.dialects.dialect import Content, Dialect, json_content, sampling, sse_content
from retape.dialects.shared_items import once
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
    result_content,
    texts,
    tokens_counted,
)
from retape.jsontext.values import Object, compact, count, dig, obj, objects, string
from retape.store.events import Request

_AGENT_RUNS = ("custom", "bash_2", "text_editor_2", "computer_", "browser_toolset_", "memory_", "wait_2")
_DELTA_FIELDS = ("text", "thinking", "partial_json", "content")
STOP_REASONS = {"stop": "end_turn", "tool_call": "tool_use", "length": "max_tokens", "content_filter": "refusal"}


def read_prompt(body: Object) -> Prompt:
    messages = [_message(message) for message in objects(body, "messages")]
    tools = [_tool(tool) for tool in objects(body, "tools")]
    tools += [Tool(f"mcp {string(server, 'name')}", remote=True) for server in objects(body, "mcp_servers")]
    return Prompt.of(result_content(_parts(body.get("system"))), messages, tools, sampling(body))


@once
def _message(message: Object) -> ChatMessage:
    return ChatMessage(string(message, "role") or "user", _parts(message.get("content")))


@once
def _tool(tool: Object) -> Tool:
    type_ = string(tool, "type") or "custom"
    remote = not type_.startswith(_AGENT_RUNS)
    return Tool(string(tool, "name") or type_, string(tool, "description"), tool.get("input_schema"), remote)


def _parts(content: Any) -> list[Part]:
    return texts(content) if isinstance(content, str) else [_part(block) for block in objects(content)]


def _part(block: Object) -> Part:
    match type_ := string(block, "type") or "text":
        case "text":
            return Text(string(block, "text"))
        case "thinking" | "redacted_thinking":
            return Thinking(string(block, "thinking"))
        case "compaction":
            return Thinking(string(block, "content"))
        case "tool_result" | "mcp_tool_result":
            content = result_content(_parts(block.get("content")))
            return ToolResult(string(block, "tool_use_id"), content, is_error=block.get("is_error") is True)
        case _ if type_.endswith("tool_use"):
            arguments = block.get("partial_json") or block.get("input")
            return ToolCall.spelled(string(block, "id"), string(block, "name"), arguments, type_ != "tool_use")
        case _ if type_.endswith("_tool_result"):
            found = block.get("content")
            if isinstance(found, list):
                found = [{key: item[key] for key in item if key != "encrypted_content"} for item in objects(found)]
            return ToolResult(string(block, "tool_use_id"), found, is_error=bool(dig(found, "error_code")))
        case _:
            source = obj(block, "source") or block
            references = (string(source, key) for key in ("url", "file_id", "data", "tool_name"))
            return Attachment.of(type_, next(filter(None, references), "") or compact(source))


def read_reply(body: Object) -> Reply:
    return Reply(
        _parts(body.get("content")),
        string(body, "stop_reason"),
        _usage(obj(body, "usage")),
        string(body, "model"),
        string(body, "id"),
        summary=tokens_counted(body.get("input_tokens")),
    )


def _usage(usage: Object) -> Usage | None:
    # A compaction is billed, but left out of the top-level counts.
    passes = [usage, *(found for found in objects(usage, "iterations") if found.get("type") == "compaction")]
    fresh, read, written, output = (
        sum(count(found, f"{name}_tokens") for found in passes)
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    reasoning = count(usage, "output_tokens_details", "thinking_tokens")
    return Usage(fresh + read + written, output, read, written, reasoning) if usage else None


def join_stream(events: list[Object]) -> Object:
    body: Object = {}
    blocks: dict[int, Object] = {}
    for event in events:
        at, delta = count(event, "index"), obj(event, "delta")
        match event.get("type"):
            case "message_start":
                body = dict(obj(event, "message"))
            case "content_block_start":
                blocks[at] = dict(obj(event, "content_block"))
            case "content_block_delta":
                block = blocks.setdefault(at, {})
                block |= {key: string(block, key) + string(delta, key) for key in _DELTA_FIELDS if key in delta}
            case "message_delta":
                counts = {key: value for key, value in obj(event, "usage").items() if value is not None}
                body |= delta | {"usage": obj(body, "usage") | counts}
    return body | {"content": objects(body, "content") + [blocks[at] for at in sorted(blocks)]}


def _write_reply(reply: Reply, request: Request, body: Object) -> Content:
    return sse_content(write_events(reply)) if body.get("stream") else json_content(write_body(reply))


def write_body(reply: Reply) -> Object:
    usage = reply.usage or Usage()
    return {
        "id": reply.id,
        "type": "message",
        "role": "assistant",
        "model": reply.revision,
        "content": [_write_block(part) for part in reply.output],
        "stop_reason": STOP_REASONS[reply.finish_reason],
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.uncached,
            "output_tokens": usage.output,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
        },
    }


def _write_block(part: Text | ToolCall) -> Object:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}


def write_events(reply: Reply) -> Iterator[Object]:
    whole = write_body(reply)
    opening = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": whole | opening}
    for index, part in enumerate(reply.output):
        if isinstance(part, Text):
            block, delta = _write_block(Text("")), {"type": "text_delta", "text": part.text}
        else:
            block = _write_block(part) | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": part.arguments_text}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {name: whole[name] for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": stop, "usage": whole["usage"]}
    yield {"type": "message_stop"}


MESSAGES = Dialect(
    read_prompt,
    read_reply,
    join_stream,
    delta_fields=_DELTA_FIELDS,
    index_fields=("index",),
    writers={"anthropic.messages": _write_reply},
)
