"""Masking the values in a request that may differ between runs.

Masking only finds them. Whether a difference is tolerated is for `tolerance` to say, so two
requests with one masked form are candidates for each other, not yet a match.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from retape.jsontext.canonical import canonical
from retape.jsontext.escapes import is_base64_data
from retape.jsontext.paths import JsonPath, Position, Step
from retape.jsontext.values import Fraction, Verbatim, parse_embedded, string
from retape.matching.clock import EPOCH, announces_now, find_moments, may_hold_moment
from retape.matching.history import ParsedItem, Piece, list_mark
from retape.matching.listings import MASKED, listings, sorted_spans
from retape.matching.normalise import Form
from retape.matching.rules import IgnoreRule
from retape.matching.unpacking import BASE64, text_in_base64


class Noise(Enum):
    """The kinds of noise that need no rule."""

    CLOCK = "clock"
    PRESENT = "clock, announced"
    """A moment that the text around it calls the present."""
    RPC_ID = "JSON-RPC id"


class Slot(NamedTuple):
    """One masked value, and the kind of noise or the rule that masked it."""

    value: Any
    noise: Noise | IgnoreRule
    start: int = 0
    """Where it stands in its field's text."""


type Steps = tuple[Step, ...]
type Slots = dict[tuple[Steps, int | None], Slot]
"""By the place of the field, and the number of the match within its text. None: the whole field."""

type _Active = list[tuple[IgnoreRule, Position]]
type _Patterns = tuple[IgnoreRule, ...]

_GONE = Verbatim("<ignored>")
_PLACE = "<place>"
_RPC_IDS = (("id",), ("params", "_meta", "progressToken"), ("params", "requestId"))
_RESULT_TYPES = re.compile(r"(?:mcp_)?tool[_-]result|function_result|\w+_call_output")
_RESULT_MEMBERS = frozenset(("functionResponse", "function_response", "toolResult"))
_RESULT_OPENINGS = ("<returncode>", "<tool_response>", "<tool_result>", "Observation:", "OBSERVATION:")
"""How agents that have no tool calls begin the user message that holds a tool's output."""
_RESULT_HINTS = (b'"role":"tool"', b'"role":"function"', b"result", b"Result", b"_output", b"esponse",
                 *(each.encode() for each in _RESULT_OPENINGS))  # fmt: skip
_MEMORY = 2 << 20
_ENTRY_SIZE = 400


class MaskedRequest(NamedTuple):
    form: Form
    lists: list[list[Piece]]
    """The masked items of each list that `form` has only a mark for."""
    slots: Slots


@dataclass(slots=True)
class _MaskedItem:
    context: object
    """The rules that applied, and how far their paths had come."""
    piece: Piece
    index: int
    slots: Slots
    """For the item at that index."""


class Masker:
    """Replaces the noise in a request with fixed marks, and collects what stood there."""

    def __init__(self, *, numeric_dates: bool = False) -> None:
        """`numeric_dates` is that of the cassette's `Standard`."""
        self._numeric_dates = numeric_dates
        # Short texts come again in each message, and a long one when its cache marker has moved.
        self._known: dict[tuple[str, _Patterns], tuple[str, list[Slot]]] = {}
        self._known_size = 0
        self._contexts: dict[object, object] = {}
        self._in_results: _Patterns = ()
        """The rules that join the patterns inside a tool result, in the part that is being masked."""
        self._lists: Mapping[int, list[ParsedItem]] = {}
        self._masked_lists: list[list[Piece]] = []

    def mask(self, form: Form, rules: Sequence[IgnoreRule], lists: Mapping[int, list[ParsedItem]]) -> MaskedRequest:
        """`lists` has the items of a chat's lists, by the `id` of each list in `form`."""
        slots: Slots = {}
        whole = next((rule for rule in rules if rule.covers_all), None)
        masked, self._lists, self._masked_lists = dict(form), lists, []
        for part in ("path", "query", "headers", "body"):
            if whole and part in ("query", "body"):
                slots[(part,), None] = Slot(form[part], whole)
                masked[part], masked["format"] = _GONE, ""
            else:
                masked[part] = self.mask_part(form[part], (part,), part, rules, slots)
        self._lists = {}
        return MaskedRequest(masked, self._masked_lists, slots)

    def mask_part(
        self,
        value: Any,
        steps: Steps,
        part: str,
        rules: Sequence[IgnoreRule],
        slots: Slots,
        prefixes: Sequence[Steps] = ((),),
    ) -> Any:
        """Mask one part of a request, and add its noise to `slots` under `steps`.

        A rule's path reaches `value` through one of `prefixes`.
        """
        patterns = tuple(rule for rule in rules if rule.pattern and rule.field is None and not rule.in_tool_results)
        self._in_results = tuple(rule for rule in rules if rule.in_tool_results and part == "body")
        active = [(rule, _start(rule.field, prefixes)) for rule in rules if rule.field and rule.part == part]
        value = _without_rpc_ids(value, steps, slots) if part == "body" else value
        return self._walk(value, steps, active, patterns, slots)

    def _walk(self, value: Any, steps: Steps, active: _Active, patterns: _Patterns, slots: Slots) -> Any:
        for rule, position in active:
            if rule.field and rule.field.ends_at(position) and rule not in patterns:
                if rule.pattern is None:
                    slots[steps, None] = Slot(value, rule)
                    return _GONE
                patterns += (rule,)
        if type(value) is dict:
            if self._in_results and self._in_results[0] not in patterns and is_tool_result(value):
                patterns += self._in_results
            for rule in patterns:
                value = _without_places_in_names(value, rule, steps, slots) if rule.pairs else value
            members = {
                name: self._walk(member, (*steps, name), active and _descend(active, name), patterns, slots)
                for name, member in value.items()
            }
            return {name: member for name, member in members.items() if member is not _GONE} if active else members
        if type(value) is list:
            if items := self._lists.get(id(value)):
                return self._walk_items(items, steps, active, patterns, slots)
            return [
                self._walk(item, (*steps, index), active and _descend(active, index), patterns, slots)
                for index, item in enumerate(value)
            ]
        if type(value) is str:
            if active and (embedded := self._walk_embedded(value, steps, active, patterns, slots)):
                return embedded
            return self._mask_text(value, "text", steps, patterns, slots) or value
        if type(value) is int or type(value) is Fraction:
            digits = value.text if isinstance(value, Fraction) else str(value)
            if patterns or self._numeric_dates or EPOCH.fullmatch(digits):
                return self._mask_text(digits, "number", steps, patterns, slots) or value
        return value

    def _walk_items(
        self, items: list[ParsedItem], steps: Steps, active: _Active, patterns: _Patterns, slots: Slots
    ) -> Verbatim:
        """Mask those items of a chat's list that have not been masked under the same rules before."""
        by_index = any(rule.field and rule.field.has_index for rule, _ in active)
        pieces: list[Piece] = []
        for index, item in enumerate(items):
            if by_index or not index:
                below = _descend(active, index)
                key = (steps, tuple(below), patterns, self._in_results)
                context = self._contexts.setdefault(key, key)
            masked: _MaskedItem | None = item.masked
            if masked is None or masked.context is not context:
                found: Slots = {}
                is_plain = not (item.is_noisy or below or patterns or self._in_results)
                value = None if is_plain else self._walk(item.value, (*steps, index), below, patterns, found)
                piece = item.piece
                if found:
                    piece = Piece(canonical(value), holds_placeholders=piece.holds_placeholders)
                masked = item.masked = _MaskedItem(context, piece, index, found)
            pieces.append(masked.piece)
            if masked.slots:
                if masked.index != index:
                    masked.index, masked.slots = index, _moved(masked.slots, (*steps, index))
                slots.update(masked.slots)
        self._masked_lists.append(pieces)
        return list_mark(len(self._masked_lists) - 1)

    def _make_room(self, size: int) -> None:
        self._known_size += size
        if self._known_size > _MEMORY:
            self._known, self._known_size = {}, size

    def _walk_embedded(
        self, text: str, steps: Steps, active: _Active, patterns: _Patterns, slots: Slots
    ) -> Verbatim | None:
        """Follow JSON paths into the JSON or base64 that a string holds. None if they match nothing there."""
        inner = [(rule, position) for rule, position in active if rule not in patterns]
        document = parse_embedded(text) if inner and len(steps) < 50 else None
        if document is None and any(rule.field and BASE64 in rule.field.names for rule, _ in inner):
            document = {BASE64: decoded} if (decoded := text_in_base64(text)) else None
        if document is None:
            return None
        found: Slots = {}
        masked = self._walk(document, steps, inner, patterns, found)
        if not any(slot.noise is rule for slot in found.values() for rule, _ in inner):
            return None
        slots.update(found)
        return Verbatim(f"<json {json.dumps(canonical(masked).decode('latin-1'))}>")

    def _mask_text(self, text: str, type_: str, steps: Steps, patterns: _Patterns, slots: Slots) -> Verbatim | None:
        if (known := self._known.get((text, patterns))) is None:
            self._make_room(len(text) + _ENTRY_SIZE)
            known = self._known[text, patterns] = _split(text, patterns)
        rest, found = known
        for index, slot in enumerate(found):
            slots[steps, index] = slot
        return Verbatim(f"<{type_} {rest}>") if found else None


def may_hold_noise(text: bytes) -> bool:
    """Whether canonical text might hold noise that needs no rule. A quick check."""
    return b'"jsonrpc"' in text or may_hold_moment(text)


def may_hold_tool_result(text: bytes) -> bool:
    return any(hint in text for hint in _RESULT_HINTS)


def is_tool_result(message: dict[str, Any]) -> bool:
    """Whether an object in a model's request is what a tool gave back, in any provider's format."""
    role, type_ = message.get("role"), message.get("type")
    if role in ("tool", "function") or (type(type_) is str and _RESULT_TYPES.fullmatch(type_)):
        return True
    content = message.get("content") if role == "user" else None
    text = string(content, 0, "text") if type(content) is list else content
    return text.startswith(_RESULT_OPENINGS) if type(text) is str else not _RESULT_MEMBERS.isdisjoint(message)


def _moved(slots: Slots, item: Steps) -> Slots:
    return {((*item, *steps[len(item) :]), number): slot for (steps, number), slot in slots.items()}


def _start(path: JsonPath, prefixes: Sequence[Steps]) -> Position:
    reached: Position = frozenset()
    for prefix in prefixes:
        position = path.root
        for step in prefix:
            position = position if path.ends_at(position) else path.descend(position, step)
        reached |= position
    return reached


def _descend(active: _Active, step: Step) -> _Active:
    return [(rule, below) for rule, position in active if rule.field and (below := rule.field.descend(position, step))]


def _split(text: str, patterns: _Patterns) -> tuple[str, list[Slot]]:
    """The text between the noisy spans, spelled as JSON, and what stood in each span."""
    hints = {rule.hint for rule in patterns if rule.hint}
    absent = hints if not hints or is_base64_data(text) else {hint for hint in hints if not hint.search(text)}
    spans: list[tuple[int, int, IgnoreRule | None]] = [
        (*_tolerated_span(found), rule)
        for rule in patterns
        if rule.pattern and rule.hint not in absent
        for found in rule.pattern.finditer(text)
    ]
    if len(text) > 3:
        spans += [(start, end, None) for start, end in find_moments(text)]
    pieces: list[str] = []
    slots: list[Slot] = []
    place = 0
    for start, end, rule in _without_overlaps(spans):
        pieces.append(text[place:start])
        clock = Noise.PRESENT if announces_now(pieces[-1]) else Noise.CLOCK
        slots.append(Slot(text[start:end], rule or clock, start))
        place = end
    pieces.append(text[place:])
    order = next((rule for rule in patterns if rule.sorts_files and rule.hint not in absent), None)
    if order and MASKED not in text:
        pieces, slots = _with_files_sorted(pieces, slots, order)
    return json.dumps(pieces) if slots else "", slots


def _with_files_sorted(pieces: list[str], slots: list[Slot], rule: IgnoreRule) -> tuple[list[str], list[Slot]]:
    """Sorts after masking, so that no noise decides the order. Each list's own order becomes one more slot."""
    text = MASKED.join(pieces)
    if not (found := [*listings(text)]):
        return pieces, slots
    spans, marks = sorted_spans(text, found), [mark.start() for mark in re.finditer(MASKED, text)]
    moved = [slot for start, end in spans for slot in slots[bisect_left(marks, start) : bisect_left(marks, end)]]
    orders = [Slot(", ".join(entry[1] for entry in entries).replace(MASKED, "…"), rule) for entries in found]
    return "".join(text[start:end] for start, end in spans).split(MASKED), [*moved, *orders]


def _without_overlaps(spans: list[tuple[int, int, IgnoreRule | None]]) -> list[tuple[int, int, IgnoreRule | None]]:
    """Where a rule and the clock claim the same text, the rule has it."""
    kept: list[tuple[int, int, IgnoreRule | None]] = []
    for span in sorted((span for span in spans if span[0] < span[1]), key=lambda span: (span[0], -span[1])):
        if kept and span[0] < kept[-1][1]:
            if kept[-1][2] is None and span[2] is not None:
                kept[-1] = span
        else:
            kept.append(span)
    return kept


def _tolerated_span(found: re.Match[str]) -> tuple[int, int]:
    return found.span(1 if found.re.groups else 0)


def _without_places_in_names(value: dict[str, Any], rule: IgnoreRule, steps: Steps, slots: Slots) -> dict[str, Any]:
    """For an object whose members are named by path, such as a map of files to their content."""
    assert rule.pattern is not None
    names = {name: rule.pattern.sub(_PLACE, name) for name in value if "/" in name or "\\" in name}
    members = {names.get(name, name): member for name, member in value.items()} if names else value
    if len(members) < len(value):
        return value
    for name, masked in names.items():
        # Negative numbers leave room for the noise in the member's own text.
        for index, found in enumerate(rule.pattern.findall(name), 1):
            slots[(*steps, masked), -index] = Slot(found, rule)
    return members


def _without_rpc_ids(body: Any, steps: Steps, slots: Slots) -> Any:
    if isinstance(body, list) and len(steps) == 1:
        return [_without_rpc_ids(item, (*steps, index), slots) for index, item in enumerate(body)]
    if not (isinstance(body, dict) and "jsonrpc" in body and "method" in body):
        return body
    for names in _RPC_IDS:
        if names[-1] != "requestId" or body["method"] == "notifications/cancelled":
            body = _without_member(body, names, steps, slots)
    return body


def _without_member(value: Any, names: tuple[str, ...], steps: Steps, slots: Slots) -> Any:
    if not names and type(value) in (int, str):
        slots[steps, None] = Slot(value, Noise.RPC_ID)
        return Verbatim("<id>")
    if not names or not isinstance(value, dict) or names[0] not in value:
        return value
    return value | {names[0]: _without_member(value[names[0]], names[1:], (*steps, names[0]), slots)}
