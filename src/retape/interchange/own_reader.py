"""Retape's own exports, which come back as they were: chunks, failures, order and placeholders."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from retape.interchange.capture import ImportedCall, ImportedRun, protocol_of, request_at, seconds, status_of
from retape.interchange.fields import Fields
from retape.interchange.har_reader import content_of, har_call, pairs, socket_messages
from retape.interchange.har_writer import EXTENSION
from retape.matching.traces import TRACE
from retape.store.body import Body, Chunk
from retape.store.cassette import Header, Parent, Seal
from retape.store.events import Ending, Kind, Response, Role, Source

_DAY = 86400


def read_own(run: Fields, entries: Iterable[Fields], format_: str) -> ImportedRun:
    if run.get("version", int) > EXTENSION:
        raise run.wrong("version", "is from a newer Retape than this one")
    parent, sealed = run.child("parent"), run.child("seal")
    header = Header(
        time=seconds(run.number("time"), run.path),
        utc_offset=max(min(run.get("utcOffset", int, 0), _DAY - 1), 1 - _DAY),
        rules={"redact": [rule.values for rule in run.children("redact")]},
        commit=run.optional("commit", str),
        labels=run.texts("labels"),
        secret_variables=run.texts("secretVariables"),
        parent=Parent(*map(parent.text, ("runId", "digest", "reason"))) if parent.values else None,
        imported_from=TRACE if run.text("importedFrom") == TRACE else format_,
    )
    seal = Seal(
        command=sealed.items("command", str),
        exit_code=sealed.optional("exitCode", int),
        duration=seconds(sealed.number("duration"), sealed.path),
        unrecorded=sealed.items("unrecorded", str),
        refused=[port for port in sealed.items("refused", int) if 0 < port < 1 << 16],
    )
    calls = [_call(entry) if "_retape" in entry else _added(entry, header.time) for entry in entries]
    return ImportedRun(header, calls, seal, run.optional("invalidated", str))


def _added(entry: Fields, began: float) -> ImportedCall:
    """An entry that was put into the file after the export."""
    call = har_call(entry)
    call.start, call.end = max(call.start - began, 0.0), max(call.end - began, 0.0)
    return call


def _call(entry: Fields) -> ImportedCall:
    own, sent, got = entry.child("_retape"), entry.child("request"), entry.child("response")
    request = request_at(sent, "url", pairs(sent, "headers"), content_of(sent.child("postData")))
    request.method = sent.text("method")
    request.target = own.text("target") or request.target
    start, end, delay = (seconds(own.number(name), own.path) for name in ("start", "end", "delay"))
    return ImportedCall(
        request,
        _response(got, own) if got.get("status", int, 0) else None,
        start,
        max(start, end),
        ending=own.choice("ending", Ending.COMPLETE),
        detail=got.text("_error"),
        protocol=protocol_of(sent.text("httpVersion")),
        messages=socket_messages(entry, 0.0),
        role=own.choice("role", Role.STEP),
        source=own.choice("source", Source.CASSETTE),
        kind=own.choice("kind", Kind.TOOL),
        seq=own.optional("seq", int),
        within=own.optional("within", int),
        delay=delay,
    )


def _response(got: Fields, own: Fields) -> Response:
    data, at = content_of(got.child("content")), seconds(own.number("headAt"), own.path)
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
    headers, reason = pairs(got, "headers"), got.text("statusText")
    return Response(status_of(got, "status"), headers, body, reason, pairs(own, "trailers"), own.text("coding"), at)
