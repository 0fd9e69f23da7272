"""Ollama's own chat and generate APIs."""

from retape.dialects import openai_chat
from retape.dialects.dialect import Content, Dialect, json_content, minified, sampling
from retape.dialects.shared_items import once
from retape.dialects.turn import ChatMessage, Prompt, Reply, Usage
from retape.jsontext.values import Object, array, count, obj, objects, string
from retape.store.events import Request


def read_prompt(body: Object) -> Prompt:
    said = objects(body, "messages") or [{"content": body.get("prompt"), "images": body.get("images")}]
    messages = [_read_message(message) for message in said]
    tools = [openai_chat.read_tool(tool) for tool in objects(body, "tools")]
    return Prompt.of(string(body, "system"), messages, tools, sampling(body, obj(body, "options")))


@once
def _read_message(message: Object) -> ChatMessage:
    images = [{"type": "image", "data": data} for data in array(message, "images")]
    return openai_chat.read_message(message | {"images": images})


def _message(body: Object) -> Object:
    return obj(body, "message") or {"content": body.get("response"), "thinking": body.get("thinking")}


def read_reply(body: Object) -> Reply:
    usage = Usage(count(body, "prompt_eval_count"), count(body, "eval_count")) if "eval_count" in body else None
    parts = openai_chat.message_parts(_message(body))
    return Reply(parts, string(body, "done_reason"), usage, string(body, "model"))


def join_stream(events: list[Object]) -> Object:
    deltas = [_message(event) for event in events]
    calls = [call for delta in deltas for call in objects(delta, "tool_calls")]
    return obj(events, -1) | {"message": openai_chat.join_deltas(deltas) | {"tool_calls": calls}}


def _write_reply(reply: Reply, request: Request, body: Object) -> Content:
    usage = reply.usage or Usage()
    calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in reply.calls]
    document = {
        "model": reply.revision,
        "created_at": "1970-01-01T00:00:00Z",
        "message": {"role": "assistant", "content": reply.text, **({"tool_calls": calls} if calls else {})},
        "done": True,
        "done_reason": "length" if reply.finish_reason == "length" else "stop",
        "prompt_eval_count": usage.input,
        "eval_count": usage.output,
    }
    return (
        ("application/x-ndjson", [minified(document) + b"\n"]) if body.get("stream", True) else json_content(document)
    )


CHAT = Dialect(
    read_prompt,
    read_reply,
    join_stream,
    delta_fields=("content", "response", "thinking"),
    writers={"ollama.chat": _write_reply},
)
