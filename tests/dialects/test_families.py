"""One conversation, as each family spells it, reads as the same turn."""

import base64
import json
import struct

import pytest

from retape.dialects.reading import read_turn, read_turns
from retape.dialects.turn import Tool, ToolCall, ToolResult, Usage
from retape.store.events import Message, MessageType, Sender
from support import steps
from support.steps import user

SCHEMA = {"type": "object"}
ARGUMENTS = {"amount": 40}
ABOUT = {"name": "refund", "description": "Pays back."}
CALL = {"name": "refund", "arguments": '{"amount": 40}'}
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/a.model"

CHAT_REQUEST = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        user("Hi"),
        {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": CALL}]},
        {"role": "tool", "tool_call_id": "c1", "content": "paid"},
    ],
    "tools": [{"type": "function", "function": ABOUT | {"parameters": SCHEMA}}],
}
CLAUDE_REQUEST = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        user("Hi"),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "refund", "input": ARGUMENTS}]},
        user([{"type": "tool_result", "tool_use_id": "c1", "content": "paid"}]),
    ],
    "tools": [ABOUT | {"input_schema": SCHEMA}],
    "max_tokens": 50,
    "top_p": 0.5,
}
CLAUDE_REPLY = {
    "type": "message",
    "content": [{"type": "text", "text": "Done."}],
    "stop_reason": "end",
    "usage": {"input_tokens": 90, "output_tokens": 5},
}
FAMILIES = {
    "https://api.openai.com/v1/chat/completions": (
        CHAT_REQUEST | {"max_completion_tokens": 50, "top_p": 0.5},
        {
            "choices": [{"message": {"content": "Done."}, "finish_reason": "end"}],
            "usage": {"prompt_tokens": 90, "completion_tokens": 5},
        },
    ),
    "https://api.openai.com/v1/responses": (
        {
            "instructions": "Be brief.",
            "input": [
                user("Hi"),
                {"type": "function_call", "call_id": "c1", **CALL},
                {"type": "function_call_output", "call_id": "c1", "output": "paid"},
            ],
            "tools": [ABOUT | {"type": "function", "parameters": SCHEMA}],
            "max_output_tokens": 50,
            "top_p": 0.5,
        },
        {
            "output": [{"type": "message", "content": [{"type": "output_text", "text": "Done."}]}],
            "status": "end",
            "usage": {"input_tokens": 90, "output_tokens": 5},
        },
    ),
    "https://api.anthropic.com/v1/messages": (CLAUDE_REQUEST, CLAUDE_REPLY),
    f"{BEDROCK}/invoke": (CLAUDE_REQUEST | {"anthropic_version": "bedrock-2023-05-31"}, CLAUDE_REPLY),
    f"{BEDROCK}/converse": (
        {
            "system": [{"text": "Be brief."}],
            "messages": [
                user([{"text": "Hi"}]),
                {"role": "assistant", "content": [{"toolUse": {"name": "refund", "input": ARGUMENTS}}]},
                user([{"toolResult": {"content": [{"text": "paid"}]}}]),
            ],
            "toolConfig": {"tools": [{"toolSpec": ABOUT | {"inputSchema": {"json": SCHEMA}}}]},
            "inferenceConfig": {"maxTokens": 50, "topP": 0.5},
        },
        {
            "output": {"message": {"content": [{"text": "Done."}]}},
            "stopReason": "end",
            "usage": {"inputTokens": 90, "outputTokens": 5},
        },
    ),
    "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent": (
        {
            "systemInstruction": {"parts": [{"text": "Be brief."}]},
            "contents": [
                {"parts": [{"text": "Hi"}]},
                {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": ARGUMENTS}}]},
                {"role": "user", "parts": [{"function_response": {"name": "refund", "response": {"is": "paid"}}}]},
            ],
            "tools": [{"functionDeclarations": [ABOUT | {"parameters": SCHEMA}]}],
            "generationConfig": {"maxOutputTokens": 50, "topP": 0.5},
        },
        {
            "candidates": [{"content": {"parts": [{"text": "Done."}]}, "finishReason": "end"}],
            "usageMetadata": {"promptTokenCount": 90, "candidatesTokenCount": 5},
        },
    ),
    "https://generativelanguage.googleapis.com/v1beta/interactions": (
        {
            "system_instruction": "Be brief.",
            "input": [
                {"type": "user_input", "content": [{"type": "text", "text": "Hi"}]},
                {"type": "function_call", "id": "c1", "name": "refund", "arguments": ARGUMENTS},
                {"type": "function_result", "call_id": "c1", "result": "paid"},
            ],
            "tools": [ABOUT | {"type": "function", "parameters": SCHEMA}],
            "generation_config": {"max_output_tokens": 50, "top_p": 0.5},
        },
        {
            "steps": [{"type": "model_output", "content": [{"type": "text", "text": "Done."}]}],
            "status": "end",
            "usage": {"total_input_tokens": 90, "total_output_tokens": 5},
        },
    ),
    "https://api.cohere.com/v2/chat": (
        CHAT_REQUEST | {"max_tokens": 50, "p": 0.5},
        {
            "message": {"content": [{"type": "text", "text": "Done."}]},
            "finish_reason": "end",
            "usage": {"billed_units": {"input_tokens": 90, "output_tokens": 5}},
        },
    ),
    "https://api.cohere.com/v1/chat": (
        {
            "preamble": "Be brief.",
            "chat_history": [
                {"role": "USER", "message": "Hi"},
                {"role": "CHATBOT", "tool_calls": [{"name": "refund", "parameters": ARGUMENTS}]},
            ],
            "tool_results": [{"call": {"name": "refund"}, "outputs": [{"is": "paid"}]}],
            "tools": [ABOUT | {"parameter_definitions": SCHEMA}],
            "max_tokens": 50,
            "p": 0.5,
        },
        {"text": "Done.", "finish_reason": "end", "meta": {"billed_units": {"input_tokens": 90, "output_tokens": 5}}},
    ),
    "https://ollama.com/api/chat": (
        CHAT_REQUEST | {"options": {"num_predict": 50, "top_p": 0.5}},
        {"message": {"content": "Done."}, "done_reason": "end", "prompt_eval_count": 90, "eval_count": 5},
    ),
}


def turn_of(url, body, answer, status=200):
    step = steps.http("POST", url, body, answer, status)
    return read_turn(step["request"], step["response"])


@pytest.mark.parametrize("url", FAMILIES)
def test_each_family_reads_as_the_same_turn(url):
    turn = turn_of(url, *FAMILIES[url])
    asked, called, answered = turn.prompt.messages
    assert (turn.prompt.system, turn.prompt.tools) == ("Be brief.", [Tool("refund", "Pays back.", SCHEMA)])
    assert turn.prompt.parameters == {"max_tokens": 50, "top_p": 0.5}
    assert (asked.role, asked.text, called.role, answered.role) == ("user", "Hi", "assistant", "tool")
    assert [(call.name, call.arguments) for call in called.parts] == [("refund", ARGUMENTS)]
    assert ["paid" in str(result.content) for result in answered.parts] == [True]
    assert (turn.reply.text, turn.reply.finish_reason, turn.reply.usage) == ("Done.", "end", Usage(90, 5))


def aws_frame(kind, name, payload):
    named = {":message-type": kind, f":{kind}-type": name}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(text)) + text.encode()
        for key, text in named.items()
    )
    data = json.dumps(payload).encode()
    return struct.pack(">III", 16 + len(headers) + len(data), len(headers), 0) + headers + data + bytes(4)


def test_a_bedrock_stream_keeps_its_words_and_the_exception_that_ended_it():
    events = [{"type": "message_start", "message": {"type": "message"}}]
    events.append({"type": "content_block_delta", "index": 0, "delta": {"text": "Do"}})
    chunks = [{"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in events]
    frames = [aws_frame("event", "chunk", chunk) for chunk in chunks]
    frames.append(aws_frame("exception", "throttlingException", {"message": "Slow down"}))
    reply = turn_of(f"{BEDROCK}/invoke-with-response-stream", CLAUDE_REQUEST, b"".join(frames)).reply
    assert (reply.text, reply.error) == ("Do", "Slow down")


def test_calls_that_a_host_streams_under_one_index_stay_apart():
    pieces = [{"index": 0, "id": id_, "function": CALL} for id_ in ("c1", "c2")]
    stream = "".join(f"data: {json.dumps({'choices': [{'delta': {'tool_calls': [p]}}]})}\r\n\r\n" for p in pieces)
    calls = turn_of("http://llm.test/v1/chat/completions", {}, stream).reply.calls
    assert calls == [ToolCall("c1", "refund", ARGUMENTS), ToolCall("c2", "refund", ARGUMENTS)]


def test_arguments_that_are_not_json_stay_as_the_model_spelled_them():
    message = {"tool_calls": [{"id": "c1", "function": {"name": "refund", "arguments": '{"amount": 4'}}]}
    reply = turn_of("http://llm.test/v1/chat/completions", {}, {"choices": [{"message": message}]}).reply
    assert reply.calls[0].arguments == '{"amount": 4'


def over_socket(url, *said):
    messages = [Message(Sender.CLIENT, MessageType.TEXT, json.dumps(message).encode()) for message in said]
    return read_turns(steps.event_of(steps.http("GET", url, status=101, messages=messages)))


def test_a_result_sent_while_the_calling_response_is_open_belongs_to_the_next_turn():
    first, second = over_socket(
        "wss://api.openai.com/v1/realtime?model=voice",
        {"type": "response.created"},
        {"type": "conversation.item.create", "item": {"type": "function_call_output", "call_id": "c1", "output": "ok"}},
        {"type": "response.done", "response": {"output": [{"type": "function_call", "call_id": "c1", **CALL}]}},
        {"type": "response.created"},
        {"type": "response.done", "response": {"output": []}},
    )
    assert (first.prompt.messages, first.reply.calls) == ([], [ToolCall("c1", "refund", ARGUMENTS)])
    assert second.prompt.messages[0].parts == [ToolResult("c1", "ok")]


def test_responses_over_a_websocket_are_a_turn_each():
    body, answer = FAMILIES["https://api.openai.com/v1/responses"]
    create = body | {"type": "response.create"}
    first, second = over_socket(
        "wss://api.openai.com/v1/responses",
        create,
        {"type": "response.completed", "response": answer | {"model": "gpt-5"}},
        create,
        {"type": "error", "error": {"message": "Too long"}},
    )
    assert (first.model, first.reply.text, second.reply.error) == ("gpt-5", "Done.", "Too long")
