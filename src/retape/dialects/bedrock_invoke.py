"""Amazon Bedrock's InvokeModel, whose bodies are in the dialect of whoever made the model."""

from retape.dialects import anthropic, bedrock, cohere_v1, openai_chat, tasks
from retape.dialects.loose import Object, objects, string
from retape.dialects.turn import Prompt, Reply


def read_prompt(body: Object) -> Prompt:
    if "messages" not in body:
        return cohere_v1.read_prompt(body) if "message" in body else tasks.read_prompt(body)
    if "anthropic_version" in body:
        return anthropic.read_prompt(body)
    blocks = objects(body, "messages", 0, "content")
    return bedrock.read_prompt(body) if blocks and "type" not in blocks[0] else openai_chat.read_prompt(body)


def read_reply(body: Object) -> Reply:
    if body.get("type") == "message":
        return anthropic.read_reply(body)
    if "choices" in body:
        return openai_chat.read_reply(body)
    if "output" in body:
        return bedrock.read_reply(body)
    return cohere_v1.read_reply(body) if "generation_id" in body else tasks.read_reply(body)


def join_stream(events: list[Object]) -> Object:
    first = events[0] if events else {}
    if string(first, "type") == "message_start":
        return anthropic.join_stream(events)
    if "choices" in first:
        return openai_chat.join_stream(events)
    if "messageStart" in first:
        return bedrock.join_stream(events)
    return cohere_v1.join_stream(events) if "event_type" in first else tasks.join_stream(events)
