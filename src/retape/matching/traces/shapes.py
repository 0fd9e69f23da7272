"""An answer as the documents of Anthropic's, Google's, Amazon's and Ollama's APIs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from retape.dialects.loose import Object
from retape.dialects.turn import Text, ToolCall, Usage, text_of

_ANTHROPIC_STOPS = {"stop": "end_turn", "tool_call": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_BEDROCK_STOPS = _ANTHROPIC_STOPS | {"content_filter": "content_filtered"}
_GEMINI_STOPS = {"stop": "STOP", "tool_call": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}


class Answer(NamedTuple):
    id: str
    model: str
    parts: list[Text | ToolCall]
    finish: str
    """One of `dialects.gen_ai.FINISH_REASONS`."""
    usage: Usage

    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


def arguments_text(call: ToolCall) -> str:
    if isinstance(call.arguments, str):
        return call.arguments
    return json.dumps(call.arguments, ensure_ascii=False, separators=(",", ":"))


def _uncached(usage: Usage) -> int:
    """The conventions count cached tokens as input, but not every instrumentation does."""
    fresh = usage.input - usage.cache_read - usage.cache_write
    return fresh if fresh >= 0 else usage.input


def anthropic(answer: Answer) -> Object:
    usage = answer.usage
    return {
        "id": answer.id,
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": [_anthropic_block(part) for part in answer.parts],
        "stop_reason": _ANTHROPIC_STOPS[answer.finish],
        "stop_sequence": None,
        "usage": {
            "input_tokens": _uncached(usage),
            "output_tokens": usage.output,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
        },
    }


def _anthropic_block(part: Text | ToolCall) -> Object:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}


def anthropic_events(answer: Answer) -> Iterator[Object]:
    whole = anthropic(answer)
    opening = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": whole | opening}
    for index, part in enumerate(answer.parts):
        if isinstance(part, Text):
            block, delta = _anthropic_block(Text("")), {"type": "text_delta", "text": part.text}
        else:
            block = _anthropic_block(part) | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": arguments_text(part)}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {name: whole[name] for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": stop, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def gemini(answer: Answer) -> Object:
    usage = answer.usage
    parts = [
        {"text": part.text}
        if isinstance(part, Text)
        else {"functionCall": {"name": part.name, "args": part.arguments} | ({"id": part.id} if part.id else {})}
        for part in answer.parts
    ]
    details = {"cachedContentTokenCount": usage.cache_read, "thoughtsTokenCount": usage.reasoning}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": _GEMINI_STOPS[answer.finish], "index": 0}
    return {
        "candidates": [candidate],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": max(usage.output - usage.reasoning, 0),
            "totalTokenCount": usage.input + usage.output,
            **{name: tokens for name, tokens in details.items() if tokens},
        },
        "modelVersion": answer.model,
        "responseId": answer.id,
    }


def converse(answer: Answer) -> Object:
    usage = answer.usage
    content = [
        {"text": part.text}
        if isinstance(part, Text)
        else {"toolUse": {"toolUseId": part.id, "name": part.name, "input": part.arguments}}
        for part in answer.parts
    ]
    details = {"cacheReadInputTokens": usage.cache_read, "cacheWriteInputTokens": usage.cache_write}
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": _BEDROCK_STOPS[answer.finish],
        "usage": {
            "inputTokens": _uncached(usage),
            "outputTokens": usage.output,
            "totalTokens": usage.input + usage.output,
            **{name: tokens for name, tokens in details.items() if tokens},
        },
        "metrics": {"latencyMs": 0},
    }


def converse_events(answer: Answer) -> Iterator[tuple[str, Object]]:
    whole = converse(answer)
    yield "messageStart", {"role": "assistant"}
    for index, part in enumerate(answer.parts):
        place: Object = {"contentBlockIndex": index}
        if isinstance(part, Text):
            yield "contentBlockDelta", place | {"delta": {"text": part.text}}
        else:
            yield "contentBlockStart", place | {"start": {"toolUse": {"toolUseId": part.id, "name": part.name}}}
            yield "contentBlockDelta", place | {"delta": {"toolUse": {"input": arguments_text(part)}}}
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": whole["stopReason"]}
    yield "metadata", {name: whole[name] for name in ("usage", "metrics")}


def ollama(answer: Answer) -> Object:
    calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in answer.calls]
    return {
        "model": answer.model,
        "created_at": "1970-01-01T00:00:00Z",
        "message": {"role": "assistant", "content": answer.text, **({"tool_calls": calls} if calls else {})},
        "done": True,
        "done_reason": "length" if answer.finish == "length" else "stop",
        "prompt_eval_count": answer.usage.input,
        "eval_count": answer.usage.output,
    }
