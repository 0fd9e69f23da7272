"""Turns a trace into a run: either Retape's own export, or the model and tool calls that were instrumented."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from retape.dialects import gen_ai
from retape.dialects.turn import ChatMessage, Part, Reply, Text, ToolCall, ToolResult
from retape.errors import InputError
from retape.interchange.capture import ImportedCall, ImportedRun
from retape.interchange.har_reader import read_own
from retape.interchange.otlp_writer import EVENT, RUN
from retape.interchange.source import Fields, Malformed, json_documents
from retape.interchange.spans import Content, Span, read_content, read_spans
from retape.jsontext.values import Object, compact, count, parse, parse_if_json, string
from retape.matching.traces import TRACE
from retape.matching.traces.outline import Kept, outline_request, spelled, tool_request
from retape.store.body import Body
from retape.store.events import Headers, Kind, Origin, Request, Response, Role, Source
from retape.terminal import one_line, plural

_CHATS = ("chat", "generate_content")
_UNREBUILT = {
    "embeddings": "the vectors, which no trace keeps",
    "embedding": "the vectors, which no trace keeps",
    "text_completion": "messages: it is a text completion, and only chats are rebuilt",
}
_NAMED = 20

_PROVIDERS = {
    "azure": "azure", "az.": "azure", "anthropic": "anthropic", "vertex": "vertex", "gemini": "google",
    "gcp": "google", "google": "google", "aws": "aws", "bedrock": "aws", "mistral": "mistral", "x_ai": "x-ai",
    "xai": "x-ai",
}  # fmt: skip
_HOSTS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "google": "generativelanguage.googleapis.com",
    "vertex": "aiplatform.googleapis.com",
    "aws": "bedrock-runtime.us-east-1.amazonaws.com",
}
_STATUSES = {
    "BadRequest|Validation": 400, "Authentication": 401, "PermissionDenied|AccessDenied": 403, "NotFound": 404,
    "Conflict": 409, "Unprocessable": 422, "RateLimit|Throttling": 429, "InternalServer": 500,
    "ServiceUnavailable": 503, "Overloaded": 529,
}  # fmt: skip
_SEES_THE_REQUEST = re.compile(r"instrumentation\.(?:genai\.)?(?:openai|openai_v2|openai\.v1|anthropic|bedrock)$")
"""Instrumentations of a provider's SDK. A framework's own spans have tools as they were before it rewrote them."""
_MADE_UP_ID = re.compile(r".+_[0-9]{1,3}")
_ITEM_ID = "fc_"
_JSON: Headers = [("content-type", "application/json")]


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
    tree = _SpanTree(spans)
    contents = {span: read_content(span, by_google=_is_by_google(span)) for span in spans if _operation(span) in _CHATS}
    contents |= {span: Content(lacks=[lack]) for span in spans if (lack := _UNREBUILT.get(_operation(span)))}
    contents = _one_for_each_call(contents, tree)
    if lacking := [(span, content) for span, content in contents.items() if content.lacks]:
        raise InputError(_lacking(name, lacking, len(contents)))
    if not contents:
        raise InputError(
            f"{name} has {plural(len(spans), 'span')}, and none is a call of a model (gen_ai.operation.name is chat or "
            "generate_content). Trace the agent with an OpenTelemetry GenAI instrumentation."
        )
    _repair_tool_calls(contents)
    warnings: list[str] = []
    calls = [_model_call(span, content, warnings) for span, content in contents.items()]
    calls += filter(None, (_tool_call(span) for span in spans if _operation(span) == "execute_tool"))
    capture = ImportedRun.timed(TRACE, calls)
    capture.providers = {_provider_of(span) for span in contents}
    plain = [
        span
        for span in spans
        if span.text("url.full", "http.url")
        and not span.text("http.route")
        and not any(each in contents for each in (span, *tree.ancestors(span)))
    ]
    if plain:
        warnings.append(
            f"left out {plural(len(plain), 'HTTP span')}, as a trace keeps no bodies. Such a call will be a miss, "
            "unless it is made inside a tool that is a @retape.boundary."
        )
    capture.warnings = warnings
    return capture


class _SpanTree:
    def __init__(self, spans: list[Span]) -> None:
        self._by_id = {(span.trace, span.id): span for span in spans if span.id}

    def ancestors(self, span: Span) -> Iterator[Span]:
        """The nearest comes first. The bound guards against a cycle."""
        for _ in range(100):
            parent = self._by_id.get((span.trace, span.parent))
            if parent is None or parent is span:
                return
            yield (span := parent)


def _one_for_each_call(contents: dict[Span, Content], tree: _SpanTree) -> dict[Span, Content]:
    """A framework, an instrumentation and an SDK may each write a span. The innermost one with content counts."""
    whole = {span for span, content in contents.items() if not content.lacks}
    outer = {above for span in whole for above in tree.ancestors(span)}
    answers = {(contents[span].reply.id, span.scope) for span in whole}
    scopes = {scope for _, scope in answers}

    def repeats(span: Span) -> bool:
        if span in whole or span in outer:
            return span in outer
        id_ = contents[span].reply.id
        beside = id_ and any((id_, scope) in answers for scope in scopes - {span.scope})
        return bool(beside) or any(above in contents for above in tree.ancestors(span))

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


def _provider_of(span: Span) -> str:
    said = span.text("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system").lower()
    return next((name for word, name in _PROVIDERS.items() if word in said), said)


def _is_by_google(span: Span) -> bool:
    return _provider_of(span) in ("google", "vertex")


def _repair_tool_calls(contents: dict[Span, Content]) -> None:
    """Undo what instrumentations do to tool calls, so that a rebuilt reply comes back as the next traced prompt."""
    latest: dict[str, Reply] = {}
    for span, content in contents.items():
        prompt, reply = content.prompt, content.reply
        if _is_by_google(span) or _provider_of(span) == "ollama":  # these APIs need no ids, so a trace makes some up
            for parts in (reply.parts, *(message.parts for message in prompt.messages)):
                parts[:] = [_without_id(part, always=not _is_by_google(span)) for part in parts]
        _name_calls_by_results(prompt.messages)
        for message in reversed(prompt.messages):
            for call in [part for part in reversed(message.parts) if isinstance(part, ToolCall)]:
                if not call.id.startswith(_ITEM_ID) and (earlier := latest.get(_signature(call))):
                    _rename(earlier, call)
                earlier = latest.get(f"id {call.id}")
                if content.drops_text_beside_calls and earlier and earlier.text and not message.text:
                    message.parts.insert(0, Text(earlier.text))
        latest |= {key: reply for call in reply.calls for key in (f"id {call.id}", _signature(call))}


def _signature(call: ToolCall) -> str:
    return compact([call.name, call.arguments])


def _without_id(part: Part, *, always: bool) -> Part:
    if isinstance(part, ToolCall | ToolResult) and (always or _MADE_UP_ID.fullmatch(part.id)):
        return replace(part, id="")
    return part


def _name_calls_by_results(messages: list[ChatMessage]) -> None:
    """Where the history too has only the item's id for a call, the call's own id survives in its result."""
    parts = [part for message in messages for part in message.parts]
    calls, results = ([part.id for part in parts if isinstance(part, type_)] for type_ in (ToolCall, ToolResult))
    items = [id_ for id_ in calls if id_.startswith(_ITEM_ID) and id_ not in results]
    ids = dict(zip(items, (id_ for id_ in results if id_ not in calls), strict=False))
    for message in messages:
        message.parts[:] = [
            replace(part, id=ids.get(part.id, part.id)) if isinstance(part, ToolCall) else part
            for part in message.parts
        ]


def _rename(reply: Reply, echoed: ToolCall) -> None:
    """Of the Responses API's two ids for a call, some keep the item's in the reply and the call's in the history."""
    for index, part in reversed([*enumerate(reply.parts)]):
        if isinstance(part, ToolCall) and part.id.startswith(_ITEM_ID) and _signature(part) == _signature(echoed):
            reply.parts[index] = replace(part, id=echoed.id)
            return


def _model_call(span: Span, content: Content, warnings: list[str]) -> ImportedCall:
    prompt = content.prompt
    defined = _SEES_THE_REQUEST.search(span.scope) and all(tool.schema for tool in prompt.tools)
    fields = {*prompt.parameters, *["model"] * bool(content.model), *["tools"] * bool(prompt.tools)}
    request = outline_request(
        content.model, prompt, Kept(_origin(span), frozenset(fields | ({"definitions"} if defined else set())))
    )
    failed = span.failure is not None and not content.reply.parts
    response = _failure(span, warnings) if failed else _answer(200, _reply(content.reply), span)
    first = span.attributes.get("gen_ai.response.time_to_first_chunk")
    if isinstance(first, float) and 0 <= first < response.at:
        response.at = first
    return ImportedCall(request, response, span.start, span.end, source=Source.FIXTURE, kind=Kind.MODEL)


def _tool_call(span: Span) -> ImportedCall | None:
    """A tool runs again in replay. Only one that is a boundary asks for its traced result."""
    name, attributes = span.text("gen_ai.tool.name"), span.attributes
    arguments, result = (attributes.get(f"gen_ai.tool.call.{side}") for side in ("arguments", "result"))
    if not name or arguments is None or result is None or span.failure is not None:
        return None
    request = tool_request(quote(name.rpartition(".")[2], errors="replace"), parse_if_json(arguments))
    response = _answer(200, {"result": parse(result, result) if isinstance(result, str) else result}, span)
    return ImportedCall(request, response, span.start, span.end, role=Role.OPTIONAL, source=Source.FIXTURE)


def _origin(span: Span) -> Origin:
    host, port = span.text("server.address"), count(span.attributes, "server.port")
    urls = [
        span.text("gen_ai.openai.api_base", "llm.openai.api_base", "url.full"),
        host if "://" in host else "",
        f"{'https' if port in (0, 443) else 'http'}://{f'[{host}]' if ':' in host else host}:{port or 443}",
    ]
    for url in urls:
        try:
            if (origin := Request.at("POST", url).origin).scheme != "retape":
                return origin
        except ValueError:
            continue
    return Origin("https", _HOSTS.get(_provider_of(span), "model.invalid"), 443)


def _reply(reply: Reply) -> Object:
    parts = [gen_ai.spell_part(part) for part in reply.parts]
    usage = gen_ai.spell_usage(reply.usage)
    return {
        "id": reply.id,
        "model": reply.revision,
        "parts": parts,
        "finish_reason": reply.finish_reason,
        "usage": usage,
    }


def _answer(status: int, document: Object, span: Span, headers: Headers | None = None) -> Response:
    body = Body.of(spelled(document), duration := span.end - span.start)
    return Response(status, [*_JSON, ("content-length", str(body.size)), *(headers or [])], body, at=duration)


def _failure(span: Span, warnings: list[str]) -> Response:
    """The span covers the SDK's retries too, so the answer asks for none."""
    raised = next((event.attributes for event in span.events if event.name == "exception"), {})
    type_ = span.text("error.type") or string(raised, "exception.type")
    message = span.failure or string(raised, "exception.message") or type_
    stated = re.search(r"(?:^|Error code: |status_code: )([45][0-9]{2})\b", f"{type_} {message}")
    status = count(span.attributes, "http.response.status_code") or (int(stated[1]) if stated else 0)
    status = (
        status if 400 <= status < 600 else next((code for word, code in _STATUSES.items() if re.search(word, type_)), 0)
    )
    if not status:
        warnings.append(
            f"span {one_line(span.id[:32])} failed ({one_line(type_[:80]) or 'no type'}) with no HTTP status. "
            "Replay answers it with status 500."
        )
    document = {
        "type": "error",
        "message": message,
        "error": {"type": type_, "message": message, "code": status or 500},
    }
    headers = [("x-should-retry", "false"), ("x-amzn-errortype", type_.rpartition(".")[2][:80])]
    return _answer(status or 500, document, span, headers)
