"""Cohere's chat API, version 1, which Bedrock also carries."""

from retape.dialects.cohere import read_usage
from retape.dialects.loose import Object, obj, objects, string
from retape.dialects.parameters import sampling
from retape.dialects.turn import ChatMessage, Part, Prompt, Reply, Tool, ToolCall, ToolResult, texts


def read_prompt(body: Object) -> Prompt:
    messages = [
        ChatMessage(string(said, "role").lower().replace("chatbot", "assistant") or "user", parts)
        for said in [*objects(body, "chat_history"), body]
        if (parts := _parts(said, "message"))
    ]
    tools = [
        Tool(string(tool, "name"), string(tool, "description"), tool.get("parameter_definitions"))
        for tool in objects(body, "tools")
    ]
    tools += [Tool(string(connector, "id"), remote=True) for connector in objects(body, "connectors")]
    return Prompt.of(string(body, "preamble"), messages, tools, sampling(body))


def _parts(holder: Object, text: str) -> list[Part]:
    parts = texts(string(holder, text))
    for call in objects(holder, "tool_calls"):
        parts.append(ToolCall.spelled("", string(call, "name"), call.get("parameters")))
    for result in objects(holder, "tool_results"):
        parts.append(ToolResult("", result.get("outputs"), string(result, "call", "name")))
    return parts


def read_reply(body: Object) -> Reply:
    usage = read_usage(obj(body, "meta"))
    return Reply(_parts(body, "text"), string(body, "finish_reason"), usage, id=string(body, "generation_id"))


def join_stream(events: list[Object]) -> Object:
    text = "".join(string(event, "text") for event in events if event.get("event_type") == "text-generation")
    last = obj(events, -1)
    return {"text": text, "generation_id": "", "finish_reason": last.get("finish_reason")} | obj(last, "response")
