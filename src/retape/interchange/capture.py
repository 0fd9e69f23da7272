"""The calls that each reader returns: not yet redacted or keyed, but framed as a recording would be."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from retape.interchange.source import Fields, Malformed, SourceFile
from retape.jsontext.framing import split_stream
from retape.proxy.codings import decoder
from retape.proxy.exchange import HOP_BY_HOP
from retape.store import events
from retape.store.body import Body, Chunk
from retape.store.events import (
    Ending,
    Headers,
    Kind,
    Message,
    MessageType,
    Request,
    Response,
    Role,
    Sender,
    header,
    media_type,
    without,
)
from retape.store.metadata import Header, Seal

LATEST = 1 << 33
"""No moment or duration is later or longer than this many seconds."""

_METHOD = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,64}")
_FAILURES = (
    (Ending.DNS, r"name.not.resolved|unknown.host|not known|name resolution|nodename|getaddrinfo"),
    (Ending.REFUSED, r"refused|connect call failed"),
    (Ending.TLS, r"cert|ssl|tls"),
    (Ending.ABANDONED, r"abort|cancel|client disconnected|timed?.?out"),
    (Ending.UNREACHABLE, r"unreachable|no route"),
    (Ending.CUT, r"empty.response|closed|incomplete"),
)


@dataclass(slots=True)
class ImportedCall:
    request: Request
    response: Response | None
    start: float
    """Seconds after the header's `time`."""
    end: float
    ending: Ending = Ending.COMPLETE
    detail: str = ""
    protocol: str = "http/1.1"
    messages: list[Message] = field(default_factory=list)
    role: Role = Role.STEP
    source: events.Source = events.Source.CASSETTE
    kind: Kind | None = None
    """None if the request decides."""
    seq: int | None = None
    """Its number in the cassette that it was exported from."""
    within: int | None = None
    delay: float = 0.0
    lacks: str = ""
    """What the file did not keep of it. Such a call is left out, since it could only be answered wrongly."""
    doubt: str = ""
    """Why it may not be as it happened, as the end of a sentence about it. It is imported, with a warning."""


@dataclass(slots=True)
class ImportedRun:
    header: Header
    calls: list[ImportedCall]
    seal: Seal = field(default_factory=Seal)
    invalidated: str | None = None
    """Why the cassette that was exported had been invalidated."""
    providers: set[str] = field(default_factory=set)
    """Those that the file names, beside the ones that its hosts give away."""
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def timed(cls, format_: str, calls: list[ImportedCall]) -> ImportedRun:
        """For calls whose times are seconds since the epoch."""
        began = min((call.start for call in calls), default=0.0)
        for call in calls:
            call.start, call.end = call.start - began, call.end - began
        return cls(Header(time=began, imported_from=format_), calls)


def seconds(value: float, place: str) -> float:
    if not -LATEST < value < LATEST:
        raise Malformed(f"{place} has a time that is out of range")
    return max(value, 0.0)


def request_at(fields: Fields, url_name: str, headers: Headers, body: bytes) -> Request:
    if not _METHOD.fullmatch(method := fields.get("method", str)):
        raise fields.wrong("method", "is not an HTTP method")
    try:
        request = Request.at(method.upper(), fields.get(url_name, str), headers, body)
        request.target = re.sub("[^!-~]+", lambda found: quote(found[0]), request.target)
    except ValueError:
        raise fields.wrong(url_name, "is not an http or https URL") from None
    return request


def status_of(fields: Fields, name: str) -> int:
    if not 100 <= (status := fields.get(name, int)) <= 999:
        raise fields.wrong(name, "is not an HTTP status")
    return status


def ending_of(error: str) -> Ending:
    """How a call failed, from the words of a browser or of mitmproxy."""
    return next((ending for ending, words in _FAILURES if re.search(words, error, re.IGNORECASE)), Ending.RESET)


def protocol_of(version: str) -> str:
    return "h2" if version.lower() in ("h2", "http/2", "http/2.0") else "http/1.1"


def as_recorded(call: ImportedCall, source: SourceFile | None) -> ImportedCall:
    """Undo the wire's framing and compression. Without `source`, the file holds the bodies already decoded."""
    request, response = call.request, call.response
    request.body = _decoded(request.body, request.headers, source)[0]
    if response is None:
        return call
    body, coding = _decoded(response.body, response.headers, source)
    chunked = header(response.headers, "transfer-encoding") is not None
    headers = without(response.headers, *(HOP_BY_HOP if response.status != 101 else ()))
    headers = without(headers, "content-encoding") if coding else headers
    pieces = _pieces(body, media_type(headers))
    if request.method != "HEAD" and response.status not in (101, 204, 304):
        sized = pieces is None and not chunked and header(headers, "content-length") is not None
        if not sized or call.ending is Ending.COMPLETE:
            headers = without(headers, "content-length") + [("content-length", str(body.size))] * sized
    duration = call.end - call.start
    at = min(max(response.at, 0.0), duration)
    step = (duration - at) / len(pieces) if pieces else 0.0
    chunks = [Chunk(piece, at + step * number) for number, piece in enumerate(pieces or (), 1)]
    body = Body(chunks or (Chunk(data, duration) for data, _ in body.chunks()))
    if response.status == 101 and not any(message.type is MessageType.CLOSE for message in call.messages):
        # The file does not say who closed. If the server does, a client that was about to has no cause to fail.
        call.messages.append(Message(Sender.SERVER, MessageType.CLOSE, (1000).to_bytes(2), duration))
    call.response = replace(response, headers=headers, body=body, coding=coding, at=at)
    return call


def _decoded(body: Body, headers: Headers, source: SourceFile | None) -> tuple[Body, str]:
    coding = (header(headers, "content-encoding") or "").strip().lower()
    if (decode := decoder(coding)) is None:
        return body, ""
    if source is not None:
        # Some clients decode a body before vcrpy sees it, and leave the header as it was.
        with contextlib.suppress(ValueError):
            pieces = (piece for data, _ in body.chunks() for piece in decode(data))
            body = decoded if (decoded := Body(map(Chunk, source.bounded(pieces)))).size else body
    return body, coding


def _pieces(body: Body, media: str) -> list[bytes] | None:
    """A stream's events, since no file keeps the chunks in which they came. JSONL is taken for a download."""
    return None if body.is_large or media.endswith("jsonl") else split_stream(body.read(), media)
