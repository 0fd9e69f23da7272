"""Gemini's generateContent, on Google AI and on Vertex, and the Live API, which has many turns on one WebSocket."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from retape.dialects.dialect import Content, Dialect, json_content, sampling, snake_keys, sse_content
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
    tokens_counted,
)
from retape.jsontext.values import Object, array, compact, count, obj, objects, string
from retape.store.events import Request

_ROLES = {"model": "assistant", "function": "tool", "": "user"}
_FINISH_REASONS = {"stop": "STOP", "tool_call": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}


def read_prompt(body: Object) -> Prompt:
    body = snake_keys(obj(body, "generateContentRequest") or body)
    return Prompt.of(
        result_content(read_parts(obj(body, "system_instruction"))),
        read_contents(body.get("contents")),
        [tool for group in objects(body, "tools") for tool in _tools(snake_keys(group))],
        sampling(obj(body, "generation_config"), obj(body, "tool_config")),
    )


def read_contents(contents: Any) -> list[ChatMessage]:
    return [_message(content) for content in objects(contents)]


@once
def _message(content: Object) -> ChatMessage:
    return ChatMessage(_ROLES.get(role := string(content, "role"), role), read_parts(content))


def _tools(group: Object) -> list[Tool]:
    declared = [
        Tool(
            string(found, "name"),
            string(found, "description"),
            found.get("parameters_json_schema") or found.get("parameters"),
        )
        for found in map(snake_keys, objects(group, "function_declarations"))
    ]
    built_in = (name for name, value in group.items() if name != "function_declarations" and value is not None)
    return declared + [Tool(name, remote=name != "computer_use") for name in built_in]


def read_parts(content: Object) -> list[Part]:
    parts: list[Part] = []
    for part in filter(None, (_part(snake_keys(part)) for part in objects(content, "parts"))):
        last = parts[-1] if parts else None
        if isinstance(part, Text | Thinking) and isinstance(last, Text | Thinking) and type(last) is type(part):
            parts[-1] = type(part)(last.text + part.text)
        else:
            parts.append(part)
    return parts


def _part(part: Object) -> Part | None:
    if text := string(part, "text"):
        return Thinking(text) if part.get("thought") else Text(text)
    if call := obj(part, "function_call"):
        return ToolCall.spelled(string(call, "id"), string(call, "name"), call.get("args"))
    if result := obj(part, "function_response"):
        failed = "error" in obj(result, "response")
        return ToolResult(string(result, "id"), result.get("response"), string(result, "name"), failed)
    if code := obj(part, "executable_code"):
        return ToolCall(string(code, "id"), "code_execution", {"code": code.get("code")}, remote=True)
    if ran := obj(part, "code_execution_result"):
        return ToolResult(string(ran, "id"), ran.get("output"), "code_execution", ran.get("outcome") != "OUTCOME_OK")
    if call := snake_keys(obj(part, "tool_call")):
        return ToolCall.spelled(string(call, "id"), string(call, "tool_type").lower(), call.get("args"), True)
    if result := obj(part, "tool_response"):
        return ToolResult(string(result, "id"), result.get("response"))
    if media := snake_keys(obj(part, "inline_data") or obj(part, "file_data")):
        reference = string(media, "file_uri") or string(media, "data") or compact(media)
        return Attachment.of(string(media, "mime_type") or "file", reference)
    return None


def read_reply(body: Object) -> Reply:
    candidate = obj(body, "candidates", 0)
    parts = read_parts(obj(candidate, "content"))
    if not any(isinstance(part, ToolCall) and part.remote for part in parts):
        parts = _grounding(obj(candidate, "groundingMetadata")) + parts
    return Reply(
        parts,
        string(candidate, "finishReason") or string(body, "promptFeedback", "blockReason"),
        read_usage(obj(body, "usageMetadata")),
        string(body, "modelVersion"),
        string(body, "responseId"),
        summary=tokens_counted(body.get("totalTokens")),
    )


def _grounding(metadata: Object) -> list[Part]:
    """A search that Google ran leaves no call among the parts, only its queries and sources."""
    if not (queries := array(metadata, "webSearchQueries")):
        return []
    # Each `uri` is a redirect made for this one answer, so the title is what names a source.
    sources = [{"title": string(chunk, "web", "title")} for chunk in objects(metadata, "groundingChunks")]
    return [
        ToolCall("", "google_search", {"queries": queries}, True),
        ToolResult("", sources, "google_search"),
    ]


def read_usage(usage: Object) -> Usage | None:
    def audio(side: str) -> int:
        details = objects(usage, f"{side}TokensDetails")
        return sum(count(detail, "tokenCount") for detail in details if detail.get("modality") == "AUDIO")

    if not usage:
        return None
    reasoning = count(usage, "thoughtsTokenCount")
    return Usage(
        input=count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
        output=(count(usage, "candidatesTokenCount") or count(usage, "responseTokenCount")) + reasoning,
        cache_read=count(usage, "cachedContentTokenCount"),
        reasoning=reasoning,
        input_audio=audio("prompt"),
        output_audio=audio("candidates") or audio("response"),
    )


def join_stream(events: list[Object]) -> Object:
    body: Object = {}
    candidate: Object = {}
    parts: list[Object] = []
    for event in events:
        body |= event
        for piece in objects(event, "candidates"):
            if not piece.get("index"):
                candidate |= {key: value for key, value in piece.items() if value}
                parts += objects(piece, "content", "parts")
    return body | {"candidates": [candidate | {"content": {"parts": parts}}]}


def _write_reply(reply: Reply, request: Request, body: Object) -> Content:
    document = _write_body(reply)
    if "streamGenerateContent" not in request.path:
        return json_content(document)
    return sse_content([document]) if "alt=sse" in request.query else json_content([document])


def _write_body(reply: Reply) -> Object:
    usage = reply.usage or Usage()
    parts = [
        {"text": part.text}
        if isinstance(part, Text)
        else {"functionCall": {"name": part.name, "args": part.arguments} | ({"id": part.id} if part.id else {})}
        for part in reply.output
    ]
    details = {"cachedContentTokenCount": usage.cache_read, "thoughtsTokenCount": usage.reasoning}
    candidate = {
        "content": {"role": "model", "parts": parts},
        "finishReason": _FINISH_REASONS[reply.finish_reason],
        "index": 0,
    }
    return {
        "candidates": [candidate],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": max(usage.output - usage.reasoning, 0),
            "totalTokenCount": usage.input + usage.output,
            **{name: tokens for name, tokens in details.items() if tokens},
        },
        "modelVersion": reply.revision,
        "responseId": reply.id,
    }


def _read_live(messages: list[Object]) -> Iterator[tuple[Prompt, Reply]]:
    setup: Object = {}
    said: list[Object] = []
    heard = ""
    parts: list[Object] = []
    for message in map(snake_keys, messages):
        setup = obj(message, "setup") or setup
        said += objects(message, "client_content", "turns")
        if results := objects(snake_keys(obj(message, "tool_response")), "function_responses"):
            said.append({"role": "function", "parts": [{"functionResponse": result} for result in results]})
        content = obj(message, "server_content")
        heard += string(message, "realtime_input", "text") + string(content, "inputTranscription", "text")
        # Audio comes in hundreds of small chunks, so its transcript is kept instead.
        parts += [part for part in objects(content, "modelTurn", "parts") if "inlineData" not in part]
        parts.append({"text": string(content, "outputTranscription", "text")})
        calls = objects(message, "tool_call", "functionCalls")
        parts += [{"functionCall": call} for call in calls]
        if calls or content.get("turnComplete"):
            yield _live_turn(setup, said, heard, parts, obj(message, "usage_metadata"))
            said, heard, parts = [], "", []
    if said or heard or read_parts({"parts": parts}):
        yield _live_turn(setup, said, heard, parts, {})


def _live_turn(
    setup: Object, said: list[Object], heard: str, parts: list[Object], usage: Object
) -> tuple[Prompt, Reply]:
    prompt = read_prompt(setup | {"contents": said})
    if heard:
        prompt.messages.append(ChatMessage("user", [Text(heard)]))
    reply = read_reply({"candidates": [{"content": {"parts": parts}}], "usageMetadata": usage})
    return prompt, replace(reply, revision=string(setup, "model").rpartition("/")[2])


GENERATE_CONTENT = Dialect(
    read_prompt,
    read_reply,
    join_stream,
    delta_fields=("text",),
    index_fields=("index",),
    writers={"gemini.generateContent": _write_reply},
    read_conversation=_read_live,
)
