"""A scripted model and a weather API on one loopback port, so that the examples need no account.

The model streams, as OpenAI's Chat Completions and Responses APIs do. It calls its first tool for two cities at
once, and then repeats what the tool said. The weather takes a random time, so the calls finish in either order.
"""

import json
import random
import sys
import time
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

type Json = dict[str, Any]

CITIES = ("Oslo", "Lisbon")


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def pieces(text: str) -> list[str]:
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def chat_completion(request: Json) -> Iterator[Json | str]:
    head = {"id": new_id("chatcmpl"), "object": "chat.completion.chunk", "created": int(time.time())}

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return head | {"model": request["model"], "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    results = [str(message["content"]) for message in request["messages"] if message["role"] == "tool"]
    yield chunk({"role": "assistant"})
    if results:
        yield from (chunk({"content": piece}) for piece in pieces(" ".join(results)))
    else:
        for index, city in enumerate(CITIES):
            function = {"name": request["tools"][0]["function"]["name"], "arguments": ""}
            call = {"index": index, "id": new_id("call"), "type": "function", "function": function}
            yield chunk({"tool_calls": [call]})
            for piece in pieces(json.dumps({"city": city})):
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    usage = {"prompt_tokens": 60, "completion_tokens": 20, "total_tokens": 80}
    yield chunk({}, "stop" if results else "tool_calls") | {"usage": usage}
    yield "[DONE]"


def response(request: Json) -> Iterator[Json]:
    results = [str(item["output"]) for item in request["input"] if item.get("type") == "function_call_output"]
    part = {"type": "output_text", "text": " ".join(results), "annotations": []}
    message = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": [part]}
    call = {"type": "function_call", "name": request["tools"][0]["name"]}
    calls = [
        call | {"id": new_id("fc"), "call_id": new_id("call"), "arguments": json.dumps({"city": city})}
        for city in CITIES
    ]
    items: list[Json] = [item | {"status": "completed"} for item in ([message] if results else calls)]
    whole = {"id": new_id("resp"), "object": "response", "created_at": int(time.time()), "model": request["model"]}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        empty: Json = {"content": []} if results else {"arguments": ""}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        delta = "response.output_text.delta" if results else "response.function_call_arguments.delta"
        for piece in pieces(item.get("arguments", part["text"])):
            yield {"type": delta, **place, "delta": piece, "logprobs": []}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage: Json = {"input_tokens": 60, "output_tokens": 20, "total_tokens": 80}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    yield {"type": "response.completed", "response": whole | {"status": "completed", "output": items, "usage": usage}}


def stream(path: str, request: Json) -> Iterator[bytes]:
    if path.endswith("/responses"):
        for number, event in enumerate(response(request)):
            yield f"event: {event['type']}\ndata: {json.dumps(event | {'sequence_number': number})}\n\n".encode()
    else:
        for chunk in chat_completion(request):
            yield f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n".encode()


def weather(target: str) -> bytes:
    time.sleep(random.uniform(0.1, 0.3))
    return f"{dict(parse_qsl(urlsplit(target).query)).get('city')}: {random.randint(-9, 30)} degrees.".encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send("text/plain", iter([weather(self.path)]))

    def do_POST(self) -> None:
        self.send(
            "text/event-stream", stream(self.path, json.loads(self.rfile.read(int(self.headers["content-length"]))))
        )

    def send(self, media_type: str, chunks: Iterator[bytes]) -> None:
        self.send_response(200)
        self.send_header("content-type", media_type)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(chunk)
            time.sleep(0.002)

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8765), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
