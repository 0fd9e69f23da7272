"""A divergence or a difference, laid out side by side."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from retape.analysis import figures
from retape.analysis.diff import Change, Field, Pair
from retape.analysis.diff_text import content, headline
from retape.jsontext.values import Object, compact, count, objects, string

type Marked = list[tuple[str, bool]]
"""A text in pieces, each with whether it differs from the other side."""

_REASONS = {
    "changed": "the request changed",
    "unexpected": "this request was never recorded",
    "out_of_order": "it came before a step that had finished first",
    "unconsumed": "it was recorded, but never asked for",
    "blocked": "the connection was blocked",
}
_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_MOST_TOKENS = 600
_MOST_ROWS = 50


def divergence_title(divergence: Object) -> str:
    step = f"step {seq}: " if (seq := count(divergence, "seq")) else ""
    return f"{step}{string(divergence, 'kind')} {string(divergence, 'operation')}".strip()


def divergence_finding(divergence: Object) -> Object:
    reason = string(divergence, "reason")
    return {
        "title": divergence_title(divergence),
        "note": _REASONS.get(reason, reason),
        "sides": ["Recorded", "Replayed"],
        "expected": True,
        "rows": _rows(map(_reported, objects(divergence, "differences"))),
    }


def tolerated_finding(tolerated: Object) -> Object:
    title, rule = f"step {count(tolerated, 'seq')}", string(tolerated, "rule")
    return {"title": title, "note": rule, "sides": ["Recorded", "Replayed"], "rows": _rows([_reported(tolerated)])}


def _reported(found: Object) -> Field:
    absent = {"expected": "a", "received": "b"}.get(string(found, "absent"))
    return Field(string(found, "path"), found.get("expected"), found.get("received"), absent)


def difference_finding(pair: Pair) -> Object:
    rows = list(pair.fields) if pair.change is Change.CHANGED else [_whole(pair)]
    for effect in pair.effects:
        name = effect.decision.name
        rows += [field._replace(path=f"{name} {field.path}") for field in effect.fields] or [_whole(effect)]
    note = "; ".join(f"and so, {headline(effect)}" for effect in pair.effects[:3])
    return {"title": headline(pair), "note": note, "sides": ["Run A", "Run B"], "rows": _rows(rows)}


def _whole(pair: Pair) -> Field:
    absent = "a" if pair.a is None else "b" if pair.b is None else None
    return Field(pair.decision.name, pair.a and content(pair.a), pair.b and content(pair.b), absent)


def _rows(rows: Iterable[Field]) -> list[Object]:
    laid = []
    for path, a, b, absent in list(rows)[:_MOST_ROWS]:
        # Quotes are all that tells "40" from 40.
        spell = figures.spelled if (type(a) is type(b) or absent) and "" not in (a, b) else compact
        left, right = _marked("" if absent == "a" else spell(a), "" if absent == "b" else spell(b))
        laid.append({"path": path, "a": left, "b": right})
    return laid


def _marked(a: str, b: str) -> tuple[Marked, Marked]:
    ours, theirs = _TOKEN.findall(a), _TOKEN.findall(b)
    same = next(
        (at for at, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y), min(len(ours), len(theirs))
    )
    start = max(same - 60, 0)
    windows = [tokens[start : start + _MOST_TOKENS] for tokens in (ours, theirs)]
    left: Marked = [("…", False)] if start else []
    right = list(left)
    for tag, i, i_end, j, j_end in SequenceMatcher(None, windows[0], windows[1], autojunk=False).get_opcodes():
        left.append((figures.clip("".join(windows[0][i:i_end]), 4000), tag != "equal"))
        right.append((figures.clip("".join(windows[1][j:j_end]), 4000), tag != "equal"))
    for side, tokens in ((left, ours), (right, theirs)):
        side += [("…", False)] if len(tokens) > start + _MOST_TOKENS else []
    return [piece for piece in left if piece[0]], [piece for piece in right if piece[0]]
