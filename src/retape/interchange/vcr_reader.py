"""vcrpy's cassettes, as its YAML and JSON serializers write them."""

from __future__ import annotations

import json
import time
from email.utils import parsedate_to_datetime
from typing import Any

from retape.interchange.capture import LATEST, ImportedCall, ImportedRun, as_recorded, request_at, status_of
from retape.interchange.fields import Fields
from retape.interchange.source import SourceFile
from retape.store.body import Body
from retape.store.events import Headers, Response, header

_STEP = 0.1
"""vcrpy keeps no times, so calls follow one another: this long each, or as their Date headers say."""


def read_vcr(document: Fields, source: SourceFile) -> ImportedRun:
    calls = [_call(interaction) for interaction in document.children("interactions")]
    dates = [_date(call) for call in calls]
    now = next(filter(None, dates), time.time())
    for call, date in zip(calls, dates, strict=True):
        call.start = max(now, date)
        call.end, now = call.start + _STEP / 2, call.start + _STEP
    return ImportedRun.timed("vcrpy", [as_recorded(call, source) for call in calls])


def _call(interaction: Fields) -> ImportedCall:
    sent, got = interaction.child("request"), interaction.child("response")
    headers = _headers(sent)
    if isinstance(sent.values.get("body"), dict) and header(headers, "content-type") is None:
        headers.append(("content-type", "application/json"))  # aiohttp's json=, which it spells after vcrpy looked
    request = request_at(sent, "uri", headers, _content(sent, "body"))
    if "status_code" in got:  # httpx, before vcrpy 6
        response = Response(status_of(got, "status_code"), _headers(got), Body.of(_content(got, "content")))
    else:
        status = got.child("status")
        content = _content(got if "parsed_body" in got else got.child("body"), "string")
        response = Response(status_of(status, "code"), _headers(got), Body.of(content), status.text("message"))
    return ImportedCall(request, response, 0.0, 0.0)


def _headers(side: Fields) -> Headers:
    headers = side.child("headers")
    return [(_text(name), _text(value)) for name, values in headers.values.items() for value in _flat(values)]


def _flat(values: Any) -> list[Any]:
    return [inner for value in values for inner in _flat(value)] if isinstance(values, list) else [values]


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else "" if value is None else str(value)


def _content(holder: Fields, name: str) -> bytes:
    """Suites with a serializer of their own often keep JSON as `parsed_body`, to make it readable."""
    parsed = "parsed_body" in holder
    value = holder.values.get(name := "parsed_body" if parsed else name)
    try:
        if parsed or not all(isinstance(piece, str | bytes | None) for piece in _flat(value)):
            return json.dumps(value).encode()
        return b"".join(piece.encode() if isinstance(piece, str) else piece or b"" for piece in _flat(value))
    except (TypeError, ValueError):
        raise holder.wrong(name, "is not text, bytes or JSON") from None


def _date(call: ImportedCall) -> float:
    try:
        moment = parsedate_to_datetime(header(call.response.headers if call.response else [], "date") or "").timestamp()
    except (ValueError, OverflowError):
        return 0.0
    return moment if 0 < moment < LATEST else 0.0
