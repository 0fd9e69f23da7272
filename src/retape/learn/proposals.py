"""Proposing `[[ignore]]` tables from the divergences of several replays."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from retape.jsontext.paths import spell
from retape.jsontext.values import Fraction, dig
from retape.learn.shapes import TextRange, noisy_spans, pattern_for, without_ids
from retape.matching.causes import in_tool_result
from retape.matching.differences import differences
from retape.matching.keys import Keyer
from retape.matching.noise import Steps
from retape.matching.normalise import Form
from retape.matching.report import Difference, Reason, Report
from retape.matching.rules import TOOL_RESULT
from retape.matching.unpacking import BASE64, text_in_base64
from retape.store.cassette import Cassette
from retape.store.events import Kind, Request

type Table = dict[str, Any]
type _Changes = dict[Steps, tuple[str, str]]

_DISTINCTIVE = 16
"""The length from which a value's shape alone marks it as an id."""
_INDEX = re.compile(r'\["(?:[^"\\]|\\.)*"\]|(\[\d+\])')


class Attempt(NamedTuple):
    report: Report
    answered: frozenset[int]
    exit_code: int


def propose(cassette: Cassette, keyer: Keyer, attempts: Sequence[Attempt]) -> Iterator[list[Table]]:
    """Yield tables for each diverged step, earliest first. Binding the first step's ids often clears later ones."""
    changes = [_changes(attempt.report) for attempt in attempts]
    entries = {entry.seq: entry for entry in cassette.entries}
    for seq in sorted({seq for each in changes for seq in each}):
        reached = [
            each.get(seq, {}) for each, run in zip(changes, attempts, strict=True) if seq in {*each, *run.answered}
        ]
        recorded = {steps: texts[0] for each in reached for steps, texts in each.items()}
        spans = {
            steps: noisy_spans(text, [each[steps][1] if steps in each else text for each in reached])
            for steps, text in recorded.items()
        }
        known = {span.values[0] for found in spans.values() for span in found}
        request, tables = entries[seq].request(), []
        chat = keyer.read(request).form if entries[seq].kind is Kind.MODEL else None
        for steps, found in spans.items():
            noise = [span for span in found if not _is_shuffled(span, known)]
            for span in noise:
                pattern = pattern_for(span, recorded[steps], noise)
                table = _table(request, steps, pattern, noise) if pattern else None
                if table and chat and "json" in table:
                    table = _for_every_turn(table, chat, steps, span)
                if table and table not in tables:
                    tables.append(table)
        yield tables


def merged(tables: Sequence[Table]) -> list[Table]:
    """Join rules that differ only in a list index, as for two turns of a chat, into one for the whole list."""
    kept: dict[str, Table] = {}
    for table in tables:
        key = repr(table | {"json": _any_index(table.get("json", ""))})
        if key in kept and "json" in table:
            parts = [re.split(r"(\[(?:\d+|\*)\])", each["json"]) for each in (kept[key], table)]
            table = table | {"json": "".join(a if a == b else "[*]" for a, b in zip(*parts, strict=True))}
        kept[key] = table
    return list(kept.values())


def _changes(report: Report) -> dict[int, _Changes]:
    changes: dict[int, _Changes] = {}
    for divergence in report.divergences:
        if divergence.reason is Reason.CHANGED and divergence.seq not in changes:
            found = (inner for each in divergence.differences for inner in _inside_base64(each))
            pairs = {each.steps: _texts(*each.whole) for each in found if each.whole}
            changes[divergence.seq] = {steps: texts for steps, texts in pairs.items() if texts}
    return changes


def _inside_base64(difference: Difference) -> list[Difference]:
    sides = difference.whole if difference.whole and difference.steps[0] in ("body", "messages") else ()
    texts = [text for side in sides if isinstance(side, str) and (text := text_in_base64(side))]
    if len(texts) < 2:
        return [difference]
    found = differences({BASE64: texts[0]}, {BASE64: texts[1]}, steps=difference.steps)
    return [inner for each in found for inner in _inside_base64(each)]


def _texts(old: object, new: object) -> tuple[str, str] | None:
    if isinstance(old, str) and isinstance(new, str):
        return old, new
    digits = [
        each.text if type(each) is Fraction else str(each) for each in (old, new) if type(each) in (int, Fraction)
    ]
    return (digits[0], digits[1]) if len(digits) == 2 else None


def _is_shuffled(span: TextRange, recorded: set[str]) -> bool:
    """Whether the values only trade places. That is an unstable order, and not noise."""
    return all(value in recorded for value in span.values)


def scope_of(request: Request) -> Table:
    scope = {"host": request.origin.host, "method": request.method, "path": without_ids(request.path)}
    if request.origin.scheme == "retape":
        del scope["method"]
    return scope


def _for_every_turn(table: Table, chat: Form, steps: Steps, span: TextRange) -> Table:
    """Widen a rule from one message of a chat to its kind of place, since the next run may have it in another.

    A bare number says too little about its place for that.
    """
    in_text = isinstance(dig(chat, *steps), str)
    has_word = re.search(r"(?<!\\)[A-Za-z]{2}", table["pattern"].partition(f"({span.shape})")[0]) is not None
    if in_text and not has_word and len(span.values[0]) < _DISTINCTIVE:
        return table
    if in_text and in_tool_result(chat, steps):
        return {key: table[key] for key in table if key not in ("json", "pattern")} | {
            "within": TOOL_RESULT,
            "pattern": table["pattern"],
        }
    return table | {"json": _any_index(table["json"])}


def _any_index(path: str) -> str:
    return _INDEX.sub(lambda found: "[*]" if found[1] else found[0], path)


def _table(request: Request, steps: Steps, pattern: str, spans: list[TextRange]) -> Table | None:
    scope = scope_of(request)
    part, *below = steps
    if part == "path":
        glob = request.path
        for span in spans:
            glob = glob.replace(span.values[0], "0" * 12)
        return scope | {"path": without_ids(glob), "pattern": pattern}
    if part in ("body", "messages"):
        return scope | {"json": spell(below[part == "messages" :]) or "$", "pattern": pattern}
    if part in ("query", "headers") and below:
        within_json = any(isinstance(step, str) for step in below[1:])
        pattern = pattern.removeprefix("^").removesuffix("$") if within_json else pattern
        return scope | {"query" if part == "query" else "header": below[0], "pattern": pattern}
    return None
