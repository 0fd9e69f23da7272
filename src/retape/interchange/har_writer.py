"""Writes a cassette as HAR 1.2. What HAR has no field for goes under `_retape`."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from retape.dialects.plain import as_text
from retape.jsontext.values import Object
from retape.store.body import Body
from retape.store.cassette import Cassette
from retape.store.events import Event, Headers, Message, MessageType, Response, Sender, header
from retape.terminal import progress
from retape.version import VERSION

OPCODES = {MessageType.TEXT: 1, MessageType.BINARY: 2, MessageType.CLOSE: 8}


def har_text(cassette: Cassette) -> Iterator[str]:
    """In pieces, so that only one event is in memory at a time."""
    log = {"version": "1.2", "creator": {"name": "Retape", "version": VERSION}, "_retape": run_fields(cassette)}
    yield f'{{"log": {json.dumps(log, indent=1)[:-2]},\n "entries": ['
    for number, event in enumerate(progress(cassette.events(), "exporting", len(cassette.entries))):
        yield f"{',' * bool(number)}\n{json.dumps(har_entry(event, cassette.header.time), indent=1)}"
    yield "\n]}}\n"


def run_fields(cassette: Cassette) -> Object:
    header_, seal = cassette.header, cassette.seal
    return {
        "version": cassette.format,  # so that an older Retape refuses what it would misread
        "runId": header_.run_id,
        "events": len(cassette.entries),
        "time": header_.time,
        "utcOffset": header_.utc_offset,
        "places": header_.places,
        "commit": header_.commit,
        "labels": header_.labels,
        "redact": header_.rules.get("redact", []),
        "secretVariables": header_.secret_variables,
        "importedFrom": header_.imported_from,
        "parent": header_.parent
        and {"runId": header_.parent.run_id, "digest": header_.parent.digest, "reason": header_.parent.reason},
        "invalidated": cassette.invalidated and cassette.invalidated.reason,
        "seal": seal
        and {
            "exitCode" if name == "exit_code" else name: value
            for name, value in asdict(seal).items()
            if name not in ("files", "snapshot", "credentials")
        },
    }


def har_entry(event: Event, began: float) -> Object:
    request, response = event.request, event.response
    version = "HTTP/2.0" if event.protocol == "h2" else "HTTP/1.1"
    duration = max(event.duration, 0.0)
    wait = min(response.at, duration) if response else duration
    timings = {"send": 0, "wait": round(wait * 1000, 3), "receive": round((duration - wait) * 1000, 3)}
    is_socket = response is not None and response.status == 101
    url = f"{request.origin}/{request.target.removeprefix('/')}"
    entry: Object = {
        "startedDateTime": datetime.fromtimestamp(began + event.start, UTC).isoformat(timespec="milliseconds"),
        "time": round(sum(timings.values()), 3),
        "request": {
            "method": request.method,
            "url": f"ws{url.removeprefix('http')}" if is_socket else url,
            "httpVersion": version,
            "cookies": [],
            "headers": _pairs(request.headers),
            "queryString": _pairs(parse_qsl(request.query, keep_blank_values=True)),
            "headersSize": -1,
            "bodySize": request.body.size,
        },
        "response": _response(response or Response(0), version) | ({"_error": event.detail} if event.detail else {}),
        "cache": {},
        "timings": timings,
        "comment": f"{event.seq} {event.kind} {event.operation}",
        "_retape": _extension(event),
    }
    if request.body.size:
        entry["request"]["postData"] = _content(request.body, request.headers, "_encoding")
    if event.messages:
        entry["_webSocketMessages"] = [_message(message, began + event.start) for message in event.messages]
    return entry | ({"_resourceType": "websocket"} if is_socket else {})


def _pairs(pairs: Headers) -> list[Object]:
    return [{"name": name, "value": value} for name, value in pairs]


def _response(response: Response, version: str) -> Object:
    return {
        "status": response.status,
        "statusText": response.reason,
        "httpVersion": version,
        "cookies": [],
        "headers": _pairs(response.headers),
        "content": {"size": response.body.size, **_content(response.body, response.headers, "encoding")},
        "redirectURL": header(response.headers, "location") or "",
        "headersSize": -1,
        "bodySize": response.body.size,
    }


def _content(body: Body, headers: Headers, encoding: str) -> Object:
    text = as_text(data := body.read())
    spelled = {"text": base64.b64encode(data).decode(), encoding: "base64"} if text is None else {"text": text}
    return {"mimeType": header(headers, "content-type") or "", **spelled}


def _message(message: Message, began: float) -> Object:
    is_text = message.type is MessageType.TEXT
    return {
        "type": "send" if message.sender is Sender.CLIENT else "receive",
        "time": round(began + message.at, 6),
        "opcode": OPCODES[message.type],
        "data": message.data.decode(errors="surrogateescape") if is_text else base64.b64encode(message.data).decode(),
        "_at": message.at,
    }


def _extension(event: Event) -> Object:
    fields: Object = {
        "seq": event.seq,
        "kind": event.kind,
        "source": event.source,
        "role": event.role,
        "start": event.start,
        "end": event.end,
        "ending": event.ending,
        "within": event.within,
        "delay": event.delay,
    }
    if not re.fullmatch(r"/[!\"$-~]*(?<!\?)", event.request.target):
        fields["target"] = event.request.target  # a URL would not bring it back as it was
    if response := event.response:
        chunks = [(len(data), at) for data, at in response.body.chunks()]
        fields |= {"headAt": response.at, "coding": response.coding, "trailers": _pairs(response.trailers)}
        fields |= {"chunkSizes": [size for size, _ in chunks], "chunkTimes": [at for _, at in chunks]}
    return {name: value for name, value in fields.items() if value}
