"""Reads HAR files from browsers and proxies, and Retape's own exports, which keep chunks, failures and order."""

from __future__ import annotations

import base64
import contextlib
import itertools
import re
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlencode

from retape.interchange.capture import (
    ImportedCall,
    ImportedRun,
    as_recorded,
    ending_of,
    protocol_of,
    request_at,
    seconds,
    status_of,
)
from retape.interchange.har_writer import OPCODES
from retape.interchange.source import Fields, SourceFile
from retape.jsontext.values import parse
from retape.matching.traces import TRACE
from retape.proxy.codings import decoder
from retape.store.body import Body, Chunk
from retape.store.events import Ending, Headers, Kind, Message, MessageType, Response, Role, Sender, Source, header
from retape.store.framing import FORMATS
from retape.store.metadata import Header, Parent, Seal

_TYPES = {opcode: type_ for type_, opcode in OPCODES.items()}
_ASKED_BY_CODE = ("", "xhr", "fetch", "websocket", "eventsource")
"""Other resources are what a browser loads by itself, so replay does not require them."""
_CHARSET = re.compile(r'charset="?([\w-]{1,40})', re.IGNORECASE)
_SCHEME = re.compile(r"(?!(?:https?|wss?):)[a-z][a-z0-9+.-]*:", re.IGNORECASE)

_EMPTY_UPLOAD = re.compile(rb'filename="[^"\r\n]{1,999}"\r\n(?:[^\r\n]{1,999}\r\n){0,9}\r\n\r\n--')
_REPLACEMENT = "\ufffd".encode()

_DAY = 86400
_EMPTY_WHEN_CODED = 32
"""No content coding takes more bytes than this for an empty body."""
_BYTE_ORDER_MARK = 3


class _HarFile(NamedTuple):
    source: SourceFile | None
    creator: str = ""
    """The name of the tool that saved it, in lower case."""


def read_har(log: Fields, source: SourceFile) -> ImportedRun:
    file = _HarFile(source, log.child("creator").text("name").lower())
    calls = [_har_call(entry, file) for entry in log.children("entries") if _crossed_the_wire(entry)]
    return ImportedRun.timed("har", calls)


def _pairs(holder: Fields, name: str) -> Headers:
    return [
        (pair.get("name", str), str(pair.values["value"]) if "value" in pair else "") for pair in holder.children(name)
    ]


def _content_of(holder: Fields, encoding: str = "utf-8") -> bytes:
    spelling = (holder.text("encoding") or holder.text("_encoding")).lower()
    if spelling == "base64":
        return holder.decoded("text")
    if spelling == "hex" or holder.values.get("_isBinary"):  # Polly.js before version 6
        try:
            return bytes.fromhex(holder.text("text"))
        except ValueError:
            raise holder.wrong("text", "is not hexadecimal") from None
    return _encoded(holder, "text", encoding)


def _polly_pieces(content: Fields, coding: str, source: SourceFile) -> bytes | None:
    """Under node:http, Polly.js saves a compressed body as a JSON list of its chunks. Under fetch, the plain body.

    So a list is taken for chunks only if they decompress.
    """
    text, decode = content.text("text"), decoder(coding)
    pieces = parse(text, None) if text.startswith('["') else None
    if not isinstance(pieces, list) or not pieces or not all(isinstance(piece, str) for piece in pieces):
        return None
    with contextlib.suppress(ValueError):
        is_base64 = content.text("encoding") == "base64"
        data = b"".join(base64.b64decode(each, validate=True) if is_base64 else bytes.fromhex(each) for each in pieces)
        body = b"".join(source.bounded(decode(data))) if decode else b""
        if body or data.startswith(b"\x1f\x8b"):
            return body
    return None


def _socket_messages(entry: Fields, began: float) -> list[Message]:
    return [
        Message(
            Sender.CLIENT if each.text("type") == "send" else Sender.SERVER,
            type_,
            _encoded(each, "data", "utf-8") if type_ is MessageType.TEXT else each.decoded("data"),
            seconds(each.number("_at", _epoch_seconds(each.number("time")) - began), each.path),
        )
        for each in entry.children("_webSocketMessages")
        if (type_ := _TYPES.get(each.get("opcode", int, 1)))
    ]


def _epoch_seconds(moment: float) -> float:
    return moment / 1000 if moment > 1e11 else moment


def _encoded(holder: Fields, name: str, encoding: str) -> bytes:
    text = holder.text(name)
    for attempt in (encoding, "utf-8"):
        with contextlib.suppress(ValueError, LookupError):
            return text.encode(attempt, "surrogateescape")
    return text.encode(errors="surrogatepass")


def _crossed_the_wire(entry: Fields) -> bool:
    """Browsers also list data: and blob: URLs, and proxies list their tunnels."""
    request = entry.child("request")
    return request.text("method") != "CONNECT" and not _SCHEME.match(request.text("url"))


def _headers(side: Fields) -> Headers:
    """Less HTTP/2's pseudo-headers. Firefox joins a repeated header with line breaks."""
    return [(name, line) for name, value in _pairs(side, "headers") if name[:1] != ":" for line in value.split("\n")]


def _body(holder: Fields, headers: Headers, file: _HarFile) -> bytes | None:
    """None if it was saved as a file of its own, which is not there."""
    if (name := holder.text("_file") or holder.text("_sha1")) and not holder.text("text"):
        return file.source.attachment(name) if file.source else None
    content_type, coding = header(headers, "content-type") or "", header(headers, "content-encoding")
    if coding and file.source and (body := _polly_pieces(holder, coding.strip().lower(), file.source)) is not None:
        return body
    if "polly" in file.creator:
        return _content_of(holder)
    if "mitmproxy" in file.creator:
        from retape.proxy.flows import text_encoding

        encoding = text_encoding(content_type, holder.text("text"))
    else:
        encoding = found[1] if (found := _CHARSET.search(content_type)) else "utf-8"
    # These two are no character sets, and the first takes quadratic time.
    return _content_of(holder, "utf-8" if re.search("puny|idna", encoding, re.IGNORECASE) else encoding)


def _started(entry: Fields) -> float:
    try:
        return seconds(datetime.fromisoformat(entry.get("startedDateTime", str)).timestamp(), entry.path)
    except (ValueError, OverflowError):
        raise entry.wrong("startedDateTime", "is not an ISO 8601 time") from None


def _har_call(entry: Fields, file: _HarFile) -> ImportedCall:
    sent, got = entry.child("request"), entry.child("response")
    posted, headers = sent.child("postData"), _headers(sent)
    saved = _body(posted, headers, file)
    body = saved or b""
    if not body and "urlencoded" in posted.text("mimeType"):
        body = urlencode(_pairs(posted, "params"), safe="%+", errors="replace").encode()
    if body and posted.text("mimeType") and not headers:
        headers.append(("content-type", posted.text("mimeType")))
    start = _started(entry)
    call = ImportedCall(
        request_at(sent, "url", headers, body), None, start, start + seconds(entry.number("time") / 1000, entry.path)
    )
    call.protocol = protocol_of(sent.text("httpVersion"))
    call.detail = got.text("_error") or got.text("_failureText")
    if got.get("status", int, 0) > 0:
        call.response = _response(entry, call, file)
        call.messages = _socket_messages(entry, start)
        call.end = max([call.end, *(start + message.at for message in call.messages)])
    else:
        call.ending = ending_of(call.detail or "aborted")
        call.doubt = "" if call.detail else "had no answer when the file was saved, so it gets none in replay"
    if not body and (saved is None or _declares_body(sent, headers) or any(posted.children("params"))):
        call.lacks = "request body"
    elif _lost_upload(body, headers):
        call.lacks = "uploaded file"
    elif _is_short(body, headers):
        call.doubt = "has less of its request body than was sent"
    preflight = header(headers, "access-control-request-method") is not None
    if preflight or entry.text("_resourceType") not in _ASKED_BY_CODE or entry.values.get("_fromCache"):
        call.role = Role.OPTIONAL
    return as_recorded(call, None)


def _length(headers: Headers) -> int | None:
    text = (header(headers, "content-length") or "").strip()
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else None


def _declares_body(side: Fields, headers: Headers) -> bool:
    return side.number("bodySize") > 0 or bool(_length(headers))


def _lost_upload(body: bytes, headers: Headers) -> bool:
    """Chrome leaves a file's content out of a form. Playwright saves bytes as text, which replaces some."""
    length = _length(headers)
    return length != len(body) and bool(_EMPTY_UPLOAD.search(body) or (length and _REPLACEMENT in body))


def _is_short(body: bytes, headers: Headers, size: float = 0) -> bool:
    """Browsers cut long bodies. `size` is the decoded length that the file states."""
    length = None if header(headers, "content-encoding") else _length(headers)
    return bool(body) and len(body) + _BYTE_ORDER_MARK < max(length or 0, size)


def _lost_response(content: Fields, headers: Headers, file: _HarFile) -> bool:
    """For a response that is empty in the file: whether anything says that it had content."""
    by_mitmproxy, length = "mitmproxy" in file.creator, _length(headers)
    size = content.number("size") + (content.number("compression") if by_mitmproxy else 0)
    if size > 0 or (length or 0) > (_EMPTY_WHEN_CODED if header(headers, "content-encoding") else 0):
        return True
    streamed = header(headers, "transfer-encoding") or "event-stream" in content.text("mimeType")
    if by_mitmproxy:
        return bool(streamed)
    if "polly" in file.creator:  # It saves every body, and has no `text` for an empty one.
        return False
    # Playwright leaves the size at -1 until the body has come.
    return length is None and "text" not in content and "_file" not in content and bool(streamed or size < 0)


def _response(entry: Fields, call: ImportedCall, file: _HarFile) -> Response:
    got = entry.child("response")
    status, headers, content = status_of(got, "status"), _headers(got), got.child("content")
    saved = _body(content, headers, file)
    body = saved or b""
    if not headers and content.text("mimeType"):
        headers.append(("content-type", content.text("mimeType")))
    if call.request.method == "HEAD" or status in (101, 204, 304):
        body = b""
    elif not body:
        lost = saved is None or (call.detail and _length(headers) != 0) or _lost_response(content, headers, file)
        if lost and not 300 <= status < 400:  # browsers keep no body of a redirect, and no client reads it
            call.lacks = "response body"
    elif file.source and body.startswith(b"\x1f\x8b") and _length(headers) == len(body):
        # Some proxies save it as it crossed the wire.
        if decode := decoder((header(headers, "content-encoding") or "").strip().lower()):
            with contextlib.suppress(ValueError):
                body = b"".join(file.source.bounded(decode(body)))
    elif call.detail and _length(headers) != len(body):
        call.ending, call.doubt = ending_of(call.detail), "broke off during its response, and does so in replay"
    # Polly.js never cuts a body, and its sizes are often stale.
    elif "polly" not in file.creator and _is_short(
        body, headers, 0 if "mitmproxy" in file.creator else content.number("size")
    ):
        call.doubt = "has less of its response body than was received"
    receiving = seconds(entry.child("timings").number("receive") / 1000, entry.path)
    return Response(status, headers, Body.of(body), got.text("statusText"), at=call.end - call.start - receiving)


def read_own(run: Fields, entries: Iterable[Fields], format_: str) -> ImportedRun:
    if run.get("version", int) > max(FORMATS):
        raise run.wrong("version", "is from a newer Retape than this one")
    parent, sealed = run.child("parent"), run.child("seal")
    header = Header(
        time=seconds(run.number("time"), run.path),
        utc_offset=max(min(run.get("utcOffset", int, 0), _DAY - 1), 1 - _DAY),
        rules={"redact": [rule.values for rule in run.children("redact")]},
        places=run.texts("places"),
        commit=run.optional("commit", str),
        labels=run.texts("labels"),
        secret_variables=run.texts("secretVariables"),
        parent=Parent(*map(parent.text, ("runId", "digest", "reason"))) if parent.values else None,
        imported_from=TRACE if run.text("importedFrom") == TRACE else format_,
        format=max(run.get("version", int), 1),
    )
    seal = Seal(
        command=sealed.items("command", str),
        exit_code=sealed.optional("exitCode", int),
        duration=seconds(sealed.number("duration"), sealed.path),
        unrecorded=sealed.items("unrecorded", str),
        refused=[port for port in sealed.items("refused", int) if 0 < port < 1 << 16],
    )
    calls = [_own_call(entry) if "_retape" in entry else _added(entry, header.time) for entry in entries]
    return ImportedRun(header, calls, seal, run.optional("invalidated", str))


def _added(entry: Fields, began: float) -> ImportedCall:
    """An entry that was put into the file after the export."""
    call = _har_call(entry, _HarFile(None))
    call.start, call.end = max(call.start - began, 0.0), max(call.end - began, 0.0)
    return call


def _own_call(entry: Fields) -> ImportedCall:
    own, sent, got = entry.child("_retape"), entry.child("request"), entry.child("response")
    request = request_at(sent, "url", _pairs(sent, "headers"), _content_of(sent.child("postData")))
    request.method = sent.text("method")
    request.target = own.text("target") or request.target
    start, end, delay = (seconds(own.number(name), own.path) for name in ("start", "end", "delay"))
    return ImportedCall(
        request,
        _own_response(got, own) if got.get("status", int, 0) else None,
        start,
        max(start, end),
        ending=own.choice("ending", Ending.COMPLETE),
        detail=got.text("_error"),
        protocol=protocol_of(sent.text("httpVersion")),
        messages=_socket_messages(entry, 0.0),
        role=own.choice("role", Role.STEP),
        source=own.choice("source", Source.CASSETTE),
        kind=own.choice("kind", Kind.TOOL),
        seq=own.optional("seq", int),
        within=own.optional("within", int),
        delay=delay,
    )


def _own_response(got: Fields, own: Fields) -> Response:
    data, at = _content_of(got.child("content")), seconds(own.number("headAt"), own.path)
    sizes = own.items("chunkSizes", int)
    times = [
        seconds(Fields({"chunkTimes": each}, own.path).number("chunkTimes"), own.path)
        for each in own.get("chunkTimes", list, [])
    ]
    body = Body.of(data, at)
    # A body that was edited in the file no longer fits its chunks.
    if sum(sizes) == len(data) and len(sizes) == len(times) and min(sizes, default=0) > 0:
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        body = Body(Chunk(data[start:end], time) for (start, end), time in zip(bounds, times, strict=True))
    headers, reason = _pairs(got, "headers"), got.text("statusText")
    return Response(status_of(got, "status"), headers, body, reason, _pairs(own, "trailers"), own.text("coding"), at)
