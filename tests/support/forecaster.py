"""A model that asks for the weather in two cities and then sums it up, in five providers' APIs, streamed or not."""

import json
import struct
import zlib

from support.origin import Reply, sse

ANSWER = ["It is 21 °C in Zürich", " and 9 °C in Oslo."]
CITIES = ["Zürich", "Oslo"]


def forecaster(request):
    if request.path == "/weather":
        return {"degrees": 9 if "Oslo" in request.target else 21}
    done = b"degrees" in request.body
    for end, speak in _APIS.items():
        if end in request.path:
            return speak(request, done)
    return Reply({"error": {"message": "no such route"}}, 404)


def _arguments(city):
    return json.dumps({"city": city})


def _chat(request, done):
    calls = [
        {"id": f"call_{city[0]}", "type": "function", "function": {"name": "weather", "arguments": _arguments(city)}}
        for city in CITIES
    ]
    head = {"id": "chatcmpl-1", "created": 1, "model": "gpt-5-2025-08-07"}
    usage = {"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42}
    finish = "stop" if done else "tool_calls"
    if not request.json.get("stream"):
        message = {"role": "assistant"} | ({"content": "".join(ANSWER)} if done else {"tool_calls": calls})
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return head | {"object": "chat.completion", "choices": choices, "usage": usage}
    deltas = [{"content": text} for text in ANSWER]
    deltas = deltas if done else [{"tool_calls": [call | {"index": at}]} for at, call in enumerate(calls)]
    choices = [{"index": 0, "delta": delta} for delta in [{"role": "assistant"}, *deltas]]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    head["object"] = "chat.completion.chunk"
    return sse(*[head | {"choices": [choice]} for choice in choices], head | {"choices": [], "usage": usage}, "[DONE]")


def _responses(request, done):
    text = {"type": "output_text", "text": "".join(ANSWER), "annotations": []}
    output = [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}]
    if not done:
        call = {"type": "function_call", "name": "weather", "status": "completed"}
        output = [{"type": "reasoning", "id": "rs_1", "summary": []}] + [
            call | {"id": f"fc_{city[0]}", "call_id": f"call_{city[0]}", "arguments": _arguments(city)}
            for city in CITIES
        ]
    usage = {"input_tokens": 30, "output_tokens": 12, "total_tokens": 42}
    body = {
        "id": f"resp_{zlib.crc32(request.body)}",
        "object": "response",
        "created_at": 1,
        "model": "gpt-5-2025-08-07",
        "output": [],
    }
    whole = body | {"status": "completed", "output": output, "usage": usage}
    if not request.json.get("stream"):
        return whole
    events = [{"type": "response.created", "response": body}]
    if done:
        place = {"output_index": 0, "content_index": 0, "item_id": "msg_1"}
        events.append({"type": "response.output_item.added", "output_index": 0, "item": output[0] | {"content": []}})
        events.append({"type": "response.content_part.added", "part": text | {"text": ""}} | place)
        events += [{"type": "response.output_text.delta", "delta": piece, "logprobs": []} | place for piece in ANSWER]
    events.append({"type": "response.completed", "response": whole})
    return sse(*[(event["type"], event | {"sequence_number": at}) for at, event in enumerate(events)])


def _anthropic(request, done):
    blocks = [{"type": "text", "text": "".join(ANSWER) if done else "Let me look."}]
    if not done:
        blocks += [
            {"type": "tool_use", "id": f"call_{city[0]}", "name": "weather", "input": {"city": city}} for city in CITIES
        ]
    usage = {"input_tokens": 30, "output_tokens": 12}
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-x-20250929", "usage": usage}
    stop = {"stop_reason": "end_turn" if done else "tool_use"}
    if not request.json.get("stream"):
        return body | stop | {"content": blocks}
    events = [{"type": "message_start", "message": body | {"content": [], "usage": usage | {"output_tokens": 0}}}]
    for at, block in enumerate(blocks):
        if "text" in block:
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = (
                block | {"input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
            )
        events.append({"type": "content_block_start", "index": at, "content_block": empty})
        events.append({"type": "content_block_delta", "index": at, "delta": delta})
        events.append({"type": "content_block_stop", "index": at})
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return sse(*[(event["type"], event) for event in events])


def _gemini(request, done):
    parts = [{"text": text} for text in ANSWER]
    parts = parts if done else [{"functionCall": {"name": "weather", "args": {"city": city}}} for city in CITIES]
    usage = {"promptTokenCount": 30, "candidatesTokenCount": 12, "totalTokenCount": 42}

    def body(parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **more}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini-x-001", "responseId": "r1"}

    if "stream" in request.path:
        return sse(body(parts[:1]), body(parts[1:], finishReason="STOP"))
    return body(parts, finishReason="STOP")


def _bedrock(request, done):
    uses = [{"toolUseId": f"call_{city[0]}", "name": "weather", "input": {"city": city}} for city in CITIES]
    stop = {"stopReason": "end_turn" if done else "tool_use"}
    counts = {"usage": {"inputTokens": 30, "outputTokens": 12, "totalTokens": 42}, "metrics": {"latencyMs": 5}}
    if "stream" not in request.path:
        content = [{"text": "".join(ANSWER)}] if done else [{"toolUse": use} for use in uses]
        return {"output": {"message": {"role": "assistant", "content": content}}} | stop | counts
    events = [("messageStart", {"role": "assistant"})]
    for at, use in enumerate([None] if done else uses):
        place = {"contentBlockIndex": at}
        if use:
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            events.append(("contentBlockStart", place | {"start": start}))
        deltas = [{"toolUse": {"input": json.dumps(use["input"])}}] if use else [{"text": text} for text in ANSWER]
        events += [*[("contentBlockDelta", place | {"delta": delta}) for delta in deltas], ("contentBlockStop", place)]
    events += [("messageStop", stop), ("metadata", counts)]
    return Reply(map(_aws_frame, events), headers=[("content-type", "application/vnd.amazon.eventstream")])


def _aws_frame(event):
    fields = {":event-type": event[0], ":content-type": "application/json", ":message-type": "event"}
    head = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode()) for k, v in fields.items()
    )
    payload = json.dumps(event[1]).encode()
    frame = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    frame += zlib.crc32(frame).to_bytes(4) + head + payload
    return frame + zlib.crc32(frame).to_bytes(4)


_APIS = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/messages": _anthropic,
    "enerateContent": _gemini,
    "/converse": _bedrock,
}
