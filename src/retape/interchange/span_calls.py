"""A span as a call in a cassette."""

from __future__ import annotations

import re
from dataclasses import replace
from urllib.parse import quote

from retape.dialects import gen_ai
from retape.dialects.loose import Object, compact, count, parse, parse_if_json, string
from retape.dialects.turn import ChatMessage, Part, Reply, Text, ToolCall, ToolResult
from retape.interchange.capture import ImportedCall
from retape.interchange.span_content import Content
from retape.interchange.spans import Span
from retape.matching.traces.outline import Kept, outline_request, spelled, tool_request
from retape.store.body import Body
from retape.store.events import Headers, Kind, Origin, Request, Response, Role, Source
from retape.terminal import one_line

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


def provider_of(span: Span) -> str:
    said = span.text("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system").lower()
    return next((name for word, name in _PROVIDERS.items() if word in said), said)


def is_by_google(span: Span) -> bool:
    return provider_of(span) in ("google", "vertex")


def mend(contents: dict[Span, Content]) -> None:
    """Undo what instrumentations do to tool calls, so that a rebuilt reply comes back as the next traced prompt."""
    latest: dict[str, Reply] = {}
    for span, content in contents.items():
        prompt, reply = content.prompt, content.reply
        if is_by_google(span) or provider_of(span) == "ollama":  # these APIs need no ids, so a trace makes some up
            for parts in (reply.parts, *(message.parts for message in prompt.messages)):
                parts[:] = [_without_id(part, always=not is_by_google(span)) for part in parts]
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


def model_call(span: Span, content: Content, warnings: list[str]) -> ImportedCall:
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


def tool_call(span: Span) -> ImportedCall | None:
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
    return Origin("https", _HOSTS.get(provider_of(span), "model.invalid"), 443)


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
