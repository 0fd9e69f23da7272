"""Cohere's chat API, version 2. Its requests have the shape of Chat Completions."""

from retape.dialects import openai_chat
from retape.dialects.loose import Object, count, obj, string
from retape.dialects.turn import Reply, Usage

read_prompt = openai_chat.read_prompt


def read_reply(body: Object) -> Reply:
    parts = openai_chat.message_parts(obj(body, "message"))
    return Reply(parts, string(body, "finish_reason"), read_usage(obj(body, "usage")), id=string(body, "id"))


def read_usage(usage: Object) -> Usage | None:
    """The tokens that are billed, which leave out Cohere's own preamble."""
    tokens = obj(usage, "billed_units") or obj(usage, "tokens")
    return Usage(count(tokens, "input_tokens"), count(tokens, "output_tokens")) if tokens else None


def join_stream(events: list[Object]) -> Object:
    body: Object = {}
    deltas = []
    for event in events:
        delta = obj(event, "delta", "message")
        content, call = obj(delta, "content"), obj(delta, "tool_calls")
        deltas.append(
            {
                "content": content.get("text"),
                "thinking": content.get("thinking"),
                "tool_plan": delta.get("tool_plan"),
                "tool_calls": [call | {"index": event.get("index")}] if call else [],
            }
        )
        if event.get("type") in ("message-start", "message-end"):
            body |= event | obj(event, "delta")
    return body | {"message": openai_chat.join_deltas(deltas)}
