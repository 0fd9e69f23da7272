"""The table of dialects, and reading a model event as turns. Nothing raises: what cannot be read is empty."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from retape.dialects import (
    anthropic,
    bedrock,
    cohere,
    gemini,
    gemini_interactions,
    gen_ai,
    ollama,
    openai_chat,
    openai_responses,
    tasks,
)
from retape.dialects.dialect import Dialect
from retape.dialects.endpoints import Endpoint, endpoints_at, provider_at
from retape.dialects.identify import model_asked, model_endpoint
from retape.dialects.shared_items import SharedItem, parse_shared
from retape.dialects.streams import stream_objects
from retape.dialects.turn import Prompt, Reply, Turn, Usage
from retape.jsontext.values import Object, compact, dig, obj, objects, parse, parse_body, string
from retape.store.body import Body
from retape.store.events import Event, Kind, Message, Request, Response, header, media_type
from retape.store.history import History, Split
from retape.store.items import split_body

DIALECTS = {
    "anthropic": anthropic.MESSAGES,
    "bedrock": bedrock.CONVERSE,
    "bedrock_invoke": bedrock.INVOKE,
    "cohere": cohere.V2,
    "cohere_v1": cohere.V1,
    "gemini": gemini.GENERATE_CONTENT,
    "gemini_interactions": gemini_interactions.INTERACTIONS,
    "gen_ai": gen_ai.TRACED,
    "ollama": ollama.CHAT,
    "openai_chat": openai_chat.CHAT,
    "openai_realtime": openai_responses.REALTIME,
    "openai_responses": openai_responses.RESPONSES,
    "tasks": tasks.TASKS,
}
DELTA_FIELDS = frozenset(name for dialect in DIALECTS.values() for name in dialect.delta_fields)
INDEX_FIELDS = frozenset(name for dialect in DIALECTS.values() for name in dialect.index_fields)
WRITERS = {operation: writer for dialect in DIALECTS.values() for operation, writer in dialect.writers.items()}


def read_turns(event: Event) -> list[Turn]:
    """One turn for a call of a model, several for a conversation on a WebSocket, none for anything else."""
    return _turns(event, event.request, None)


def read_turn(request: Request, response: Response | None = None) -> Turn | None:
    """None if the request is not to a model endpoint."""
    endpoint = model_endpoint(request)
    return endpoint and _turn(endpoint, request, response, None)


class TurnReader:
    """Reads as `read_turns` does, but parses a message only in the first request that has it.

    Its turns share those messages, so do not change them.
    """

    def __init__(self) -> None:
        self._history = History[SharedItem]()

    def split(self, event: Event) -> Split[SharedItem] | None:
        """The request cut into its messages. None unless it is a long one to a model."""
        body = event.request.body
        if event.kind is not Kind.MODEL or body.is_large:
            return None
        return split_body(self._history, body)

    def read(self, event: Event, split: Split[SharedItem] | None) -> list[Turn]:
        if split is None or (asked := parse_shared(split)) is None:
            return read_turns(event)
        # The endpoint and the model can be told without the messages.
        return _turns(event, replace(event.request, body=Body.of(split.outline)), asked)


def _turns(event: Event, request: Request, asked: Object | None) -> list[Turn]:
    endpoint = model_endpoint(request) if event.kind is Kind.MODEL else None
    if endpoint is None:
        return _unannounced_conversation(event) if event.kind is Kind.TOOL and event.messages else []
    if endpoint.socket and event.messages:
        return _conversation(endpoint, request, event.messages)
    return [_turn(endpoint, request, event.response, asked)]


def _unannounced_conversation(event: Event) -> list[Turn]:
    """A WebSocket to a gateway is recorded as a tool if only its messages, and not its URL, name the model."""
    for endpoint, _ in endpoints_at(event.request.method.upper(), event.request.path):
        turns = _conversation(endpoint, event.request, event.messages) if endpoint.socket else []
        if any(turn.model for turn in turns):
            return turns
    return []


def error_message(body: Any) -> str:
    """The message of an API's error document, or "" if `body` is not one."""
    error = dig(body, "error") or dig(body, 0, "error")
    if error or dig(body, "type") == "error":
        return string(error) or string(error, "message") or string(body, "message") or compact(error)
    return ""


def _turn(endpoint: Endpoint, request: Request, response: Response | None, asked: Object | None) -> Turn:
    provider = provider_at(request.origin.host) or ("ollama" if endpoint.dialect == "ollama" else None)
    turn = Turn(endpoint.operation, provider, model_asked(request), Prompt(), Reply())
    dialect = DIALECTS["tasks" if endpoint.socket else endpoint.dialect]
    turn.prompt = dialect.read_prompt(asked or obj(parse_body(request.body)))
    if response is not None and not response.body.is_large:
        turn.reply, turn.streamed = _reply(dialect, response)
    return turn


def _reply(dialect: Dialect, response: Response) -> tuple[Reply, bool]:
    data = response.body.read()
    body = parse(data)
    if response.status >= 400:
        said = error_message(body) or string(body, "message") or string(body, "detail")
        return Reply(error=said or data[:500].decode(errors="replace") or f"status {response.status}"), False
    # Gemini streams one JSON array unless it is asked for server-sent events.
    events = objects(body) if isinstance(body, list) else None
    if body is None:
        events = stream_objects(data, media_type(response.headers))
    whole = obj(body) if events is None else dialect.join_stream(events)
    reply = dialect.read_reply(whole)
    reply.error = next(filter(None, map(error_message, [whole, *(events or ())])), "")
    reply.usage = reply.usage or _bedrock_usage(response, events or [])
    if body is None and events is None and data:
        reply.summary = f"{len(data):,} bytes of {media_type(response.headers) or 'data'}"
    return reply, events is not None


def _bedrock_usage(response: Response, events: list[Object]) -> Usage | None:
    """InvokeModel counts tokens outside the model's own answer."""
    metrics = obj(events, -1, "amazon-bedrock-invocationMetrics")
    counts = [
        str(metrics.get(f"{side}TokenCount") or header(response.headers, f"x-amzn-bedrock-{side}-token-count"))
        for side in ("input", "output")
    ]
    fed, made = (int(text) if re.fullmatch("[0-9]{1,15}", text) else 0 for text in counts)
    return Usage(fed, made) if fed or made else None


def _conversation(endpoint: Endpoint, request: Request, messages: list[Message]) -> list[Turn]:
    timed = [(message.at, fields) for message in messages if (fields := obj(parse(message.data)))]
    spans: dict[str, tuple[float, float]] = {}
    asked_at = None
    for at, fields in timed:
        if fields.get("type") == "response.create":
            asked_at = at
        elif id_ := string(fields, "response", "id"):
            began = spans[id_][0] if id_ in spans else at if asked_at is None else asked_at
            spans[id_], asked_at = (began, at), None
    said = [fields for _, fields in timed]
    provider, model = provider_at(request.origin.host), model_asked(request)
    first_named = next(filter(None, (string(fields, "model") for fields in said)), None)
    turns = []
    for prompt, reply in DIALECTS[endpoint.dialect].read_conversation(said):
        prompt.continues = True
        name = model or reply.revision or first_named
        turns.append(Turn(endpoint.operation, provider, name, prompt, reply, True, spans.get(reply.id)))
    return turns
