"""A trace as a run: one of Retape's own exports, or the model and tool calls that an instrumentation wrote down."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from retape.errors import InputError
from retape.interchange.capture import ImportedRun
from retape.interchange.fields import Fields, Malformed
from retape.interchange.otlp_writer import EVENT, RUN
from retape.interchange.own_reader import read_own
from retape.interchange.source import json_documents
from retape.interchange.span_calls import is_by_google, mend, model_call, provider_of, tool_call
from retape.interchange.span_content import Content, read_content
from retape.interchange.spans import Span, read_spans
from retape.matching.traces import TRACE
from retape.terminal import one_line, plural

_CHATS = ("chat", "generate_content")
_UNREBUILT = {
    "embeddings": "the vectors, which no trace keeps",
    "embedding": "the vectors, which no trace keeps",
    "text_completion": "messages: it is a text completion, and only chats are rebuilt",
}
_NAMED = 20


def read_trace(documents: list[Any], name: str, trace: str | None) -> ImportedRun:
    spans = read_spans(documents)
    if trace is not None:
        known = sorted({span.trace for span in spans})
        if not (spans := [span for span in spans if span.trace.lower() == trace.lower().removeprefix("0x")]):
            raise InputError(f"{name} has no trace {trace}. It has: {one_line(', '.join(known[:_NAMED]))}")
    if runs := [span for span in spans if RUN in span.attributes]:
        if len(runs) > 1:
            traces = one_line(", ".join(run.trace for run in runs[:_NAMED]))
            raise InputError(f"{name} holds {len(runs)} exported runs. Choose one with --trace: {traces}")
        return _exported(runs[0], [span for span in spans if EVENT in span.attributes])
    return _traced(spans, name)


def _exported(root: Span, spans: list[Span]) -> ImportedRun:
    run = _embedded(root, RUN)
    if len(spans) != run.get("events", int):
        raise Malformed(f"it has {len(spans)} of the {run.get('events', int)} events that were exported")
    return read_own(run, (_embedded(span, EVENT) for span in spans), "otel")


def _embedded(span: Span, attribute: str) -> Fields:
    place = f"{attribute} of span {one_line(span.id[:32])}"
    with contextlib.suppress(Malformed, ValueError):
        (document,) = json_documents(span.text(attribute))
        return Fields(document, place)
    raise Malformed(f"{place} is cut short, as by a limit on the length of attributes")


def _operation(span: Span) -> str:
    if operation := span.text("gen_ai.operation.name", "llm.request.type"):
        return operation
    kind = span.text("openinference.span.kind").lower()
    return {"llm": "chat", "embedding": "embeddings"}.get(kind, "")


def _traced(spans: list[Span], name: str) -> ImportedRun:
    family = _Family(spans)
    contents = {span: read_content(span, by_google=is_by_google(span)) for span in spans if _operation(span) in _CHATS}
    contents |= {span: Content(lacks=[lack]) for span in spans if (lack := _UNREBUILT.get(_operation(span)))}
    contents = _one_for_each_call(contents, family)
    if lacking := [(span, content) for span, content in contents.items() if content.lacks]:
        raise InputError(_lacking(name, lacking, len(contents)))
    if not contents:
        raise InputError(
            f"{name} has {plural(len(spans), 'span')}, and none is a call of a model (gen_ai.operation.name is chat or "
            "generate_content). Trace the agent with an OpenTelemetry GenAI instrumentation."
        )
    mend(contents)
    warnings: list[str] = []
    calls = [model_call(span, content, warnings) for span, content in contents.items()]
    calls += filter(None, (tool_call(span) for span in spans if _operation(span) == "execute_tool"))
    capture = ImportedRun.timed(TRACE, calls)
    capture.providers = {provider_of(span) for span in contents}
    plain = [
        span
        for span in spans
        if span.text("url.full", "http.url")
        and not span.text("http.route")
        and not any(each in contents for each in (span, *family.above(span)))
    ]
    if plain:
        warnings.append(
            f"left out {plural(len(plain), 'HTTP span')}, as a trace keeps no bodies. Such a call will be a miss, "
            "unless it is made inside a tool that is a @retape.boundary."
        )
    capture.warnings = warnings
    return capture


class _Family:
    def __init__(self, spans: list[Span]) -> None:
        self._by_id = {(span.trace, span.id): span for span in spans if span.id}

    def above(self, span: Span) -> Iterator[Span]:
        """Its ancestors, the nearest first. The bound ends a cycle."""
        for _ in range(100):
            parent = self._by_id.get((span.trace, span.parent))
            if parent is None or parent is span:
                return
            yield (span := parent)


def _one_for_each_call(contents: dict[Span, Content], family: _Family) -> dict[Span, Content]:
    """A framework, an instrumentation and an SDK may each write a span. The innermost one with content counts."""
    whole = {span for span, content in contents.items() if not content.lacks}
    outer = {above for span in whole for above in family.above(span)}
    answers = {(contents[span].reply.id, span.scope) for span in whole}
    scopes = {scope for _, scope in answers}

    def repeats(span: Span) -> bool:
        if span in whole or span in outer:
            return span in outer
        id_ = contents[span].reply.id
        beside = id_ and any((id_, scope) in answers for scope in scopes - {span.scope})
        return bool(beside) or any(above in contents for above in family.above(span))

    return {span: content for span, content in contents.items() if not repeats(span)}


def _lacking(name: str, lacking: list[tuple[Span, Content]], total: int) -> str:
    lines = [
        f"  span {one_line(span.id[:32])} ({one_line(span.name[:80])}) lacks {' and '.join(content.lacks)}"
        for span, content in lacking[:_NAMED]
    ]
    lines += [f"  and {len(lacking) - _NAMED:,} more"] * (len(lacking) > _NAMED)
    if any(re.search("messages$|gen_ai", lack) for _, content in lacking for lack in content.lacks):
        advice = (
            "Trace the run again with content capture on, as by OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="
            "SPAN_ONLY, and no limit on the length of attributes. "
            "If content goes to log records, put them in the same file."
        )
    else:
        advice = "Record this run with `retape record` instead."
    head = f"{name} cannot be replayed: {len(lacking):,} of its {plural(total, 'model call')} came without content."
    return "\n".join([head, *lines, f"  {advice}"])
