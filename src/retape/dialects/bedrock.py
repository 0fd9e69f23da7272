"""Amazon Bedrock's Converse API, and InvokeModel, which uses the dialect of the model's maker (Converse for Nova)."""

import base64
from collections.abc import Iterator

from retape.dialects import anthropic, cohere, openai_chat, tasks
from retape.dialects.dialect import Content, Dialect, json_content, minified, sampling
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
    tokens_counted,
)
from retape.jsontext.framing import AWS_EVENT_STREAM, aws_event
from retape.jsontext.values import Object, compact, count, dig, obj, objects, string
from retape.store.events import Request

_STOP_REASONS = anthropic.STOP_REASONS | {"content_filter": "content_filtered"}


def read_prompt(body: Object) -> Prompt:
    body = obj(body, "input", "converse") or body
    messages = [_message(message) for message in objects(body, "messages")]
    tools = [_tool(tool) for tool in objects(body, "toolConfig", "tools") if "cachePoint" not in tool]
    holders = (obj(body, key) for key in ("inferenceConfig", "additionalModelRequestFields", "toolConfig"))
    return Prompt.of(result_content(_parts(objects(body, "system"))), messages, tools, sampling(body, *holders))


@once
def _message(message: Object) -> ChatMessage:
    return ChatMessage(string(message, "role") or "user", _parts(objects(message, "content")))


def _tool(tool: Object) -> Tool:
    if spec := obj(tool, "toolSpec"):
        return Tool(string(spec, "name"), string(spec, "description"), dig(spec, "inputSchema", "json"))
    return Tool(string(tool, "systemTool", "name"), remote=True)


def _parts(blocks: list[Object]) -> list[Part]:
    return [_part(block) for block in blocks if block and "cachePoint" not in block]


def _part(block: Object) -> Part:
    if "text" in block or "guardContent" in block:
        return Text(string(block, "text") or string(block, "guardContent", "text", "text"))
    if "json" in block:
        return Text(compact(block["json"]))
    if "citationsContent" in block:
        return Text("".join(string(cited, "text") for cited in objects(block, "citationsContent", "content")))
    if "reasoningContent" in block:
        return Thinking(string(block, "reasoningContent", "reasoningText", "text"))
    if call := obj(block, "toolUse"):
        remote = call.get("type") == "server_tool_use"
        return ToolCall.spelled(string(call, "toolUseId"), string(call, "name"), call.get("input"), remote)
    if result := obj(block, "toolResult"):
        content = result_content(_parts(objects(result, "content")))
        return ToolResult(string(result, "toolUseId"), content, is_error=result.get("status") == "error")
    type_, media = next(iter(block.items()))
    reference = string(media, "source", "s3Location", "uri") or string(media, "source", "bytes")
    return Attachment.of(type_, reference or compact(media))


def read_reply(body: Object) -> Reply:
    usage = obj(body, "usage")
    read, written = (
        count(usage, f"cache{side}InputTokens") or count(usage, f"cache{side}InputTokenCount")
        for side in ("Read", "Write")
    )
    total = Usage(count(usage, "inputTokens") + read + written, count(usage, "outputTokens"), read, written)
    return Reply(
        _parts(objects(body, "output", "message", "content")),
        string(body, "stopReason"),
        total if usage else None,
        string(body, "trace", "promptRouter", "invokedModelId"),
        summary=tokens_counted(body.get("inputTokens")),
    )


def join_stream(events: list[Object]) -> Object:
    body: Object = {}
    pieces: dict[int, list[Object]] = {}
    for event in events:
        body |= obj(event, "messageStop") | obj(event, "metadata")
        if piece := obj(event, "contentBlockStart") or obj(event, "contentBlockDelta"):
            pieces.setdefault(count(piece, "contentBlockIndex"), []).append(obj(piece, "start") or obj(piece, "delta"))
    return body | {"output": {"message": {"content": [_join_block(pieces[at]) for at in sorted(pieces)]}}}


def _join_block(pieces: list[Object]) -> Object:
    def joined(*steps: str) -> str:
        return "".join(string(piece, *steps) for piece in pieces)

    first = pieces[0]
    if "toolUse" in first:
        return {"toolUse": obj(first, "toolUse") | {"input": joined("toolUse", "input")}}
    if "toolResult" in first:
        content = [block for piece in pieces[1:] for block in objects(piece, "toolResult")]
        return {"toolResult": obj(first, "toolResult") | {"content": content}}
    if "reasoningContent" in first:
        return {"reasoningContent": {"reasoningText": {"text": joined("reasoningContent", "text")}}}
    return {"text": joined("text")}


def _write_reply(reply: Reply, request: Request, body: Object) -> Content:
    if not request.path.endswith("-stream"):
        return json_content(_write_body(reply))
    return AWS_EVENT_STREAM, [aws_event(name, minified(event)) for name, event in _write_events(reply)]


def _write_body(reply: Reply) -> Object:
    usage = reply.usage or Usage()
    content = [
        {"text": part.text}
        if isinstance(part, Text)
        else {"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.arguments}}
        for part in reply.output
    ]
    details = {"cacheReadInputTokens": usage.cache_read, "cacheWriteInputTokens": usage.cache_write}
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": _STOP_REASONS[reply.finish_reason],
        "usage": {
            "inputTokens": usage.uncached,
            "outputTokens": usage.output,
            "totalTokens": usage.input + usage.output,
            **{name: tokens for name, tokens in details.items() if tokens},
        },
        "metrics": {"latencyMs": 0},
    }


def _write_events(reply: Reply) -> Iterator[tuple[str, Object]]:
    whole = _write_body(reply)
    yield "messageStart", {"role": "assistant"}
    for index, part in enumerate(reply.output):
        place: Object = {"contentBlockIndex": index}
        if isinstance(part, Text):
            yield "contentBlockDelta", place | {"delta": {"text": part.text}}
        else:
            yield "contentBlockStart", place | {"start": {"toolUse": {"toolUseId": part.id, "name": part.name}}}
            yield "contentBlockDelta", place | {"delta": {"toolUse": {"input": part.arguments_text}}}
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": whole["stopReason"]}
    yield "metadata", {name: whole[name] for name in ("usage", "metrics")}


def _read_invoke_prompt(body: Object) -> Prompt:
    if "messages" not in body:
        return cohere.V1.read_prompt(body) if "message" in body else tasks.read_prompt(body)
    if "anthropic_version" in body:
        return anthropic.read_prompt(body)
    blocks = objects(body, "messages", 0, "content")
    return read_prompt(body) if blocks and "type" not in blocks[0] else openai_chat.read_prompt(body)


def _read_invoke_reply(body: Object) -> Reply:
    if body.get("type") == "message":
        return anthropic.read_reply(body)
    if "choices" in body:
        return openai_chat.read_reply(body)
    if "output" in body:
        return read_reply(body)
    return cohere.V1.read_reply(body) if "generation_id" in body else tasks.read_reply(body)


def _join_invoke_stream(events: list[Object]) -> Object:
    first = events[0] if events else {}
    if string(first, "type") == "message_start":
        return anthropic.join_stream(events)
    if "choices" in first:
        return openai_chat.join_stream(events)
    if "messageStart" in first:
        return join_stream(events)
    return cohere.V1.join_stream(events) if "event_type" in first else tasks.join_stream(events)


def _write_invoke_reply(reply: Reply, request: Request, body: Object) -> Content:
    blocks = objects(body, "messages", 0, "content")
    if "anthropic_version" in body:
        whole, events = anthropic.write_body(reply), anthropic.write_events(reply)
    elif blocks and "type" not in blocks[0]:
        whole, events = _write_body(reply), ({name: event} for name, event in _write_events(reply))
    else:
        whole, events = openai_chat.write_body(reply), openai_chat.write_events(reply, usage_apart=False)
    if not request.path.endswith("-stream"):
        return json_content(whole)
    chunks = ({"bytes": base64.b64encode(minified(event)).decode()} for event in events)
    return AWS_EVENT_STREAM, [aws_event("chunk", minified(chunk)) for chunk in chunks]


CONVERSE = Dialect(
    read_prompt,
    read_reply,
    join_stream,
    delta_fields=("text", "input"),
    index_fields=("contentBlockIndex",),
    writers={"bedrock.converse": _write_reply},
)
INVOKE = Dialect(
    _read_invoke_prompt, _read_invoke_reply, _join_invoke_stream, writers={"bedrock.invoke": _write_invoke_reply}
)
