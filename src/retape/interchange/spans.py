"""Reads spans from OTLP JSON or the Python SDK's console exporter, and the prompts and replies that they hold."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from retape.dialects import gen_ai, openai_chat, openai_responses
from retape.dialects.turn import ChatMessage, Prompt, Reply, Tool, Usage, text_of
from retape.interchange.capture import seconds
from retape.interchange.source import Fields
from retape.jsontext.values import Object, count, obj, objects, parse, parse_if_json, string
from retape.matching.traces.outline import PARAMETERS, with_digests

_ERROR = (2, "STATUS_CODE_ERROR", "ERROR")
_OTLP = ("resourceSpans", "resourceLogs", "resourceMetrics", "batches")

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"

_SYSTEM = "gen_ai.system_instructions"
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|developer|user|assistant|tool)\.message")


class SpanEvent(NamedTuple):
    """An event of a span, or a log record that was written under it."""

    name: str
    attributes: Object
    body: Any = None


@dataclass(slots=True, eq=False)
class Span:
    trace: str
    id: str
    parent: str
    name: str
    scope: str
    """The instrumentation that wrote it."""
    start: float
    end: float
    attributes: Object
    failure: str | None
    """The status's message, if it is an error."""
    events: list[SpanEvent] = field(default_factory=list)

    def text(self, *names: str) -> str:
        """The first of these attributes that the span has."""
        return next(filter(None, (string(self.attributes, name) for name in names)), "")


def is_telemetry(document: Any) -> bool:
    fields = obj(document)
    return any(name in fields or _snake(name) in fields for name in _OTLP) or "span_id" in obj(fields, "context")


def read_spans(documents: list[Any]) -> list[Span]:
    """In order of their start. A span that was exported twice counts once."""
    spans: dict[tuple[str, str], Span] = {}
    logged: list[tuple[tuple[str, str], SpanEvent]] = []
    for number, document in enumerate(documents, 1):
        fields = Fields(document, f"document {number}" if len(documents) > 1 else "")
        found = [_printed_span(fields)] if "context" in fields else []
        for resource in (*_list(fields, "resourceSpans"), *fields.children("batches")):
            for scope in (*_list(resource, "scopeSpans"), *_list(resource, "instrumentationLibrarySpans")):
                found += [_span(span, scope.child("scope").text("name")) for span in scope.children("spans")]
        spans |= {(span.trace, span.id or f"#{len(spans) + at}"): span for at, span in enumerate(found)}
        for resource in _list(fields, "resourceLogs"):
            for record in (record for scope in _list(resource, "scopeLogs") for record in _list(scope, "logRecords")):
                attributes = _attributes(record, "attributes")
                name = _text(record, "eventName") or string(attributes, "event.name")
                event = SpanEvent(name, attributes, _value(record.child("body")))
                logged.append(((_text(record, "traceId"), _text(record, "spanId")), event))
    for key, event in logged:
        if key in spans:
            spans[key].events.append(event)
    return sorted(spans.values(), key=lambda span: span.start)


def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def _spelling(fields: Fields, name: str) -> str:
    """Protobuf's JSON allows both spellings of a name."""
    return name if name in fields else _snake(name)


def _list(fields: Fields, name: str) -> Iterator[Fields]:
    return fields.children(_spelling(fields, name))


def _text(fields: Fields, name: str) -> str:
    return fields.text(_spelling(fields, name))


def _integer(fields: Fields, name: str) -> int:
    value = fields.values.get(name := _spelling(fields, name)) or 0
    if not re.fullmatch(r"-?[0-9]{1,20}", digits := f"{value:.0f}" if isinstance(value, float) else str(value)):
        raise fields.wrong(name, "is not a whole number")
    return int(digits)


def _attributes(fields: Fields, name: str) -> Object:
    return {pair.text("key"): _value(pair.child("value")) for pair in fields.children(name)}


def _value(value: Fields) -> Any:
    name = next(iter(value.values), "")
    if name.startswith("int"):
        return _integer(value, name)
    if name.startswith("array"):
        return [_value(item) for item in value.child(name).children("values")]
    if name.startswith("kvlist"):
        return _attributes(value.child(name), "values")
    return value.values.get(name)


def _span(span: Fields, scope: str) -> Span:
    start, end = (seconds(_integer(span, f"{side}TimeUnixNano") / 1e9, span.path) for side in ("start", "end"))
    status = span.child("status")
    return Span(
        _text(span, "traceId"),
        _text(span, "spanId"),
        _text(span, "parentSpanId"),
        span.text("name"),
        scope,
        start,
        max(start, end),
        _attributes(span, "attributes"),
        status.text("message") if status.values.get("code") in _ERROR else None,
        [SpanEvent(event.text("name"), _attributes(event, "attributes")) for event in span.children("events")],
    )


def _printed_span(span: Fields) -> Span:
    try:
        start, end = (datetime.fromisoformat(span.text(f"{side}_time")).timestamp() for side in ("start", "end"))
    except (ValueError, OverflowError):
        raise span.wrong("start_time", "or end_time is not an ISO 8601 time") from None
    context, status = span.child("context"), span.child("status")
    return Span(
        context.text("trace_id").removeprefix("0x"),
        context.text("span_id").removeprefix("0x"),
        span.text("parent_id").removeprefix("0x"),
        span.text("name"),
        "",
        seconds(start, span.path),
        seconds(max(start, end), span.path),
        span.child("attributes").values,
        status.text("description") if status.text("status_code") in _ERROR else None,
        [SpanEvent(event.text("name"), event.child("attributes").values) for event in span.children("events")],
    )


@dataclass(slots=True)
class Content:
    prompt: Prompt = field(default_factory=Prompt)
    reply: Reply = field(default_factory=Reply)
    model: str = ""
    lacks: list[str] = field(default_factory=list)
    drops_text_beside_calls: bool = False
    """In the history, that is. The reply itself has it."""


def read_content(span: Span, *, by_google: bool) -> Content:
    attributes: Object = {}
    for event in span.events:
        attributes |= {
            key: value
            for key, value in event.attributes.items()
            if key in (INPUT, OUTPUT, _SYSTEM, "gen_ai.tool.definitions")
        }
    attributes |= span.attributes
    if "openinference.span.kind" in attributes and INPUT not in attributes:
        return _open_inference(attributes, failed=span.failure is not None)
    content = Content(model=string(attributes, "gen_ai.request.model"))
    if INPUT in attributes or OUTPUT in attributes:
        asked, answered = (gen_ai.read_messages(_document(attributes, name, content)) for name in (INPUT, OUTPUT))
        finish = string(parse_if_json(attributes.get(OUTPUT)), 0, "finish_reason")
    elif _numbered(attributes, "gen_ai.prompt"):
        asked, answered = (
            [*map(_flat_message, _numbered(attributes, f"gen_ai.{side}"))] for side in ("prompt", "completion")
        )
        finish = string(attributes, "gen_ai.completion.0.finish_reason")
    else:
        asked, answered, finish = _from_events(span)
        content.drops_text_beside_calls = "openai_v2" in span.scope
    # Google's SDK joins the texts of a system instruction as they are; the other APIs keep them apart.
    system = _document(attributes, _SYSTEM, content)
    instructions = [system] if isinstance(system, str) else [text_of([part]) for part in gen_ai.read_parts(system)]
    parameters = {name: value for name in PARAMETERS if (value := attributes.get(f"gen_ai.request.{name}")) is not None}
    content.prompt = Prompt.of(("" if by_google else "\n").join(instructions), asked, _tools(attributes), parameters)
    content.reply = Reply(
        # Some instrumentations give each item of one answer as a message. Others are the other choices.
        [
            part
            for message in (answered[:1] if count(attributes, "gen_ai.request.choice.count") > 1 else answered)
            for part in message.parts
        ],
        finish or string(attributes, "gen_ai.response.finish_reasons", 0),
        _usage(attributes),
        string(attributes, "gen_ai.response.model"),
        string(attributes, "gen_ai.response.id"),
    )
    missing = [INPUT] * (not any(message.parts for message in asked)) + [OUTPUT] * (
        not answered and span.failure is None
    )
    content.lacks += [name for name in missing if not any(name in lack for lack in content.lacks)]
    return content


def _document(attributes: Object, name: str, content: Content) -> Any:
    value = attributes.get(name)
    if isinstance(value, str):
        document = parse(value)
        if not isinstance(document, list | dict):
            if name == _SYSTEM and not value.startswith("[{"):
                return value
            content.lacks.append(f"all of {name}, which is cut short or is not JSON")
            return None
        value = document
    parts = objects(value) if name == _SYSTEM else [part for each in objects(value) for part in objects(each, "parts")]
    # With capture off, some keep the messages' shape and leave out their words.
    if any(part.get("type") == "text" and "content" not in part and "text" not in part for part in parts):
        content.lacks.append(f"the text in {name}")
    return with_digests(value)


def _usage(attributes: Object) -> Usage | None:
    older = {"input": "prompt_tokens", "output": "completion_tokens", "cache_write": "cache_write.input_tokens"}
    counts: Object = {
        field_: count(attributes, f"gen_ai.usage.{name}") or count(attributes, f"gen_ai.usage.{older.get(field_)}")
        for field_, name in gen_ai.USAGE_NAMES.items()
    }
    return Usage(**counts) if any(counts.values()) else None


def _tools(attributes: Object) -> list[Tool]:
    defined = objects(parse_if_json(attributes.get("gen_ai.tool.definitions")))
    return [
        Tool(
            string(tool, "name"),
            string(tool, "description"),
            parse_if_json(tool.get("parameters") or tool.get("input_schema")),
        )
        for each in defined or _numbered(attributes, "llm.request.functions")
        if each.get("type", "function") in ("function", "custom")
        and string(tool := obj(each, "function") or each, "name")
    ]


def _numbered(attributes: Object, prefix: str) -> list[Object]:
    """The objects that attributes such as `prefix.0.role` spell."""
    found: dict[int, Object] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and (parts := re.fullmatch(r"\.([0-9]{1,6})\.(.+)", key[len(prefix) :])):
            found.setdefault(int(parts[1]), {})[parts[2]] = value
    return [found[number] for number in sorted(found)]


def _flat_message(fields: Object) -> ChatMessage:
    """OpenLLMetry's older attributes. Content blocks are JSON in a string."""
    blocks = parse_if_json(fields.get("content"))
    is_blocks = isinstance(blocks, list) and blocks and all(string(block, "type") for block in blocks)
    calls = [{"id": call.get("id"), "function": call} for call in _numbered(fields, "tool_calls")]
    content = with_digests(blocks) if is_blocks else fields.get("content")
    return openai_chat.read_message(fields | {"content": content, "tool_calls": calls})


def _from_events(span: Span) -> tuple[list[ChatMessage], list[ChatMessage], str]:
    """The conventions' earlier form: an event for each message, and one for each choice."""
    asked, answered, finish = [], [], ""
    for event in span.events:
        body = with_digests(obj(event.body or parse_if_json(event.attributes.get("gen_ai.event.content"))))
        if role := _MESSAGE_EVENT.fullmatch(event.name):
            if "content" not in body and role[1] != "assistant":
                return [], [], ""
            asked.append(openai_chat.read_message({"tool_call_id": body.get("id"), **body, "role": role[1]}))
        elif event.name == "gen_ai.choice" and not body.get("index"):
            answered.append(openai_chat.read_message(obj(body, "message") | {"role": "assistant"}))
            finish = string(body, "finish_reason")
    return asked, answered, finish


def _open_inference(attributes: Object, *, failed: bool) -> Content:
    """OpenInference keeps an OpenAI call's own documents."""
    asked, answered = (obj(parse_if_json(attributes.get(f"{side}.value"))) for side in ("input", "output"))
    dialect = openai_chat if "messages" in asked else openai_responses
    content = Content(dialect.read_prompt(with_digests(asked)), dialect.read_reply(answered), string(asked, "model"))
    if not content.prompt.messages or string(attributes, "llm.system") != "openai":
        content.lacks.append(f"{INPUT}, or an OpenAI request in input.value")
    if "choices" not in answered and "output" not in answered and not failed:
        content.lacks.append(f"{OUTPUT}, or an OpenAI answer in output.value")
    return content
