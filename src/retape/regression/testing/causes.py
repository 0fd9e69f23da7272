"""Naming the cause of a failed case, so that cases which one bug broke are grouped.

Cases differ in their data and in their length, so a cause holds no value and no step number: only how the
first divergence came about, at which operation and in which field.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from retape.jsontext.paths import spell
from retape.jsontext.values import dig, parse_body, string
from retape.matching.report import Divergence, Reason
from retape.regression.cases.judging import Judged
from retape.store.events import Kind

_LOOPBACK_PORT = re.compile(r"(localhost|127\.0\.0\.1|\[::1\]):\d+")
_WORD = re.compile(r"[^\d@%]*|v\d+\w*")
_PARTICULAR = re.compile(r"'[^']*'|\"[^\"]*\"|\S*\d\S*")
_ERROR_LINE = re.compile(r"^[\w.$]*(?:Error|Exception|panic)\b.*", re.MULTILINE)


def cause_of(judged: Judged) -> str:
    first = next(iter(judged.divergences), None)
    exit_code = judged.conduct.exit_code
    failed = [check.assertion for check in judged.checks if check.problem]
    crashed = exit_code and any(assertion.kind == "exit_code" for assertion in failed)
    if first is not None and not (first.reason is Reason.UNCONSUMED and crashed):
        return f"{first.reason}: {first.kind} {_operation(first.operation, judged)}{_field(first, judged)}"
    if judged.replayed.timed_out:
        return "timed out"
    if crashed:
        # One crash leaves another step unasked in each case, so its own words say more.
        words = _ERROR_LINE.findall(judged.stderr) or judged.stderr.strip().splitlines()
        return f"the command exited {exit_code}: {_general(words[-1])[:200] if words else 'it said nothing'}"
    kind, subject = failed[0].kind, failed[0].subject
    named = "" if kind.startswith(("output", "exit_code")) else f" {_operation(subject, judged)}"
    return f"assertion: {kind}{named}"


def _general(message: str) -> str:
    """Replace the numbers and quoted sentences in an error message with `*`. A quoted name stays."""
    return _PARTICULAR.sub(lambda found: found[0] if re.fullmatch(r"['\"][^\d\s]*", found[0]) else "*", message)


def _operation(operation: str, judged: Judged) -> str:
    """An operation with `*` for each part of its path that is an id, or a value that the case is about."""
    head, *segments = _LOOPBACK_PORT.sub(r"\1", operation).split("/")
    if " " not in head:
        return operation
    case = judged.case
    data = set(_texts([*case.command[2:], *case.env.values(), *(call.arguments for call in judged.conduct.calls)]))
    for entry in judged.replayed.session.cassette.entries[:50]:
        if entry.kind is not Kind.MODEL and (response := entry.response()):
            data.update(_ids(parse_body(response.body)))
    kept = [part if _WORD.fullmatch(part) and unquote(part) not in data else "*" for part in segments]
    # The end of a path usually names the action, and an argument may do so too.
    if segments and _WORD.fullmatch(segments[-1]) and not (len(segments) > 1 and segments[-2].endswith("s")):
        kept[-1] = segments[-1]
    return "/".join([head, *kept])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif isinstance(value, str):
        yield value


def _ids(value: Any) -> Iterator[str]:
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if isinstance(inner, str) and str(key).lower().endswith(("id", "name", "slug", "key")):
            yield inner
        yield from _ids(inner)


def _field(divergence: Divergence, judged: Judged) -> str:
    if divergence.reason is not Reason.CHANGED or not divergence.differences:
        return ""
    entries = judged.replayed.session.cassette.entries
    entry = next(entry for entry in entries if entry.seq == divergence.seq)
    place: Any = {"body": parse_body(entry.request().body)}
    text = ""
    for step in min((each.steps for each in divergence.differences), key=spell):
        place = dig(place, step)
        if isinstance(step, int):
            # A system prompt and a tool's result are both `messages[n].content`, and break for different reasons.
            text += f"[{string(place, 'role') or '*'}]"
        else:
            text += f".{'*' if re.search(r'\d{3}', step) else step}"
    return f", at {text.removeprefix('.')}"
