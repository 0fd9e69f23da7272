"""Telling what a file is from its content, and reading it."""

from __future__ import annotations

import re
from typing import Any

from retape.dialects.loose import obj
from retape.errors import InputError
from retape.interchange.capture import ImportedRun
from retape.interchange.fields import Fields, Malformed
from retape.interchange.har_reader import read_har
from retape.interchange.own_reader import read_own
from retape.interchange.source import SourceFile, json_documents
from retape.interchange.spans import is_telemetry
from retape.interchange.trace_reader import read_trace
from retape.interchange.vcr_reader import read_vcr
from retape.textfile import decode_text

_FLOWS = re.compile(rb"[0-9]{1,20}:[0-9]{1,20}:")
_VCR = re.compile(r"""^["']?interactions["']?\s*:""", re.MULTILINE)
_JSON = re.compile(r"[\s\ufeff]*(?:\[\s*)*[{\[]")


class ForeignFile(InputError):
    """The file is in none of the formats that can be imported."""


def read_capture(path: str, trace: str | None = None) -> ImportedRun:
    source = SourceFile(path)
    try:
        return _read(source, trace)
    except Malformed as problem:
        raise InputError(f"cannot import {source.name}: {problem}. Correct that, or save the file again.") from None


def _read(source: SourceFile, trace: str | None) -> ImportedRun:
    data = source.data
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{source.name} is a Git LFS pointer, not the file itself. Fetch it with: git lfs pull")
    if b"RETAPE" in data[:12]:
        raise ForeignFile(f"{source.name} is already a cassette. Use it as it is: retape show {source.name}")
    if _FLOWS.match(data):
        from retape.interchange.flow_reader import read_flow_file

        return read_flow_file(source)
    try:
        text = decode_text(data, source.name)
    except InputError:
        if b"interactions:" in data[:4096] or data.lstrip()[:1] == b"{":
            raise
        raise _foreign(source) from None
    source.data = data = b""
    if _JSON.match(text[:4096]):
        documents = json_documents(text)
        del text
        return _read_documents(
            documents[0] if len(documents) == 1 and isinstance(documents[0], list) else documents, source, trace
        )
    if _VCR.search(text):
        from retape.interchange.safe_yaml import load_yaml

        return read_vcr(Fields(load_yaml(text, source)), source)
    raise _foreign(source, empty=not text.strip())


def _read_documents(documents: list[Any], source: SourceFile, trace: str | None) -> ImportedRun:
    if any(map(is_telemetry, documents)):
        return read_trace(documents, source.name, trace)
    first = obj(documents, 0)
    if "entries" not in obj(first, "log") and "interactions" not in first:
        raise _foreign(source)
    if len(documents) > 1:
        raise Malformed(f"it holds {len(documents)} documents in a row, where one belongs")
    if "interactions" in first:
        return read_vcr(Fields(first), source)
    log = Fields(first).child("log")
    return read_own(log.child("_retape"), log.children("entries"), "har") if "_retape" in log else read_har(log)


def _foreign(source: SourceFile, *, empty: bool = False) -> ForeignFile:
    what = "is empty" if empty else "is in no format that Retape knows"
    return ForeignFile(f"{source.name} {what}. Give a HAR file, a mitmproxy flow file, a vcrpy cassette, or OTLP JSON.")
