"""Spans and their events, from OTLP JSON or from what the Python SDK's console exporter prints."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from retape.dialects.loose import Object, obj, string
from retape.interchange.capture import seconds
from retape.interchange.fields import Fields

_ERROR = (2, "STATUS_CODE_ERROR", "ERROR")
_OTLP = ("resourceSpans", "resourceLogs", "resourceMetrics", "batches")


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
