"""Cohere's chat API: version 2, whose requests are those of Chat Completions, and version 1, which Bedrock carries."""

from retape.dialects import openai_chat
from retape.dialects.dialect import Dialect, sampling
from retape.dialects.turn import ChatMessage, Part, Prompt, Reply, Tool, ToolCall, ToolResult, Usage, texts
from retape.jsontext.values import Object, count, obj, objects, string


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


def _read_v1_prompt(body: Object) -> Prompt:
    messages = [
        ChatMessage(string(said, "role").lower().replace("chatbot", "assistant") or "user", parts)
        for said in [*objects(body, "chat_history"), body]
        if (parts := _v1_parts(said, "message"))
    ]
    tools = [
        Tool(string(tool, "name"), string(tool, "description"), tool.get("parameter_definitions"))
        for tool in objects(body, "tools")
    ]
    tools += [Tool(string(connector, "id"), remote=True) for connector in objects(body, "connectors")]
    return Prompt.of(string(body, "preamble"), messages, tools, sampling(body))


def _v1_parts(holder: Object, text: str) -> list[Part]:
    parts = texts(string(holder, text))
    for call in objects(holder, "tool_calls"):
        parts.append(ToolCall.spelled("", string(call, "name"), call.get("parameters")))
    for result in objects(holder, "tool_results"):
        parts.append(ToolResult("", result.get("outputs"), string(result, "call", "name")))
    return parts


def _read_v1_reply(body: Object) -> Reply:
    usage = read_usage(obj(body, "meta"))
    return Reply(_v1_parts(body, "text"), string(body, "finish_reason"), usage, id=string(body, "generation_id"))


def _join_v1_stream(events: list[Object]) -> Object:
    text = "".join(string(event, "text") for event in events if event.get("event_type") == "text-generation")
    last = obj(events, -1)
    return {"text": text, "generation_id": "", "finish_reason": last.get("finish_reason")} | obj(last, "response")


V1 = Dialect(_read_v1_prompt, _read_v1_reply, _join_v1_stream, delta_fields=("text",))
V2 = Dialect(
    openai_chat.read_prompt,
    read_reply,
    join_stream,
    delta_fields=("text", "thinking", "tool_plan", "arguments"),
    index_fields=("index",),
)
