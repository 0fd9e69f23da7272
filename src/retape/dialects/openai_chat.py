"""OpenAI's Chat Completions and Completions, with what compatible hosts add to them."""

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
    text_of,
    texts,
)
from retape.jsontext.framing import server_event
from retape.jsontext.values import Object, array, compact, count, dig, obj, objects, string
from retape.store.events import Request

_ROLES = {"developer": "system", "function": "tool"}
_REASONING = ("reasoning", "reasoning_content", "thinking", "tool_plan")
_SEARCH_OPTIONS = ("web_search_options", "search_parameters", "search_settings", "data_sources", "enable_search")
_DELTA_FIELDS = ("content", "text", "refusal", "transcript", "arguments", "input", *_REASONING)
CREATED = 1
"""The time in a written reply. It is fixed so that replays are equal, and not 0, which some clients read as missing."""


def read_prompt(body: Object) -> Prompt:
    messages = [read_message(message) for message in objects(body, "messages")]
    if "prompt" in body:
        messages.append(ChatMessage("user", content_parts(body["prompt"])))
    tools = [read_tool(tool) for tool in objects(body, "tools")]
    tools += [read_tool({"function": function}) for function in objects(body, "functions")]
    tools += [Tool(key, remote=True) for key in _SEARCH_OPTIONS if body.get(key) not in (None, False)]
    tools += [Tool("web", remote=True) for plugin in objects(body, "plugins") if plugin.get("id") == "web"]
    return Prompt.of("", messages, tools, sampling(body))


@once
def read_tool(tool: Object) -> Tool:
    type_ = string(tool, "type") or "function"
    if type_ not in ("function", "custom"):
        return Tool(type_, remote=True)
    inner = obj(tool, type_) or tool
    return Tool(string(inner, "name"), string(inner, "description"), inner.get("parameters"))


@once
def read_message(message: Object) -> ChatMessage:
    role = string(message, "role")
    role = _ROLES.get(role, role) or "user"
    if role != "tool":
        return ChatMessage(role, message_parts(message))
    name = string(message, "name") or string(message, "tool_name")
    content = result_content(content_parts(message.get("content")))
    return ChatMessage(role, [ToolResult(string(message, "tool_call_id"), content, name)])


def message_parts(message: Object) -> list[Part]:
    reasoning = next(filter(None, (string(message, key) for key in _REASONING)), "")
    parts: list[Part] = [Thinking(reasoning)] if reasoning else []
    # Groq streams a tool that it runs twice: when it starts, and again with its output.
    for ran in {count(ran, "index"): ran for ran in objects(message, "executed_tools")}.values():
        id_ = f"executed-{count(ran, 'index')}"
        parts.append(ToolCall.spelled(id_, string(ran, "type"), ran.get("arguments"), remote=True))
        parts.append(ToolResult(id_, ran.get("output")))
    parts += content_parts(message.get("content"))
    parts += texts(string(message, "refusal")) + texts(string(message, "audio", "transcript"))
    parts += content_parts(message.get("images"))
    parts += [_call(call) for call in objects(message, "tool_calls")]
    if string(message, "function_call", "name"):
        parts.append(_call({"function": message["function_call"]}))
    return parts


def _call(call: Object) -> ToolCall:
    if call.get("type") == "custom":
        return ToolCall(string(call, "id"), string(call, "custom", "name"), dig(call, "custom", "input"))
    function = obj(call, "function")
    return ToolCall.spelled(string(call, "id"), string(function, "name"), function.get("arguments"))


def content_parts(content: Any) -> list[Part]:
    """A string, or blocks as Chat Completions, Responses, Realtime and Cohere spell them."""
    if isinstance(content, str):
        return texts(content)
    blocks = [content] if isinstance(content, dict) else array(content)
    return [_block(block) for block in blocks if isinstance(block, str | dict)]


def _block(block: str | Object) -> Part:
    if isinstance(block, str):
        return Text(block)
    type_ = string(block, "type")
    if type_ == "thinking":
        return Thinking(text_of(content_parts(block.get("thinking"))))
    for key in ("text", "refusal", "transcript"):
        if isinstance(block.get(key), str):
            return Text(block[key])
    holder = obj(block, type_) or block
    keys = ("url", "image_url", "document_url", "file_url", "file_id", "file_data", "data", "audio")
    reference = next(filter(None, (string(holder, key) for key in keys)), "") or compact(holder)
    return Attachment.of(type_.removeprefix("input_").removesuffix("_url") or "data", reference)


def read_reply(body: Object) -> Reply:
    choice = obj(body, "choices", 0)
    return Reply(
        message_parts(obj(choice, "message")) + texts(string(choice, "text")),
        string(choice, "finish_reason"),
        read_usage(obj(body, "usage")),
        string(body, "model"),
        string(body, "id"),
    )


def read_usage(usage: Object) -> Usage | None:
    """Usage as any of OpenAI's APIs spells it."""
    if not usage:
        return None
    inputs, outputs = (
        obj(usage, f"{old}_tokens_details") | obj(usage, f"{new}_tokens_details") | obj(usage, f"{new}_token_details")
        for old, new in (("prompt", "input"), ("completion", "output"))
    )
    cached = ("cached_tokens", "num_cached_tokens", "prompt_cache_hit_tokens")
    input_ = count(usage, "prompt_tokens") or count(usage, "input_tokens")
    output = count(usage, "completion_tokens") or count(usage, "output_tokens")
    total, cost = count(usage, "total_tokens"), usage.get("cost")
    return Usage(
        input=input_ or max(total - output, 0),
        # xAI and Gemini's compatible endpoint count reasoning in the total alone.
        output=max(output, total - input_) if input_ and output else output,
        cache_read=count(inputs, "cached_tokens") or max(count(usage, key) for key in cached),
        cache_write=count(inputs, "cache_write_tokens"),
        reasoning=count(outputs, "reasoning_tokens"),
        input_audio=count(inputs, "audio_tokens"),
        output_audio=count(outputs, "audio_tokens"),
        cost=float(cost) if isinstance(cost, int | float) and 0 < cost < 1e9 else None,
    )


def join_stream(events: list[Object]) -> Object:
    body: Object = {}
    choice: Object = {}
    deltas: list[Object] = []
    for event in events:
        body |= {key: event[key] for key in ("id", "model", "usage") if event.get(key)}
        if usage := obj(event, "x_groq", "usage"):
            body["usage"] = usage
        for piece in objects(event, "choices"):
            if not piece.get("index"):
                deltas.append(obj(piece, "delta") or {"content": piece.get("text")})
                choice["finish_reason"] = piece.get("finish_reason") or choice.get("finish_reason")
    return body | {"choices": [choice | {"message": join_deltas(deltas)}]}


def join_deltas(deltas: list[Object]) -> Object:
    def joined(*steps: str) -> str:
        return "".join(string(delta, *steps) for delta in deltas)

    content = [part for delta in deltas for part in content_parts(delta.get("content"))]
    message: Object = {key: joined(key) for key in (*_REASONING, "refusal")}
    message["thinking"] += "".join(part.text for part in content if isinstance(part, Thinking))
    return message | {
        "content": text_of(content),
        "audio": {"transcript": joined("audio", "transcript")},
        "function_call": {key: joined("function_call", key) for key in ("name", "arguments")},
        "tool_calls": _join_calls([piece for delta in deltas for piece in objects(delta, "tool_calls")]),
        **{key: [item for delta in deltas for item in objects(delta, key)] for key in ("executed_tools", "images")},
    }


def _join_calls(pieces: list[Object]) -> list[Object]:
    calls: list[Object] = []
    open_at: dict[int, Object] = {}
    for piece in pieces:
        call = open_at.get(count(piece, "index"))
        inner = obj(piece, "function") or obj(piece, "custom")
        id_, name = string(piece, "id"), string(inner, "name")
        # Some hosts give every call the index 0, or none. Then a name with another id, or no id, begins one.
        if call is None or (name and call["function"]["name"] and (id_ != call["id"] if id_ else "index" not in piece)):
            call = open_at[count(piece, "index")] = {"id": "", "function": {"name": "", "arguments": ""}}
            calls.append(call)
        call["id"] = call["id"] or id_
        if name != call["function"]["name"]:
            call["function"]["name"] += name
        arguments = inner.get("arguments") or inner.get("input") or ""
        call["function"]["arguments"] += arguments if isinstance(arguments, str) else compact(arguments)
    return calls


def _write_reply(reply: Reply, request: Request, body: Object) -> Content:
    if not body.get("stream"):
        return json_content(write_body(reply))
    media, chunks = sse_content(write_events(reply, usage_apart=bool(dig(body, "stream_options", "include_usage"))))
    return media, [*chunks, server_event(b"[DONE]")]


def write_usage(reply: Reply, fed: str, made: str) -> Object:
    """`fed` and `made` are the API's words for input and output."""
    usage = reply.usage or Usage()
    return {
        f"{fed}_tokens": usage.input,
        f"{made}_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        f"{fed}_tokens_details": {"cached_tokens": usage.cache_read},
        f"{made}_tokens_details": {"reasoning_tokens": usage.reasoning},
    }


def _write_calls(reply: Reply) -> list[Object]:
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_text}}
        for call in reply.calls
    ]


def write_body(reply: Reply) -> Object:
    calls = _write_calls(reply)
    message: Object = {"role": "assistant", "content": reply.text or (None if calls else "")}
    finish = "tool_calls" if reply.finish_reason == "tool_call" else reply.finish_reason
    return {
        "id": reply.id,
        "object": "chat.completion",
        "created": CREATED,
        "model": reply.revision,
        "choices": [
            {"index": 0, "message": message | ({"tool_calls": calls} if calls else {}), "finish_reason": finish}
        ],
        "usage": write_usage(reply, "prompt", "completion"),
    }


def write_events(reply: Reply, *, usage_apart: bool) -> Iterator[Object]:
    whole = write_body(reply)
    head = {name: whole[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    deltas: list[Object] = [{"role": "assistant", "content": "" if reply.text else None}]
    deltas += [{"content": reply.text}] if reply.text else []
    deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(_write_calls(reply))]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    last = head | {"choices": [{"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]}]}
    if usage_apart:
        yield last
        last = head | {"choices": []}
    yield last | {"usage": whole["usage"]}


CHAT = Dialect(
    read_prompt,
    read_reply,
    join_stream,
    delta_fields=_DELTA_FIELDS,
    index_fields=("index",),
    writers={"openai.chat": _write_reply},
)
