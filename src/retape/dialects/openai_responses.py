"""OpenAI's Responses API, and the Realtime API (also Azure's and xAI's), which sends the same items on a WebSocket."""

from collections.abc import Iterator
from itertools import pairwise

from retape.dialects.dialect import Content, Dialect, json_content, sampling, sse_content
from retape.dialects.openai_chat import CREATED, content_parts, read_usage, write_usage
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
    result_content,
    texts,
    tokens_counted,
)
from retape.jsontext.values import Object, count, obj, objects, string
from retape.store.events import Request

_AGENT_RUNS = ("function", "custom", "computer", "computer_use_preview", "local_shell", "shell", "apply_patch")
_BOOKKEEPING = ("id", "call_id", "type", "status", "execution", "container_id", "pending_safety_checks")
_OUTCOMES = ("output", "outputs", "result", "results", "error")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_INDEX_FIELDS = ("output_index", "content_index", "summary_index", "item_id")


def read_prompt(body: Object) -> Prompt:
    items = objects(body, "input")
    messages = read_items(items) or [ChatMessage("user", parts) for parts in [texts(string(body, "input"))] if parts]
    added = [item for item in items if item.get("type") == "additional_tools"]
    tools = [tool for holder in (body, *added) for tool in read_tools(holder)]
    prompt = Prompt.of(string(body, "instructions"), messages, tools, sampling(body))
    prompt.continues = bool(body.get("previous_response_id") or body.get("conversation"))
    return prompt


def read_conversation(messages: list[Object]) -> Iterator[tuple[Prompt, Reply]]:
    """Over a WebSocket, each `response.create` is a request, and what follows it is the stream."""
    starts = [at for at, message in enumerate(messages) if message.get("type") == "response.create"]
    for start, end in pairwise([*starts, len(messages)]):
        events = messages[start + 1 : end]
        reply = read_reply(join_stream(events))
        reply.error = string(events, -1, "error", "message") or string(events, -1, "response", "error", "message")
        yield read_prompt(messages[start]), reply


def read_tools(holder: Object) -> list[Tool]:
    tools = []
    for tool in objects(holder, "tools"):
        type_ = string(tool, "type") or "function"
        if type_ == "namespace":
            tools += read_tools(tool)
        else:
            tool = obj(tool, "function") or tool
            name = string(tool, "name") or f"{type_} {string(tool, 'server_label')}".strip()
            tools.append(Tool(name, string(tool, "description"), tool.get("parameters"), _is_remote(type_, tool)))
    return tools


def _is_remote(type_: str, fields: Object) -> bool:
    if string(fields, "environment", "type").startswith("container"):
        return True
    return type_ not in _AGENT_RUNS and fields.get("execution") != "client"


def read_items(items: list[Object]) -> list[ChatMessage]:
    """Neighbouring items of the assistant are one message, as they were one reply."""
    messages: list[ChatMessage] = []
    for item in items:
        message = _message(item)
        if message.role == "assistant" and messages and messages[-1].role == message.role:
            messages[-1] = _appended(item, messages[-1])
        elif message.parts:
            messages.append(message)
    return messages


@once
def _message(item: Object) -> ChatMessage:
    return ChatMessage(_role(item), _parts(item))


@once
def _appended(item: Object, before: ChatMessage) -> ChatMessage:
    return ChatMessage(before.role, before.parts + _message(item).parts)


def _role(item: Object) -> str:
    if string(item, "type").endswith(("_output", "_response")):
        return "assistant" if item.get("execution") == "server" else "tool"
    role = string(item, "role") or "assistant"
    return "system" if role == "developer" else role


def _parts(item: Object) -> list[Part]:
    type_ = string(item, "type") or "message"
    id_ = string(item, "call_id") or string(item, "id")
    match type_:
        case "message":
            return content_parts(item.get("content"))
        case "reasoning":
            blocks = objects(item, "summary") or objects(item, "content")
            return [Thinking("\n\n".join(string(block, "text") for block in blocks))]
        case "function_call":
            return [ToolCall.spelled(id_, string(item, "name"), item.get("arguments"))]
        case "custom_tool_call":
            return [ToolCall(id_, string(item, "name"), item.get("input"))]
        case "mcp_approval_request":
            return [ToolCall.spelled(id_, string(item, "name"), item.get("arguments"))]
        case "mcp_approval_response":
            return [ToolResult(string(item, "approval_request_id"), {"approve": item.get("approve")})]
        case "image_generation_call":
            call = ToolCall(id_, "image_generation", {"prompt": item.get("revised_prompt")}, remote=True)
            return [call, Attachment.of("image", string(item, "result"))]
        case "additional_tools":
            return []
        case _ if type_.endswith("_call"):
            return _built_in_call(type_.removesuffix("_call"), id_, item)
        case _ if type_.endswith("_output"):
            output = content_parts(item.get("output")) or [Attachment("tool", tool.name) for tool in read_tools(item)]
            return [ToolResult(string(item, "call_id"), result_content(output))]
        case _:
            return [Attachment(type_, string(item, "server_label") or id_)]


def _built_in_call(type_: str, id_: str, item: Object) -> list[Part]:
    fields = {key: value for key, value in item.items() if key not in _BOOKKEEPING + _OUTCOMES}
    action = {key: value for key, value in obj(item, "action").items() if key != "sources"}
    arguments = item.get("arguments", action or fields)
    parts: list[Part] = [ToolCall.spelled(id_, string(item, "name") or type_, arguments, _is_remote(type_, item))]
    if outcome := next(filter(None, map(item.get, _OUTCOMES)), None) or objects(item, "action", "sources"):
        parts.append(ToolResult(id_, outcome, is_error=bool(item.get("error"))))
    return parts


def read_reply(body: Object) -> Reply:
    items = [item for item in objects(body, "output") if _is_reply(item)]
    return Reply(
        [part for item in items for part in _parts(item)],
        string(body, "incomplete_details", "reason") or string(body, "status"),
        read_usage(obj(body, "usage")),
        string(body, "model"),
        string(body, "id"),
        summary=tokens_counted(body.get("input_tokens")),
    )


def _is_reply(item: Object) -> bool:
    """A compaction hands the user's messages back among its output. xAI gives its calls any role."""
    return item.get("type", "message") != "message" or item.get("role") in (None, "assistant")


def join_stream(events: list[Object]) -> Object:
    """The last snapshot. Its output is rebuilt from the items if the stream stopped before it was whole."""
    body: Object = {}
    items: dict[int, Object] = {}
    deltas: dict[int, list[str]] = {}
    for event in events:
        type_, at = string(event, "type"), count(event, "output_index")
        body = obj(event, "response") or body
        if type_.startswith("response.output_item."):
            items[at] = obj(event, "item")
            deltas.pop(at, None)
        elif type_ in ("response.output_text.delta", "response.function_call_arguments.delta"):
            deltas.setdefault(at, []).append(string(event, "delta"))
    for at, pieces in deltas.items():
        item = items.get(at, {})
        items[at] = item | {"arguments" if item.get("type") == "function_call" else "content": "".join(pieces)}
    return body | {"output": body.get("output") or [items[at] for at in sorted(items)]}


def _write_reply(reply: Reply, request: Request, body: Object) -> Content:
    whole = _write_body(reply, body)
    return sse_content(_write_events(whole)) if body.get("stream") else json_content(whole)


def _write_body(reply: Reply, body: Object) -> Object:
    reason = _INCOMPLETE.get(reply.finish_reason)
    return {
        "id": reply.id,
        "object": "response",
        "created_at": CREATED,
        "model": reply.revision,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": [_write_item(part, f"{reply.id}_{index}") for index, part in enumerate(reply.output)],
        "parallel_tool_calls": body.get("parallel_tool_calls", True),
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        "usage": write_usage(reply, "input", "output"),
    }


def _write_item(part: Text | ToolCall, id_: str) -> Object:
    if isinstance(part, Text):
        content = [{"type": "output_text", "text": part.text, "annotations": [], "logprobs": []}]
        return {"type": "message", "id": f"msg_{id_}", "role": "assistant", "status": "completed", "content": content}
    call = {"call_id": part.id, "name": part.name, "arguments": part.arguments_text}
    return {"type": "function_call", "id": f"fc_{id_}", "status": "completed", **call}


def _write_events(whole: Object) -> Iterator[Object]:
    begun: Object = whole | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events: list[tuple[str, Object]] = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(whole["output"]):
        events += [(name, fields | {"output_index": index}) for name, fields in _item_events(item)]
    events.append((whole["status"], {"response": whole}))
    for number, (name, fields) in enumerate(events):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


def _item_events(item: Object) -> Iterator[tuple[str, Object]]:
    place: Object = {"item_id": item["id"]}
    if item["type"] == "message":
        part, place = item["content"][0], place | {"content_index": 0}
        yield "output_item.added", {"item": item | {"status": "in_progress", "content": []}}
        yield "content_part.added", place | {"part": part | {"text": ""}}
        yield "output_text.delta", place | {"delta": part["text"], "logprobs": []}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
        yield "content_part.done", place | {"part": part}
    else:
        yield "output_item.added", {"item": item | {"status": "in_progress", "arguments": ""}}
        yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
        yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
    yield "output_item.done", {"item": item}


def _read_realtime(messages: list[Object]) -> Iterator[tuple[Prompt, Reply]]:
    session: Object = {}
    turns: list[tuple[Object, list[ChatMessage], Reply]] = []
    said: list[ChatMessage] = []
    asked: list[ChatMessage] | None = None
    spoken: dict[str, ChatMessage] = {}
    for message in messages:
        match message.get("type"):
            case "session.created" | "session.updated":
                session = session | {"model": string(message, "session", "model")}
            case "session.update":
                session = session | obj(message, "session")
            case "conversation.item.create":
                said += read_items([obj(message, "item")])
            case "input_audio_buffer.committed" | "conversation.item.input_audio_transcription.completed":
                # What was heard may be transcribed before it is committed, or only after it has been answered.
                if (item := string(message, "item_id")) not in spoken:
                    said.append(spoken.setdefault(item, ChatMessage("user", [])))
                spoken[item].parts[:] = texts(string(message, "transcript")) or spoken[item].parts
            case "response.created":
                # A quick agent sends a tool's result while the response that called it is still open.
                asked, said = (asked or []) + said, []
            case "response.done":
                response = obj(message, "response")
                usage = obj(response, "usage") or obj(message, "usage")
                reply = read_reply(response | {"usage": usage, "model": session.get("model")})
                if asked is None:
                    asked, said = said, []
                turns.append((session, asked, reply))
                asked = None
            case "error":
                turns.append((session, said, Reply(error=string(message, "error", "message"))))
                said = []
    if said := (asked or []) + said:
        turns.append((session, said, Reply()))
    for session, said, reply in turns:
        tools = read_tools(session)
        yield Prompt.of(string(session, "instructions"), said, tools, sampling(session)), reply


RESPONSES = Dialect(
    read_prompt,
    read_reply,
    join_stream,
    delta_fields=("delta",),
    index_fields=_INDEX_FIELDS,
    writers={"openai.responses": _write_reply},
    read_conversation=read_conversation,
)
REALTIME = RESPONSES._replace(writers={}, read_conversation=_read_realtime)
