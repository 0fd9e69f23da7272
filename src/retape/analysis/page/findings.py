"""Divergences, tolerated changes and the differences of two runs, each as values side by side."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from retape.analysis import figures
from retape.analysis.diff import Change, Field, Pair
from retape.analysis.diff_text import content, headline
from retape.analysis.page.contents import edits
from retape.jsontext.values import Object, compact, count, objects, string
from retape.matching.differences import LIMIT
from retape.store.events import Kind

_REASONS = {
    "changed": "the request changed",
    "unexpected": "this request was never recorded",
    "out_of_order": "a later step was asked for before this one",
    "unconsumed": "it was recorded, but never asked for",
    "blocked": "the connection was blocked",
}
_FORMER_LIMIT = 50
"""Where the reports of earlier versions stop."""
_SIDES = ["Recorded", "Replayed"]
_EXCERPTS = "This report has only excerpts of long values. To see them whole, replay with --html."


def is_extra(divergence: Object) -> bool:
    """Whether it is about no recorded step, so that its number only says when it came."""
    in_conversation = string(divergence, "differences", 0, "path").startswith("messages")
    return string(divergence, "reason") in ("unexpected", "blocked") and not in_conversation


def divergence_finding(divergence: Object, detail: Object) -> Object:
    """`detail` is its entry in the report's `details`, if there is one."""
    reason, listed = string(divergence, "reason"), objects(divergence, "differences")
    fields = [*map(_reported, objects(detail, "differences") or listed)]
    notices = []
    if len(listed) >= LIMIT or (len(listed) == _FORMER_LIMIT and not detail):
        notices.append(f"The report stops at {len(listed):,} differences, so there may be more: see the step's Raw.")
    if not detail and any("…" in compact([field.a, field.b]) for field in fields):
        notices.append(_EXCERPTS)
    place = f"{'before ' * is_extra(divergence)}step {count(divergence, 'seq')}"
    is_response = reason == "changed" and string(divergence, "kind") == Kind.OUTPUT
    return {
        "title": f"{place}: {string(divergence, 'kind')} {string(divergence, 'operation')}",
        "note": "what the agent gave back changed" if is_response else _REASONS.get(reason, reason),
        "sides": _SIDES,
        "rows": _rows(fields),
        "notices": notices,
        "tone": "bad",
    }


def tolerated_finding(tolerated: Object) -> Object:
    seq, rows = count(tolerated, "seq"), _rows([_reported(tolerated)])
    links = [(f"Open step {seq}", f"timeline/{seq}")]
    return {"title": f"step {seq}", "note": string(tolerated, "rule"), "sides": _SIDES, "rows": rows, "links": links}


def _reported(found: Object) -> Field:
    absent = {"expected": "a", "received": "b"}.get(string(found, "absent"))
    return Field(string(found, "path"), found.get("expected"), found.get("received"), absent)


def difference_finding(pair: Pair) -> Object:
    rows = list(pair.fields) if pair.change is Change.CHANGED else [_whole(pair)]
    for effect in pair.effects:
        name = effect.decision.name
        rows += [field._replace(path=f"{name} {field.path}") for field in effect.fields] or [_whole(effect)]
    sides = (("A", pair.a), ("B", pair.b))
    return {
        "title": headline(pair),
        "note": "; ".join(f"and so, {headline(effect)}" for effect in pair.effects),
        "sides": ["Run A", "Run B"],
        "rows": _rows(rows),
        "links": [(f"Open step {it.seq} of {side}", f"timeline-{side.lower()}/{it.seq}") for side, it in sides if it],
        "tone": "bad",
    }


def _whole(pair: Pair) -> Field:
    absent = "a" if pair.a is None else "b" if pair.b is None else None
    return Field(pair.decision.name, pair.a and content(pair.a), pair.b and content(pair.b), absent)


def _rows(fields: Iterable[Field]) -> list[Object]:
    rows = []
    for path, a, b, absent in fields:
        # Quotes are all that tells "40" from 40.
        spell = _spelled if (type(a) is type(b) or absent) and "" not in (a, b) else compact
        old, new = "" if absent == "a" else spell(a), "" if absent == "b" else spell(b)
        rows.append({"path": path, "old": old, "edits": edits(old, new)})
    return rows


def _spelled(value: Any) -> str:
    """Text stays as it is even if it holds JSON, whose spacing may be the change."""
    return value if isinstance(value, str) else figures.spelled(value)
