"""The ways in which a fork changes one answer."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field, replace
from typing import Any

from retape.dialects.plain import as_text
from retape.errors import InputError
from retape.jsontext.editor import edit_json, leaves
from retape.jsontext.framing import split_stream
from retape.jsontext.paths import JsonPath, Steps, spell
from retape.jsontext.values import obj, parse
from retape.proxy.exchange import phrase
from retape.redaction.redactor import Redactor, answerer
from retape.store.body import Body, Chunk
from retape.store.events import Ending, Event, Headers, Response, Source, header, media_type, without

_ABOUT_THE_BODY = (
    "etag", "digest", "content-digest", "repr-digest", "content-md5", "content-range", "x-amz-crc32", "x-goog-hash",
    *(f"x-amz-checksum-{name}" for name in ("crc32", "crc32c", "crc64nvme", "sha1", "sha256")),
)  # fmt: skip
_ABOUT_THE_STATUS = ("x-should-retry", "x-amzn-errortype")


@dataclass(frozen=True, slots=True)
class AnswerChange:
    status: int | None = None
    headers: Headers = field(default_factory=list)
    body: bytes | None = None
    fields: list[tuple[JsonPath, str]] = field(default_factory=list)
    """Each new value is JSON, or else text."""
    delay: float = 0.0
    cut: str | None = None
    """A number of chunks, or a share of the bytes such as `50%`."""
    reset: bool = False

    @property
    def rewrites(self) -> bool:
        return bool(self.status or self.headers or self.body is not None or self.fields)


def changed(event: Event, change: AnswerChange, redactor: Redactor) -> Event:
    _check_fits(event, change)
    new = replace(event, source=Source.FIXTURE, accepted=False)
    if change.rewrites:
        new.response = redactor.response(_rewritten(event, change), answerer(event))
        if event.response is None or change.body is not None or event.messages:
            new.ending, new.detail, new.messages = Ending.COMPLETE, "", []
    if change.cut is not None:
        _cut(new, change.cut)
    elif change.reset:
        new.response, new.messages = None, []
    if change.cut is not None or change.reset:
        new.ending, new.detail = Ending.RESET if change.reset else Ending.CUT, "made by a fork"
    if change.delay:
        _delay(new, change.delay)
    return new


def _check_fits(event: Event, change: AnswerChange) -> None:
    step = f"step {event.seq}"
    if event.request.origin.scheme == "retape" and (change.status or change.headers or change.cut or change.reset):
        raise InputError(
            f"{step} is a function call, which has no status, headers or connection. "
            "Use --body, --set or --delay; docs/regression.md shows how to make it raise."
        )
    if event.messages and change.rewrites and not change.status:
        raise InputError(
            f"{step} is a conversation of messages. Use --cut, --reset or --delay, or refuse it with --status."
        )
    if event.response is None and change.rewrites and change.status is None and change.body is None:
        raise InputError(f"{step} got no answer when it was recorded. Give it one with --status or --body.")
    if change.reset and change.rewrites and change.cut is None:
        raise InputError("--reset alone leaves no answer to change. Add --cut to send a part of it first.")


def _rewritten(event: Event, change: AnswerChange) -> Response:
    old = event.response or Response(200, [("content-length", "0")], at=event.duration)
    new = replace(old)
    if change.status is not None:
        new.status, new.reason = change.status, phrase(change.status)
        new.headers = without(new.headers, *_ABOUT_THE_STATUS)
        if event.messages:
            new.headers, new.trailers = [("content-length", "0")], []
    data = change.body
    if data is not None and event.request.origin.scheme == "retape":
        data = _enveloped(data)
        new.status = 500 if "error" in obj(parse(data)) else 200
    if change.fields:
        data = _with_fields(data if data is not None else _whole(old.body, event.seq), change.fields, event.seq)
    if (
        change.body is not None
        and isinstance(parse(change.body), dict | list)
        and "json" not in media_type(new.headers)
    ):
        new.headers = [*without(new.headers, "content-type"), ("content-type", "application/json")]
    if data is not None:
        new.headers = without(new.headers, *_ABOUT_THE_BODY)
        new.body = Body(Chunk(piece, old.at) for piece in _pieces(data, new.headers))
        if header(new.headers, "content-length") is not None:
            new.headers = [*without(new.headers, "content-length"), ("content-length", str(new.body.size))]
    new.headers = without(new.headers, *(name.lower() for name, _ in change.headers)) + change.headers
    return new


def _as_json(text: str) -> str:
    try:
        json.loads(text, parse_constant=int)
    except (ValueError, RecursionError):
        return json.dumps(text, ensure_ascii=False)
    return text.replace("\r", " ").replace("\n", " ")


def _enveloped(data: bytes) -> bytes:
    """A function's answer is `{"result": …}` or `{"error": …}`."""
    if obj(parse(data)).keys() in ({"result"}, {"error"}):
        return data
    return b'{"result": %b}' % _as_json(data.decode(errors="replace")).encode()


def _whole(body: Body, seq: int) -> bytes:
    if body.is_large:
        raise InputError(f"the answer at step {seq} is too large to edit. Replace it with --body-file.")
    return body.read()


def _with_fields(data: bytes, fields: list[tuple[JsonPath, str]], seq: int) -> bytes:
    text = as_text(data) or ""
    for path, value in fields:
        text = _with_field(text, path, _as_json(value), seq)
    return text.encode(errors="replace")


def _with_field(text: str, path: JsonPath, value: str, seq: int) -> str:
    hits: list[Steps] = []

    def put(steps: Steps, _old: Any) -> str | None:
        if not path.matches(steps):
            return None
        hits.append(steps)
        return value

    edited = edit_json(text, put)
    if hits:
        return edited
    known = list(dict.fromkeys(spell(steps) for steps, _ in leaves(text)))
    if not known:
        raise InputError(f"the answer at step {seq} has no JSON fields. Replace it with --body.")
    near = [name for name in known if path.last_name and name.endswith(path.last_name)] or known
    raise InputError(f"the answer at step {seq} has no field {path.text}. It has: {', '.join(near[:8])}.")


def _pieces(data: bytes, headers: Headers) -> list[bytes]:
    return split_stream(data, media_type(headers)) or [data]


def _cut(event: Event, cut: str) -> None:
    response = event.response
    if response is None:
        raise InputError(f"step {event.seq} got no answer, so there is none to cut. Use --reset.")
    share = int(cut[:-1]) / 100 if cut.endswith("%") else None
    if event.messages:
        keep = int(cut) if share is None else math.floor(len(event.messages) * share)
        event.messages = _fewer(event.messages, keep, "messages", event.seq)
        body = Body()
    elif share is not None:
        body, left = Body(), math.floor(response.body.size * share)
        for data, at in response.body.chunks():
            body.append(data[: left - body.size], at)
    else:
        chunks = list(response.body.chunks())
        if len(pieces := _pieces(_whole(response.body, event.seq), response.headers)) > 1:
            chunks = [Chunk(piece, response.at) for piece in pieces]
        body = Body(_fewer(chunks, int(cut), "chunks", event.seq))
    event.response = replace(response, body=body, trailers=[])


def _fewer[T](items: list[T], keep: int, noun: str, seq: int) -> list[T]:
    if keep >= len(items):
        raise InputError(
            f"--cut {keep} would cut nothing: the number of {noun} at step {seq} is {len(items)}. "
            "Give a smaller number, or a share such as 50%."
        )
    return items[:keep]


def _delay(event: Event, seconds: float) -> None:
    event.delay += seconds
    event.end += seconds
    event.messages = [message._replace(at=message.at + seconds) for message in event.messages]
    if response := event.response:
        body = Body(Chunk(data, at + seconds) for data, at in response.body.chunks())
        event.response = replace(response, body=body, at=response.at + seconds)
