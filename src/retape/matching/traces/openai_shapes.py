"""An answer as the documents of OpenAI's Chat Completions and Responses APIs."""

from __future__ import annotations

from collections.abc import Iterator

from retape.dialects.loose import Object
from retape.dialects.turn import Text, ToolCall, Usage
from retape.matching.traces.shapes import Answer, arguments_text

_CREATED = 1
"""Not the clock, so that every replay is the same; and not 0, which some clients take for missing."""
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def _usage(usage: Usage, fed: str, made: str) -> Object:
    return {
        f"{fed}_tokens": usage.input,
        f"{made}_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        f"{fed}_tokens_details": {"cached_tokens": usage.cache_read},
        f"{made}_tokens_details": {"reasoning_tokens": usage.reasoning},
    }


def _chat_calls(answer: Answer) -> list[Object]:
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}}
        for call in answer.calls
    ]


def chat(answer: Answer) -> Object:
    calls = _chat_calls(answer)
    message: Object = {"role": "assistant", "content": answer.text or (None if calls else "")}
    finish = "tool_calls" if answer.finish == "tool_call" else answer.finish
    return {
        "id": answer.id,
        "object": "chat.completion",
        "created": _CREATED,
        "model": answer.model,
        "choices": [
            {"index": 0, "message": message | ({"tool_calls": calls} if calls else {}), "finish_reason": finish}
        ],
        "usage": _usage(answer.usage, "prompt", "completion"),
    }


def chat_events(answer: Answer, *, usage_apart: bool) -> Iterator[Object]:
    whole = chat(answer)
    head = {name: whole[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    deltas: list[Object] = [{"role": "assistant", "content": "" if answer.text else None}]
    deltas += [{"content": answer.text}] if answer.text else []
    deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(_chat_calls(answer))]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    last = head | {"choices": [{"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]}]}
    if usage_apart:
        yield last
        last = head | {"choices": []}
    yield last | {"usage": whole["usage"]}


def response(answer: Answer, asked: Object) -> Object:
    reason = _INCOMPLETE.get(answer.finish)
    return {
        "id": answer.id,
        "object": "response",
        "created_at": _CREATED,
        "model": answer.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": [_item(part, f"{answer.id}_{index}") for index, part in enumerate(answer.parts)],
        "parallel_tool_calls": asked.get("parallel_tool_calls", True),
        "tool_choice": asked.get("tool_choice", "auto"),
        "tools": asked.get("tools", []),
        "usage": _usage(answer.usage, "input", "output"),
    }


def _item(part: Text | ToolCall, id_: str) -> Object:
    if isinstance(part, Text):
        content = [{"type": "output_text", "text": part.text, "annotations": [], "logprobs": []}]
        return {"type": "message", "id": f"msg_{id_}", "role": "assistant", "status": "completed", "content": content}
    call = {"call_id": part.id, "name": part.name, "arguments": arguments_text(part)}
    return {"type": "function_call", "id": f"fc_{id_}", "status": "completed", **call}


def response_events(answer: Answer, asked: Object) -> Iterator[Object]:
    whole = response(answer, asked)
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
