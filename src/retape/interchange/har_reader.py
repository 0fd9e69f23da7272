"""Reads HAR files from browsers and proxies, and Retape's own exports, which keep chunks, failures and order."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable
from datetime import datetime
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
from retape.interchange.source import Fields
from retape.matching.traces import TRACE
from retape.store.body import Body, Chunk
from retape.store.cassette import Header, Parent, Seal
from retape.store.events import Ending, Headers, Kind, Message, MessageType, Response, Role, Sender, Source, header
from retape.store.framing import FORMATS

_TYPES = {opcode: type_ for type_, opcode in OPCODES.items()}
_ASKED_BY_CODE = ("", "xhr", "fetch", "websocket", "eventsource")
"""Other resources are what a browser loads by itself, so replay does not require them."""
_CHARSET = re.compile(r'charset="?([\w-]{1,40})', re.IGNORECASE)
_SCHEME = re.compile(r"(?!(?:https?|wss?):)[a-z][a-z0-9+.-]*:", re.IGNORECASE)

_DAY = 86400


def read_har(log: Fields) -> ImportedRun:
    by_mitmproxy = "mitmproxy" in log.child("creator").text("name").lower()
    calls = [_har_call(entry, by_mitmproxy) for entry in log.children("entries") if _crossed_the_wire(entry)]
    return ImportedRun.timed("har", calls)


def _pairs(holder: Fields, name: str) -> Headers:
    return [(pair.get("name", str), str(pair.values.get("value") or "")) for pair in holder.children(name)]


def _content_of(holder: Fields, encoding: str = "utf-8") -> bytes:
    if "base64" in (holder.text("encoding"), holder.text("_encoding")):
        return holder.decoded("text")
    return _encoded(holder, "text", encoding)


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


def _body(holder: Fields, headers: Headers, by_mitmproxy: bool) -> bytes:
    content_type = header(headers, "content-type") or ""
    if by_mitmproxy:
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


def _har_call(entry: Fields, by_mitmproxy: bool = False) -> ImportedCall:
    sent, got = entry.child("request"), entry.child("response")
    posted, headers = sent.child("postData"), _headers(sent)
    body = _body(posted, headers, by_mitmproxy)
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
        call.response = _response(entry, call, by_mitmproxy)
        call.messages = _socket_messages(entry, start)
        call.end = max([call.end, *(start + message.at for message in call.messages)])
    else:
        call.ending = ending_of(call.detail or "aborted")
    if not body and _declares_body(sent, headers):
        call.lacks = "request body"
    preflight = header(headers, "access-control-request-method") is not None
    if preflight or entry.text("_resourceType") not in _ASKED_BY_CODE or entry.values.get("_fromCache"):
        call.role = Role.OPTIONAL
    return as_recorded(call, None)


def _declares_body(side: Fields, headers: Headers) -> bool:
    return side.number("bodySize") > 0 or (header(headers, "content-length") or "0").strip() != "0"


def _response(entry: Fields, call: ImportedCall, by_mitmproxy: bool) -> Response:
    got = entry.child("response")
    status, headers, content = status_of(got, "status"), _headers(got), got.child("content")
    body = _body(content, headers, by_mitmproxy)
    if not headers and content.text("mimeType"):
        headers.append(("content-type", content.text("mimeType")))
    if call.request.method == "HEAD" or status in (101, 204, 304):
        body = b""
    elif not body and not 300 <= status < 400:  # browsers keep no body of a redirect, and no client reads it
        streamed = header(headers, "transfer-encoding") or "event-stream" in content.text("mimeType")
        size = content.number("size") + (content.number("compression") if by_mitmproxy else 0)
        declared = header(headers, "content-encoding") is None and _declares_body(Fields({}), headers)
        if size > 0 or declared or (streamed and (by_mitmproxy or "text" not in content)):
            call.lacks = "response body"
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
    call = _har_call(entry)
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
