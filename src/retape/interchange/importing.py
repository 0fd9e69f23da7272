"""From another tool's file to a cassette: choose the calls, redact them, key them, and write all or nothing."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from retape.errors import InputError, LimitError, SettingsError
from retape.interchange.capture import ImportedCall, ImportedRun
from retape.interchange.detection import read_capture
from retape.interchange.key_variables import key_variables
from retape.matching.keys import Keyer
from retape.matching.scope import Scope
from retape.matching.traces import TRACE
from retape.redaction.placeholders import for_variable, is_safe_variable
from retape.redaction.policy import RedactRule
from retape.redaction.redactor import Redactor
from retape.settings.schema import Settings
from retape.store.cassette import INVALIDATE, Header
from retape.store.events import Event, Keys, Kind, Role
from retape.store.marks import add_mark
from retape.store.writer import write_cassette
from retape.terminal import one_line, plural

FORMAT_NAMES = {"har": "HAR", "otel": "OTLP", TRACE: "a trace", "mitmproxy": "mitmproxy flows", "vcrpy": "vcrpy"}

_NO_KEYS_YET = Keys(b"", b"", b"", False)
_NAMED = 5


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
    capture = read_capture(path, choice.trace)
    format_ = capture.header.imported_from or ""
    if choice.trace is not None and format_ not in (TRACE, "otel"):
        raise InputError(f"--trace chooses among OTLP traces, and {path} has none. Leave it out.")
    # An export was redacted under its cassette's rules. Replay needs those, but they must not be applied twice.
    applied = _applied_rules(capture, path)
    tables = [rule.table for rule in applied]
    settings = replace(settings, redact=tuple(rule for rule in settings.redact if rule.table not in tables))
    redactor = settings.redactor(environ)
    keyer = settings.keyer(Redactor((*applied, *settings.redact), {}))
    calls = _chosen(capture, path, choice.hosts, redactor)
    header = _header(capture, calls, settings, redactor)
    header = replace(header, normalisation=keyer.name)
    seal = replace(
        capture.seal,
        command=redactor.command(capture.seal.command),
        duration=max([capture.seal.duration, *(call.end for call in calls)]),
    )
    write_cassette(location, header, _events(calls, redactor, keyer), seal, settings.access, force=force)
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
        requests = [(call, redactor.request(call.request)) for call in lacking[:_NAMED]]
        named = "".join(
            f"\n  {sent.method} {one_line(f'{sent.origin.authority}{sent.path}'[:200])} lacks its {call.lacks}"
            for call, sent in requests
        )
        named += f"\n  and {len(lacking) - _NAMED:,} more" * (len(lacking) > _NAMED)
        if not whole:
            raise InputError(f"{path} was saved without bodies:{named}\n  Save it again, with content.")
        capture.warnings.append(f"left out {plural(len(lacking), 'request')} that {path} has no body for:{named}")
    if not calls:
        capture.warnings.append(f"{path} holds no HTTP requests.")
    return sorted(whole, key=lambda call: (call.start, call.seq or 0))


def _header(capture: ImportedRun, calls: list[ImportedCall], settings: Settings, redactor: Redactor) -> Header:
    header = capture.header
    is_export = any(call.seq for call in calls)
    usual = [] if is_export else key_variables((call.request for call in calls), capture.providers)
    kept = {name: value for name, value in header.secret_variables.items() if is_safe_variable(name, value)}
    rules = settings.rule_tables
    return replace(
        header,
        time=header.time or time.time(),
        rules=rules | {"redact": [*header.rules.get("redact", []), *rules["redact"]]},
        labels={name: redactor.text(value) for name, value in (header.labels | settings.labels).items()},
        secret_variables={**{name: for_variable(name) for name in usual}, **redactor.variables, **kept},
        parent=header.parent and replace(header.parent, reason=redactor.text(header.parent.reason)),
        expires=None if settings.keep is None else time.time() + settings.keep,
    )


def _events(calls: list[ImportedCall], redactor: Redactor, keyer: Keyer) -> Iterator[Event]:
    renumbered = {call.seq: seq for seq, call in enumerate(calls, 1) if call.seq}
    for seq, call in enumerate(calls, 1):
        event = redactor.event(
            Event(
                seq,
                Kind.TOOL,
                "",
                call.request,
                call.response,
                _NO_KEYS_YET,
                call.start,
                call.end,
                ending=call.ending,
                detail=call.detail,
                source=call.source,
                within=renumbered.get(call.within or 0),
                protocol=call.protocol,
                messages=call.messages,
                delay=call.delay,
            )
        )
        keyed = keyer.event(seq, event.request, None, 0.0, 0.0)
        role = keyed.role if call.role is Role.STEP else call.role
        yield replace(
            event,
            kind=call.kind or keyed.kind,
            operation=keyed.operation,
            model=keyed.model,
            keys=keyed.keys,
            role=role,
        )
