"""A server's response as one more request of the run, so that it is redacted and compared as the others are."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from retape.jsontext.framing import SSE, server_events
from retape.jsontext.values import count, obj, parse, parse_body, parse_if_json
from retape.proxy.codings import decoded_request
from retape.store.body import Body
from retape.store.events import Headers, Kind, Request, Response, Role, header, media_type
from retape.store.inbound import SERVER

if TYPE_CHECKING:
    from retape.session.recorder import Recorder

_ID_LENGTH = 8


@dataclass(frozen=True, slots=True)
class ServerResponse:
    head: Response | None
    """None if the server closed the connection without one."""
    body: Body
    """As it was sent, in its content coding."""
    cut: bool

    def as_request(self) -> Request:
        return self._described()[0]

    def write(self, recorder: Recorder, role: Role = Role.STEP) -> None:
        request, opaque = self._described()
        pending = recorder.open()
        pending.ask(request).role = role
        if self.head is not None:
            pending.answer(Response(self.head.status, [("content-type", media_type(self.head.headers))] * bool(opaque)))
            for chunk in opaque.chunks() if opaque else ():
                pending.add(chunk.data)
        else:
            pending.answer(Response(502))
        pending.close()

    def _described(self) -> tuple[Request, Body | None]:
        """The request, and the content if that has only its digest."""
        facts: dict[str, Any] = {}
        content = None
        if (head := self.head) is not None:
            content = decoded_request(self.body, header(head.headers, "content-encoding"))
            facts = {"status": head.status, **_headers(head.headers), **_content(content, media_type(head.headers))}
        if self.cut:
            facts["cut"] = True
        document = json.dumps({"kind": Kind.OUTPUT, "arguments": facts}, ensure_ascii=False)
        body = Body.of(document.encode(errors="backslashreplace"))
        request = Request("CALL", SERVER, "/response", [("content-type", "application/json")], body)
        return request, content if "sha256" in facts else None


def failure_in(described: Request) -> str | None:
    """How the response that `as_request` has described failed, if it did."""
    facts = obj(parse_body(described.body), "arguments")
    if (status := count(facts, "status")) >= 500:
        return f"had the status {status}"
    return "broke off" if facts.get("cut") else None


def _headers(headers: Headers) -> dict[str, str]:
    """Those that say what the response is. The rest, such as dates and request ids, differ in every run."""
    found = {"type": media_type(headers), "location": header(headers, "location")}
    return {name: value for name, value in found.items() if value}


def _content(body: Body, media: str) -> dict[str, Any]:
    if not body.size:
        return {}
    try:
        text = None if body.is_large else body.read().decode()
    except UnicodeDecodeError:
        text = None
    if text is None:
        digest = hashlib.sha256()
        body.feed(digest.update)
        return {"bytes": body.size, "sha256": digest.hexdigest()}
    if media == SSE and (events := list(server_events(body.read()))):
        return {"events": joined([{"event": name, "data": parse_if_json(data)} for name, data in events])}
    if isinstance(document := parse(text), dict | list):
        return {"json": document}
    if "json" in media:
        return {"events": joined([{"data": parse_if_json(line)} for line in text.splitlines()])}
    return {"text": text}


def joined(events: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Merge each series of like events into one, whose text is the whole of theirs.

    A server streams a model's text in pieces. Redaction must see a secret whole, and then cuts the pieces elsewhere.
    """
    merged = []
    for _, group in itertools.groupby(events, lambda event: (event.get("event"), _shape(event["data"]))):
        series = list(group)
        event = {name: value for name, value in _merge(series).items() if value or name == "data"}
        alike = len(series) > 1 and all(each == series[0] for each in series)
        merged.append(event | {"times": len(series)} if alike else event)
    return merged


def _shape(value: Any) -> Any:
    if isinstance(value, dict):
        # Streams name the kind of an event in a member, as well as in its `event:` line.
        return {name: each if name == "type" else _shape(each) for name, each in value.items()}
    return [_shape(each) for each in value] if isinstance(value, list) else type(value)


def _merge(values: Sequence[Any]) -> Any:
    """Merge values of one shape."""
    first = values[0]
    if all(each == first for each in values):
        return first
    if isinstance(first, dict):
        return {name: _merge([each[name] for each in values]) for name in first}
    if isinstance(first, list):
        return [_merge(column) for column in zip(*values, strict=True)]
    if not isinstance(first, str) or _are_ids(values):
        return list(values)
    return "".join(values)


def _are_ids(texts: Sequence[str]) -> bool:
    """Ids and times stay apart, so that each can be tolerated. Unlike pieces of text, they have one length."""
    return len(texts[0]) >= _ID_LENGTH and all(len(text) == len(texts[0]) and not text.isalpha() for text in texts)
