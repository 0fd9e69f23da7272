"""Gemini's Live API: many turns over one WebSocket."""

from collections.abc import Iterator
from dataclasses import replace

from retape.dialects import gemini
from retape.dialects.loose import Object, obj, objects, string
from retape.dialects.parameters import snake_keys
from retape.dialects.turn import ChatMessage, Prompt, Reply, Text


def read_conversation(messages: list[Object]) -> Iterator[tuple[Prompt, Reply]]:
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
        # Sound comes in hundreds of slivers; its transcript stands for it.
        parts += [part for part in objects(content, "modelTurn", "parts") if "inlineData" not in part]
        parts.append({"text": string(content, "outputTranscription", "text")})
        calls = objects(message, "tool_call", "functionCalls")
        parts += [{"functionCall": call} for call in calls]
        if calls or content.get("turnComplete"):
            yield _turn(setup, said, heard, parts, obj(message, "usage_metadata"))
            said, heard, parts = [], "", []
    if said or heard or gemini.read_parts({"parts": parts}):
        yield _turn(setup, said, heard, parts, {})


def _turn(setup: Object, said: list[Object], heard: str, parts: list[Object], usage: Object) -> tuple[Prompt, Reply]:
    prompt = gemini.read_prompt(setup | {"contents": said})
    if heard:
        prompt.messages.append(ChatMessage("user", [Text(heard)]))
    reply = gemini.read_reply({"candidates": [{"content": {"parts": parts}}], "usageMetadata": usage})
    return prompt, replace(reply, revision=string(setup, "model").rpartition("/")[2])
