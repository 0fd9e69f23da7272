"""Taking out of a run what a behaviour-only case does not need: prompts, inputs, headers and unused text in answers."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

from retape.dialects.plain import as_text
from retape.jsontext.editor import edit_json, leaves
from retape.jsontext.framing import SSE, split_stream
from retape.jsontext.paths import Steps
from retape.jsontext.values import parse_body, parse_if_json
from retape.matching.headers import varied_by
from retape.matching.keys import Keyer
from retape.store.body import Body, Chunk
from retape.store.cassette import Cassette
from retape.store.events import Event, Kind, Role, media_type
from retape.store.inbound import SERVER

STRIPPED = "stripped"
"""Stands in for a text, and is the label of a cassette that has been stripped."""

_NOT_PROMPT = ("model", "stream", "tools", "toolConfig", "functions")
_MOST_RUNS = 40


def spare_fields(cassette: Cassette, output: str, passes_without: Callable[[set[str]], bool]) -> set[str]:
    """The names of the fields in tools' answers whose text the case passes without, found by trying."""
    used = _used_text(cassette) + output
    names = {
        _field(steps)
        for event in cassette.events()
        for steps, value in leaves(_answer_text(event) or "")
        if _is_spare(value, used)
    }
    spare: set[str] = set()
    untried = [sorted(names)] if names else []
    for _ in range(_MOST_RUNS):
        if not untried:
            break
        batch = untried.pop(0)
        if passes_without(spare | set(batch)):
            spare |= set(batch)
        elif len(batch) > 1:
            untried += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    return spare


def stripped(
    cassette: Cassette, output: str, fields: Collection[str], keyer: Keyer, match_headers: Collection[str]
) -> Iterator[Event]:
    used = _used_text(cassette) + output
    named = {"accept-encoding", *(name.lower() for name in match_headers)}
    models = [entry for entry in cassette.entries if entry.kind is Kind.MODEL and entry.role is not Role.KEPT]
    kept = [entry for entry in cassette.entries if entry.role is not Role.KEPT or entry.origin == SERVER]
    numbers = {entry.seq: number for number, entry in enumerate(kept, 1)}

    def blank(steps: Steps, value: Any) -> str | None:
        return f'"{STRIPPED}"' if _field(steps) in fields and _is_spare(value, used) else None

    for entry in kept:
        event = entry.event()
        needed = named | (varied_by(event.response) & keyer.headers.others(event.request.headers).keys())
        headers = [pair for pair in event.request.headers if pair[0] in keyer.headers or pair[0].lower() in needed]
        request = replace(event.request, headers=headers)
        # Only their prompts tell apart the calls that were made side by side.
        overlaps = (each is not entry and each.start < entry.end and entry.start < each.end for each in models)
        if entry.kind is Kind.MODEL and request.origin.scheme != "retape" and not any(overlaps):
            request.body = _without_prompt(request.body)
        if event.response and (text := _answer_text(event)) and (edited := edit_json(text, blank)) != text:
            data = edited.encode()
            pieces = (media_type(event.response.headers) == SSE and split_stream(data, SSE)) or [data]
            event.response.body = Body(Chunk(piece, event.response.at) for piece in pieces)
        within = numbers.get(event.within or 0)
        yield replace(event, seq=numbers[event.seq], within=within, request=request, keys=keyer.keys(request))


def _field(steps: Steps) -> str:
    return next((step for step in reversed(steps) if isinstance(step, str)), "")


def _is_spare(value: Any, used: str) -> bool:
    if not isinstance(parse_if_json(value), str):
        return False
    return value not in used and json.dumps(value)[1:-1] not in used


def _text(body: Body) -> str | None:
    return None if body.is_large else as_text(body.read())


def _answer_text(event: Event) -> str | None:
    editable = event.kind is not Kind.MODEL and event.role is Role.STEP and event.response is not None
    return _text(event.response.body) if editable and event.response else None


def _used_text(cassette: Cassette) -> str:
    """What stays in any case: the requests to tools, and the models' answers."""
    pieces = []
    for event in cassette.events():
        if event.role is not Role.KEPT and event.kind is not Kind.MODEL:
            pieces += [event.request.target, _text(event.request.body)]
        elif event.role is not Role.KEPT and event.response:
            pieces.append(_text(event.response.body))
    return "\n".join(filter(None, pieces))


def _without_prompt(body: Body) -> Body:
    """Each field keeps its name and type, by which the endpoint is known."""
    fields = parse_body(body)
    if not isinstance(fields, dict):
        return body
    emptied = {
        name: type(value)() if name not in _NOT_PROMPT and isinstance(value, str | list | dict) else value
        for name, value in fields.items()
    }
    return Body.of(json.dumps(emptied).encode())
