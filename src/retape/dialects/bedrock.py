"""Amazon Bedrock's Converse API. Nova models take the same shape through InvokeModel."""

from retape.dialects.loose import Object, compact, count, dig, obj, objects, string
from retape.dialects.parameters import sampling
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


def read_prompt(body: Object) -> Prompt:
    body = obj(body, "input", "converse") or body
    messages = [
        ChatMessage(string(message, "role") or "user", _parts(objects(message, "content")))
        for message in objects(body, "messages")
    ]
    tools = [_tool(tool) for tool in objects(body, "toolConfig", "tools") if "cachePoint" not in tool]
    holders = (obj(body, key) for key in ("inferenceConfig", "additionalModelRequestFields", "toolConfig"))
    return Prompt.of(result_content(_parts(objects(body, "system"))), messages, tools, sampling(body, *holders))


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
