"""A cassette as one trace in OTLP JSON, under OpenTelemetry's GenAI and HTTP names.

Those names keep what was said but not the bytes, so each span also holds its HAR entry, as `retape.event`.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from retape.dialects import gen_ai
from retape.dialects.identify import MCP_PREFIX
from retape.dialects.plain import arguments_of, result_of
from retape.dialects.reading import read_turns
from retape.dialects.turn import Text, Turn
from retape.interchange.har_writer import har_entry, run_fields
from retape.jsontext.values import Object
from retape.store.cassette import Cassette
from retape.store.events import Ending, Event, Kind
from retape.terminal import progress
from retape.version import VERSION

RUN, EVENT = "retape.run", "retape.event"

_INTERNAL, _CLIENT = 1, 3
_ERROR = 2
_CONTENT_LIMIT = 1 << 20
_PROVIDERS = {
    "google": "gcp.gemini", "gemini": "gcp.gemini", "vertex": "gcp.vertex_ai", "aws": "aws.bedrock",
    "bedrock": "aws.bedrock", "azure": "azure.ai.openai", "mistral": "mistral_ai", "x-ai": "x_ai",
}  # fmt: skip
_OPERATIONS = {
    "embed": "embeddings", "generateContent": "generate_content", "live": "generate_content",
    "complet": "text_completion", "generate": "text_completion", "chat": "chat", "responses": "chat",
    "messages": "chat", "converse": "chat", "invoke": "chat", "realtime": "chat",
}  # fmt: skip
"""By the start of the last word of Retape's operation."""
_FRACTIONS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")


def otlp_text(cassette: Cassette) -> Iterator[str]:
    """In pieces, and on one line, which is what the Collector's file receiver reads."""
    resource = json.dumps({"attributes": _attributes({"service.name": "retape"})})
    scope = json.dumps({"name": "retape", "version": VERSION})
    yield f'{{"resourceSpans": [{{"resource": {resource}, "scopeSpans": [{{"scope": {scope}, "spans": ['
    seal = cassette.seal
    end = max([seal.duration if seal else 0.0, *(entry.end for entry in cassette.entries)])
    run = {"gen_ai.operation.name": "invoke_agent", RUN: json.dumps(run_fields(cassette))}
    if seal and seal.exit_code:
        run["error.type"] = f"exit {seal.exit_code}"
    yield json.dumps(_span(cassette, "run", None, "invoke_agent", (0.0, end), run))
    for event in progress(cassette.events(), "exporting", len(cassette.entries)):
        for span in _event_spans(cassette, event):
            yield f", {json.dumps(span)}"
    yield "]}]}]}\n"


def _event_spans(cassette: Cassette, event: Event) -> Iterator[Object]:
    """A realtime conversation is a span with one more inside it for each turn."""
    turns, times = read_turns(event), (event.start, event.end)
    name, attributes = _model_call(turns[0]) if len(turns) == 1 else _other_call(event)
    request, response = event.request, event.response
    if request.origin.scheme != "retape":
        attributes |= {
            "http.request.method": request.method,
            "url.full": request.url,
            "server.address": request.origin.host,
            "server.port": request.origin.port,
            "http.response.status_code": response and response.status,
        }
    if response and response.status >= 400:
        attributes["error.type"] = "exception" if request.origin.scheme == "retape" else str(response.status)
    elif event.ending not in (Ending.COMPLETE, Ending.ABANDONED):
        attributes["error.type"] = event.ending.value
    attributes[EVENT] = json.dumps(har_entry(event, cassette.header.time), separators=(",", ":"))
    yield _span(cassette, str(event.seq), str(event.within or "run"), name, times, attributes)
    for number, turn in enumerate(turns if len(turns) > 1 else ()):
        name, attributes = _model_call(turn)
        yield _span(cassette, f"{event.seq}.{number}", str(event.seq), name, times, attributes)


def _model_call(turn: Turn) -> tuple[str, Object]:
    prompt, reply = turn.prompt, turn.reply
    family, last = turn.operation.partition(".")[0], turn.operation.rpartition(".")[2]
    operation = next((name for start, name in _OPERATIONS.items() if last.startswith(start)), last)
    provider, finish = turn.provider or family, gen_ai.finish_reason(reply)
    tools = [
        {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema}
        if not tool.remote
        else {"type": tool.name, "name": tool.name}
        for tool in prompt.tools
    ]
    answer = {"role": "assistant", "parts": [*map(gen_ai.spell_part, reply.parts)], "finish_reason": finish}
    numbers = {name: value for name, value in prompt.parameters.items() if _is_number(value)}
    stop = prompt.parameters.get("stop")
    return f"{operation} {turn.model or ''}".strip(), {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": turn.model,
        "gen_ai.request.stream": turn.streamed or None,
        **{f"gen_ai.request.{name}": float(numbers[name]) for name in _FRACTIONS if name in numbers},
        **{f"gen_ai.request.{name}": int(numbers[name]) for name in ("max_tokens", "seed") if name in numbers},
        "gen_ai.request.stop_sequences": stop and [*map(str, stop if isinstance(stop, list) else [stop])],
        "gen_ai.response.id": reply.id,
        "gen_ai.response.model": reply.revision,
        "gen_ai.response.finish_reasons": [reply.finish_reason] if reply.finish_reason else None,
        **{f"gen_ai.usage.{name}": tokens for name, tokens in gen_ai.spell_usage(reply.usage).items()},
        "gen_ai.system_instructions": prompt.system and _json([gen_ai.spell_part(Text(prompt.system))]),
        "gen_ai.tool.definitions": _json(tools) if tools else None,
        "gen_ai.input.messages": _json([*map(gen_ai.spell_message, prompt.messages)]),
        "gen_ai.output.messages": _json([answer]) if reply.parts or reply.finish_reason else None,
    }


def _other_call(event: Event) -> tuple[str, Object]:
    if event.kind not in (Kind.TOOL, Kind.RETRIEVAL):
        return f"{event.kind} {event.operation}", {}
    if event.kind is Kind.RETRIEVAL:
        return f"retrieval {event.operation}", {"gen_ai.operation.name": "retrieval"}
    name = event.operation.removeprefix(f"{MCP_PREFIX}tools/call ")
    asked, result = arguments_of(event, _CONTENT_LIMIT), result_of(event, _CONTENT_LIMIT)
    return f"execute_tool {name}", {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": _json(asked.get("arguments", asked)),
        "gen_ai.tool.call.result": _json(result),
    }


def _span(
    cassette: Cassette, key: str, parent: str | None, name: str, times: tuple[float, float], attributes: Object
) -> Object:
    def identifier(of: str) -> str:
        return hashlib.sha256(ascii((cassette.header.run_id, of)).encode()).hexdigest()

    start, end = (round(cassette.header.time * 1e6) + round(moment * 1e6) for moment in times)
    return {
        "traceId": identifier("trace")[:32],
        "spanId": identifier(key)[:16],
        **({"parentSpanId": identifier(parent)[:16]} if parent else {}),
        "name": _valid(name),
        "kind": _CLIENT if "server.address" in attributes else _INTERNAL,
        "startTimeUnixNano": str(start * 1000),
        "endTimeUnixNano": str(end * 1000),
        "attributes": _attributes(attributes),
        "status": {"code": _ERROR} if "error.type" in attributes else {},
    }


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1 << 62


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _valid(text: str) -> str:
    """Protobuf refuses a lone surrogate."""
    return text.encode(errors="backslashreplace").decode()


def _attributes(values: Object) -> list[Object]:
    return [{"key": key, "value": _value(value)} for key, value in values.items() if value not in (None, "", [])]


def _value(value: Any) -> Object:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [_value(item) for item in value]}}
        case _:
            return {"stringValue": _valid(str(value))}
