"""Imports another tool's file: detect its format, choose the calls, redact and key them, write all or nothing."""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from retape.dialects.endpoints import provider_at
from retape.dialects.identify import model_endpoint
from retape.errors import InputError, LimitError, SettingsError
from retape.interchange.capture import ImportedCall, ImportedRun
from retape.interchange.har_reader import read_har, read_own
from retape.interchange.source import Fields, Malformed, SourceFile, json_documents
from retape.interchange.spans import is_telemetry
from retape.interchange.trace_reader import read_trace
from retape.interchange.vcr_reader import is_vcr_document, is_vcr_yaml, load_yaml, read_vcr
from retape.jsontext.values import obj
from retape.matching.keys import Keyer
from retape.matching.rules import Scope
from retape.matching.secrets import alteration
from retape.matching.traces import TRACE
from retape.redaction.placeholders import for_variable, is_safe_variable
from retape.redaction.policy import RedactRule
from retape.redaction.redactor import Redactor
from retape.settings.schema import Settings
from retape.store import events
from retape.store.events import Event, Keys, Kind, Request, Role
from retape.store.framing import NEW_FORMAT
from retape.store.marks import add_mark
from retape.store.metadata import INVALIDATE, Header
from retape.store.writer import write_cassette
from retape.terminal import one_line, plural
from retape.textfile import decode_text

FORMAT_NAMES = {
    "har": "HAR", "otel": "OTLP", TRACE: "a trace", "mitmproxy": "mitmproxy flows", "vcrpy": "vcrpy",
    "go-vcr": "go-vcr", "vcr": "VCR",
}  # fmt: skip

_NO_KEYS_YET = Keys(b"", b"", b"", False)
_COPIED = ("request", "response", "start", "end", "ending", "detail", "source", "protocol", "messages", "delay")
_NAMED = 5

_FLOWS = re.compile(rb"[0-9]{1,20}:[0-9]{1,20}:")
_JSON = re.compile(r"[\s\ufeff]*(?:\[\s*)*[{\[]")

_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "azure": ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "aws": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    "cohere": ("CO_API_KEY", "COHERE_API_KEY"),
    "mistral": ("MISTRAL_API_KEY",),
    "groq": ("GROQ_API_KEY",),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "x-ai": ("XAI_API_KEY",),
    "cerebras": ("CEREBRAS_API_KEY",),
    "together": ("TOGETHER_API_KEY",),
    "fireworks": ("FIREWORKS_API_KEY",),
    "perplexity": ("PERPLEXITY_API_KEY",),
    "voyageai": ("VOYAGE_API_KEY",),
    "moonshotai": ("MOONSHOT_API_KEY",),
    "zai": ("ZAI_API_KEY",),
    "openrouter": ("OPENROUTER_API_KEY",),
    "huggingface": ("HF_TOKEN",),
}
_FAMILIES = {"gemini": "google", "bedrock": "aws", "xai": "x-ai"}

_SUFFIX = re.compile(r"\.(?:ya?ml|jsonl?|ndjson|z?har|mitm|flows?)(?:\.gz|\.zst|\.zip)?$", re.IGNORECASE)


class Choice(NamedTuple):
    """Which of a file's calls to take."""

    hosts: Sequence[str] = ()
    trace: str | None = None


class Imported(NamedTuple):
    format: str
    events: int
    warnings: list[str]


def import_file(
    path: str,
    location: str,
    settings: Settings,
    choice: Choice,
    *,
    force: bool = False,
    environ: Mapping[str, str] = os.environ,
) -> Imported:
    try:
        return _import(path, location, settings, choice, force, environ)
    except MemoryError:
        pass  # raised below, once the frames that hold the file are gone
    raise LimitError(f"{path} does not fit in the memory that Retape may use. Split it, or allow more memory.")


def _import(
    path: str, location: str, settings: Settings, choice: Choice, force: bool, environ: Mapping[str, str]
) -> Imported:
    capture = _read_capture(path, choice.trace)
    format_ = capture.header.imported_from or ""
    if choice.trace is not None and format_ not in (TRACE, "otel"):
        raise InputError(f"--trace chooses among OTLP traces, and {path} has none. Leave it out.")
    # An export was redacted under its cassette's rules. Replay needs those, but they must not be applied twice.
    applied = _applied_rules(capture, path)
    tables = [rule.table for rule in applied]
    settings = replace(settings, redact=tuple(rule for rule in settings.redact if rule.table not in tables))
    is_export = any(call.seq for call in capture.calls) or capture.header.format != NEW_FORMAT
    redactor = replace(settings, parent=capture.header if is_export else None).redactor(environ)
    keyer = settings.keyer(Redactor((*applied, *settings.redact), {}))
    calls = _chosen(capture, path, choice.hosts, redactor)
    header = _header(capture, calls, settings, redactor)
    header = replace(header, normalisation=keyer.name)
    seal = replace(
        capture.seal,
        command=redactor.command(capture.seal.command),
        duration=max([capture.seal.duration, *(call.end for call in calls)]),
    )
    write_cassette(
        location, header, _events(calls, redactor, keyer, capture.warnings), seal, settings.access, force=force
    )
    if capture.invalidated is not None:
        add_mark(location, INVALIDATE, redactor.text(capture.invalidated), access=settings.access)
        capture.warnings.append("the cassette that was exported had been invalidated, and so is this one.")
    return Imported(FORMAT_NAMES[format_], len(calls), [redactor.text(warning) for warning in capture.warnings])


def _applied_rules(capture: ImportedRun, path: str) -> list[RedactRule]:
    tables = capture.header.rules.get("redact", [])
    try:
        return [RedactRule.read(table, "a redaction rule") for table in tables]
    except SettingsError as error:
        raise InputError(f"cannot import {path}: {error}") from None


def _chosen(capture: ImportedRun, path: str, hosts: Sequence[str], redactor: Redactor) -> list[ImportedCall]:
    scopes = [Scope(host.lower()) for host in hosts]
    calls = [call for call in capture.calls if not scopes or any(scope.covers(call.request) for scope in scopes)]
    if capture.calls and not calls:
        known = one_line(", ".join(sorted({call.request.origin.authority for call in capture.calls})[:20]))
        raise InputError(f"no request in {path} is to a host that --host names. It has: {redactor.text(known)}")
    whole = [call for call in calls if not call.lacks]
    if lacking := [call for call in calls if call.lacks]:
        named = _named(lacking, redactor)
        if not whole:
            raise InputError(f"{path} was saved without bodies:{named}\n  Save it again, with content.")
        capture.warnings.append(f"left out {plural(len(lacking), 'request')} that {path} has no body for:{named}")
    if doubtful := [call for call in whole if call.doubt]:
        capture.warnings.append(f"check {plural(len(doubtful), 'request')} from {path}:{_named(doubtful, redactor)}")
    if not calls:
        capture.warnings.append(f"{path} holds no HTTP requests.")
    return sorted(whole, key=lambda call: (call.start, call.seq or 0))


def _named(calls: list[ImportedCall], redactor: Redactor) -> str:
    """A line for each of the first few, which says what is wrong with it."""
    lines = []
    for call in calls[:_NAMED]:
        sent, problem = redactor.request(call.request), f"lacks its {call.lacks}" if call.lacks else call.doubt
        lines.append(f"\n  {sent.method} {one_line(f'{sent.origin.authority}{sent.path}'[:200])} {problem}")
    return "".join(lines) + f"\n  and {len(calls) - _NAMED:,} more" * (len(calls) > _NAMED)


def _header(capture: ImportedRun, calls: list[ImportedCall], settings: Settings, redactor: Redactor) -> Header:
    header = capture.header
    is_export = any(call.seq for call in calls)
    usual = [] if is_export else _key_variables((call.request for call in calls), capture.providers)
    kept = {name: value for name, value in header.secret_variables.items() if is_safe_variable(name, value)}
    rules = settings.rule_tables
    return replace(
        header,
        time=header.time or time.time(),
        rules=rules | {"redact": [*header.rules.get("redact", []), *rules["redact"]]},
        labels={name: redactor.text(value) for name, value in (header.labels | settings.labels).items()},
        secret_variables={
            **{name: for_variable(name, format_=header.format) for name in usual},
            **redactor.variables,
            **kept,
        },
        parent=header.parent and replace(header.parent, reason=redactor.text(header.parent.reason)),
        expires=None if settings.keep is None else time.time() + settings.keep,
    )


def _events(calls: list[ImportedCall], redactor: Redactor, keyer: Keyer, warnings: list[str]) -> Iterator[Event]:
    renumbered = {call.seq: seq for seq, call in enumerate(calls, 1) if call.seq}
    for seq, call in enumerate(calls, 1):
        copied = {name: getattr(call, name) for name in _COPIED}
        event = Event(seq, Kind.TOOL, "", keys=_NO_KEYS_YET, within=renumbered.get(call.within or 0), **copied)
        event = redactor.event(replace(event, kind=call.kind or keyer.identify(event.request).kind))
        if event.altered:
            warnings.append(f"{alteration(seq, event.altered)}.")
        keyed = keyer.event(seq, event.request, None, 0.0, 0.0)
        role = keyed.role if call.role is Role.STEP else call.role
        kind = call.kind or keyed.kind
        yield replace(event, kind=kind, operation=keyed.operation, model=keyed.model, keys=keyed.keys, role=role)


class ForeignFile(InputError):
    """The file is in none of the formats that can be imported."""


def _read_capture(path: str, trace: str | None = None) -> ImportedRun:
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
        if len(documents) == 1 and isinstance(documents[0], list):
            if is_vcr_document(documents[0]):
                return _read_cassette(documents[0], source)
            documents = documents[0]
        return _read_documents(documents, source, trace)
    if is_vcr_yaml(text):
        return _read_cassette(load_yaml(text, source), source)
    raise _foreign(source, empty=not text.strip())


def _read_cassette(document: Any, source: SourceFile) -> ImportedRun:
    """Before version 1.0, vcrpy saved the bare list."""
    return read_vcr(Fields({"interactions": document} if isinstance(document, list) else document), source)


def _read_documents(documents: list[Any], source: SourceFile, trace: str | None) -> ImportedRun:
    if any(map(is_telemetry, documents)):
        return read_trace(documents, source.name, trace)
    first = obj(documents, 0)
    if "entries" not in obj(first, "log") and not is_vcr_document(first):
        raise _foreign(source)
    if len(documents) > 1:
        raise Malformed(f"it holds {len(documents)} documents in a row, where one belongs")
    if is_vcr_document(first):
        return _read_cassette(first, source)
    log = Fields(first).child("log")
    return read_own(log.child("_retape"), log.children("entries"), "har") if "_retape" in log else read_har(log, source)


def _foreign(source: SourceFile, *, empty: bool = False) -> ForeignFile:
    what = "is empty" if empty else "is in no format that Retape knows"
    known = "a HAR file, a mitmproxy flow file, a vcrpy, go-vcr or VCR cassette, or OTLP JSON"
    return ForeignFile(f"{source.name} {what}. Give {known}.")


def _key_variables(requests: Iterable[Request], named: Iterable[str]) -> list[str]:
    """The API key variables of the providers that were called. An SDK needs one to start, and no file names it."""
    providers: set[str | None] = {*named}
    for request in requests:
        providers.add(provider_at(request.origin.host))
        if endpoint := model_endpoint(request):
            family = endpoint.operation.partition(".")[0]
            providers.add(_FAMILIES.get(family, family))
        signed = (events.header(request.headers, "authorization") or "").startswith("AWS4-")
        if signed or events.header(request.headers, "x-amz-date"):
            providers.add("aws")
    return [name for provider, names in _VARIABLES.items() if provider in providers for name in names]


def cassette_names(folder: str) -> dict[str, str]:
    """Each file's path, with its cassette's name below the new folder. Names that would clash keep their suffix."""
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        found += [path for name in sorted(files) if _SUFFIX.search(name) and (path := Path(parent, name)).is_file()]
    names = {str(path): path.relative_to(folder).as_posix() for path in found}
    stems = Counter(_SUFFIX.sub("", name).lower() for name in names.values())
    return {
        path: f"{stem if stems[(stem := _SUFFIX.sub('', name)).lower()] == 1 else name}.tape"
        for path, name in names.items()
    }
