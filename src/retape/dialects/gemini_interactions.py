"""Gemini's Interactions API, in which a conversation is a list of steps."""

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
    result_content,
    text_of,
    texts,
)
from retape.jsontext.values import Object, compact, count, obj, objects, string

_AGENT_RUNS = ("function", "computer_use")
_ROLES = {"model_output": "assistant", "thought": "assistant", "system_input": "system", "function_result": "tool"}


def read_prompt(body: Object) -> Prompt:
    messages: list[ChatMessage] = []
    for step in objects(body, "input") or [{"text": text} for text in [string(body, "input")] if text]:
        type_ = string(step, "type")
        role = _ROLES.get(type_) or ("assistant" if type_.endswith(("_call", "_result")) else "user")
        if not messages or messages[-1].role != role:
            messages.append(ChatMessage(role, []))
        messages[-1].parts.extend(_parts(step))
    added = [tool for step in objects(body, "input") for tool in objects(step, "added_tools")]
    tools = [_tool(tool) for tool in objects(body, "tools") + added]
    prompt = Prompt.of(
        string(body, "system_instruction"), messages, tools, sampling(body, obj(body, "generation_config"))
    )
    prompt.continues = bool(body.get("previous_interaction_id"))
    return prompt


def _tool(tool: Object) -> Tool:
    type_ = string(tool, "type") or "function"
    name = string(tool, "name") or type_
    return Tool(name, string(tool, "description"), tool.get("parameters"), type_ not in _AGENT_RUNS)


def _parts(step: Object) -> list[Part]:
    """Of a step, or of a block of content, which may stand where a step does."""
    type_ = string(step, "type")
    if type_ == "thought":
        return [Thinking(text_of(_content(step.get("summary"))))]
    if type_.endswith("_call"):
        name = string(step, "name") or type_.removesuffix("_call")
        return [ToolCall.spelled(string(step, "id"), name, step.get("arguments"), type_ != "function_call")]
    if type_.endswith("_result"):
        result = step.get("result")
        content = result_content(_content(result)) if string(result, 0, "type") else result
        return [ToolResult(string(step, "call_id"), content, string(step, "name"), step.get("is_error") is True)]
    if "content" in step or type_.endswith(("_input", "_output")):
        return _content(step.get("content"))
    if "text" in step:
        return [Text(string(step, "text"))]
    return [Attachment.of(type_ or "data", string(step, "uri") or string(step, "data") or compact(step))]


def _content(content: Any) -> list[Part]:
    return (
        texts(content) if isinstance(content, str) else [part for block in objects(content) for part in _parts(block)]
    )


def read_reply(body: Object) -> Reply:
    # An interaction that is fetched later may begin with what it was asked.
    steps = [step for step in objects(body, "steps") if not string(step, "type").endswith("_input")]
    usage = obj(body, "usage")
    fed, tools, made, thought, cached = (
        count(usage, f"total_{name}_tokens") for name in ("input", "tool_use", "output", "thought", "cached")
    )
    return Reply(
        _content(steps or body.get("outputs")),
        string(body, "status"),
        Usage(fed + tools, made + thought, cached, reasoning=thought) if usage else None,
        string(body, "model"),
        string(body, "id"),
    )


def join_stream(events: list[Object]) -> Object:
    body: Object = {}
    pieces: dict[int, list[Object]] = {}
    for event in events:
        body |= obj(event, "interaction")
        if piece := obj(event, "step") or obj(event, "delta"):
            pieces.setdefault(count(event, "index"), []).append(piece)
    return body | {"steps": body.get("steps") or [_join_step(*pieces[at]) for at in sorted(pieces)]}


def _join_step(start: Object, *deltas: Object) -> Object:
    type_ = string(start, "type")
    if type_ == "thought":
        return start | {"summary": objects(start, "summary") + [obj(delta, "content") for delta in deltas]}
    if type_ == "model_output":
        said = [delta for delta in deltas if delta.get("type") in ("text", "image", "video", "document")]
        return start | {"content": objects(start, "content") + said}
    whole = {key: value for piece in (start, *deltas) if piece.get("type") == type_ for key, value in piece.items()}
    spelled = "".join(string(delta, "arguments") for delta in deltas)
    return whole | {"arguments": spelled or whole.get("arguments")}


INTERACTIONS = Dialect(
    read_prompt, read_reply, join_stream, delta_fields=("text", "arguments"), index_fields=("index",)
)
