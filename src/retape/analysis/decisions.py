"""The decisions in a run, and whether two of them are the same.

Noise is found and tolerated by the code that replay uses, `matching.noise` and `matching.tolerance`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from retape.analysis.story import ARGUMENTS_LIMIT, Step, Story
from retape.dialects.identify import MCP_PREFIX
from retape.jsontext.canonical import canonical, plain
from retape.jsontext.values import Fraction, Object, parse_if_json
from retape.matching.clock import Now, both_now
from retape.matching.headers import HeaderPolicy, varied_by
from retape.matching.noise import Masker, Noise, Slot, Slots, Steps
from retape.matching.normalise import normalise
from retape.matching.repeats import OptionalRules
from retape.matching.rules import IgnoreRule, OptionalRule
from retape.matching.standards import Standard
from retape.matching.unpacking import may_hold_container
from retape.redaction.placeholders import without_credentials
from retape.store.body import Body
from retape.store.entry import Entry
from retape.store.events import Kind, Request, Role

_MCP_ACTS = ("tools/call", "resources/read", "prompts/get")
# Signs and marks that belong to a number stay with it: -4.0 is not 40.
_WORD = re.compile(r"[-+]?[$€£¥]?\d+(?:[.,:]\d+)*|\w+|[^\w\s.,;:!?'\"`*_()\-‘’“”–—…]")


class Act(StrEnum):
    CALL = "call"
    """A model chose a tool."""
    REQUEST = "request"
    """The agent called a tool or a store."""
    RETRIEVAL = "retrieval"
    ANSWER = "answer"


@dataclass(frozen=True, slots=True)
class Decision:
    act: Act
    name: str
    """The tool, or the operation with its noise blanked."""
    content: Object
    """What is compared: `arguments`, `query`, `headers`, `body`, `messages`, `retrieved` or `answer`."""
    step: Step = field(repr=False)
    outcome: Any = None
    """What came back. It is no decision, but may explain the next one."""
    cause: int | None = None
    """The model step whose tool calls this request follows."""

    @property
    def seq(self) -> int:
        return self.step.seq

    @property
    def time(self) -> float:
        """Seconds from the start of the run until it was made."""
        at_start = self.step.kind is not Kind.MODEL and "messages" not in self.content
        return self.step.entry.start if at_start else self.step.entry.end

    @property
    def compared(self) -> Object:
        """The content, and the tool or operation that it went to."""
        if self.act is Act.CALL:
            return {"tool": self.name} | self.content
        if self.act is Act.ANSWER:
            return self.content
        return {"operation": _decoded_operation(self.step), "query": {}} | self.content


class Masked(NamedTuple):
    content: Object
    shape: Object
    """The content without its noise."""
    slots: Slots


class RunNoise:
    """Finds the noise in the steps of one run."""

    def __init__(
        self,
        story: Story,
        standard: Standard,
        rules: Sequence[IgnoreRule] = (),
        optional: Sequence[OptionalRule] = (),
        match_headers: Sequence[str] = (),
    ) -> None:
        self.story, self.standard, self.optional = story, standard, OptionalRules(optional)
        self.headers = HeaderPolicy(
            standard.counted_headers, match_headers, compares_others=standard.compares_other_headers
        )
        self._rules_at = functools.cache(
            lambda kind, origin: [
                rule for rule in rules if rule.kind in (None, kind) and rule.scope.covers_origin(origin)
            ]
        )
        self._masker = Masker()
        self._whole_run = self.now(story.duration)

    def now(self, seconds: float) -> Now:
        header = self.story.cassette.header
        return Now(header.time, header.time + seconds, header.utc_offset)

    def was_now(self, slot: Slot) -> bool:
        """Whether a moment was the present at any time in the run."""
        run = self._whole_run
        return both_now(slot.value, run, slot.value, run, announced=slot.noise is Noise.PRESENT)

    def mask(self, step: Step, content: Object) -> Masked:
        rules, masked = self._rules_for(step), Masked(content, {}, {})
        # On a model's step such a rule is about the prompt, and not about what the model decided.
        whole = next((rule for rule in rules if rule.covers_all and step.kind is not Kind.MODEL), None)
        mask, slots = self._masker.mask_part, masked.slots
        for name, value in comparable(content).items():
            if whole and name not in ("operation", "headers"):
                slots[(name,), None] = Slot(value, whole)
            elif name in ("tool", "retrieved"):
                masked.shape[name] = value
            elif name == "messages":
                masked.shape[name] = [mask(each, (name, at), "body", rules, slots) for at, each in enumerate(value)]
            else:
                part = {"operation": "path", "query": "query", "headers": "headers"}.get(name, "body")
                prefixes = _argument_prefixes(step.entry) if name == "arguments" else [()]
                masked.shape[name] = mask(value, (name,), part, rules, slots, prefixes)
        return masked

    def operation(self, step: Step) -> str:
        """The step's operation, with `<now>` and `<ignored>` for its noise."""
        text = decoded = _decoded_operation(step)
        for slot in self.mask(step, {"operation": text}).slots.values():
            if isinstance(slot.noise, IgnoreRule) or self.was_now(slot):
                text = text.replace(slot.value, "<ignored>" if isinstance(slot.noise, IgnoreRule) else "<now>", 1)
        return _operation(step) if text == decoded else text

    def key(self, masked: Masked, other: RunNoise, ids: Collection[str] = ()) -> bytes:
        """A key that is equal for all content, of this run or `other`, that could be the same but for noise.

        It keeps `ids`, and the moments that were the present in neither run.
        """
        content, shape, slots = masked
        kept = {
            place: slot.value
            for place, slot in slots.items()
            if (
                not (self.was_now(slot) or other.was_now(slot))
                if slot.noise in (Noise.CLOCK, Noise.PRESENT)
                else isinstance(slot.value, str) and slot.value in ids
            )
        }
        if isinstance(text := content.get("answer"), str) and (("answer",), None) not in slots:
            for place, slot in slots.items():
                text = text if place in kept else text.replace(str(slot.value), "<noise>", 1)
            return without_credentials(canonical(words(text)))
        return without_credentials(canonical([shape, sorted(map(repr, kept.items()))]))

    def _rules_for(self, step: Step) -> list[IgnoreRule]:
        rules = self._rules_at(step.entry.kind, step.entry.origin)
        request = step.entry.request() if any(rule.scope.path or rule.scope.method for rule in rules) else None
        return [rule for rule in rules if request is None or rule.scope.covers(request)]


def decisions_of(run: RunNoise) -> list[Decision]:
    """The run's decisions, in order."""
    answer = run.story.answer
    decisions: list[Decision] = []
    cause = None
    for step in run.story.steps:
        if step.entry.role is Role.KEPT:
            continue
        if step.kind is Kind.MODEL:
            decisions += (
                Decision(
                    Act.CALL, use.call.name, {"arguments": use.call.arguments}, step, use.result and use.result.content
                )
                for use in step.uses
            )
            cause = step.seq if step.uses else None
        elif _is_act(step) and not run.optional.covering(step.entry):
            decisions.append(_request(run, step, cause))
        if answer and answer[0] == step.seq:
            decisions.append(Decision(Act.ANSWER, "final answer", {"answer": parse_if_json(answer[1])}, step))
    return decisions


def _is_act(step: Step) -> bool:
    entry = step.entry
    if entry.operation.startswith(MCP_PREFIX):
        return entry.operation.removeprefix(MCP_PREFIX).startswith(_MCP_ACTS)
    return entry.kind in (Kind.TOOL, Kind.STATE, Kind.RETRIEVAL) and entry.role is Role.STEP


def _request(run: RunNoise, step: Step, cause: int | None) -> Decision:
    name, content, request, unpacks = run.operation(step), step.arguments, step.entry.request(), run.standard.unpacks
    if "body" in content and request.body.size <= ARGUMENTS_LIMIT:
        packed = unpacks and may_hold_container(request.body.read())
        if packed or isinstance(content["body"], str):
            form = normalise(request, (), unpacks=unpacks)
            if packed or form["format"] in ("multipart", "lines", "unpacked"):
                content = content | {"body": plain(form["body"])}
    if run.standard.compares_other_headers and (headers := _argument_headers(run, step.entry, request)):
        content = content | {"headers": headers}
    if step.kind is not Kind.RETRIEVAL:
        return Decision(Act.REQUEST, name, content, step, [step.status or step.entry.ending.value, step.result], cause)
    found = step.result if step.retrieved is None else step.retrieved
    return Decision(Act.RETRIEVAL, name, content | {"retrieved": found}, step, None, cause)


def _argument_headers(run: RunNoise, entry: Entry, request: Request) -> Object:
    """The headers that count, less those that only say how the rest was sent."""
    counted = normalise(replace(request, body=Body()), run.headers, unpacks=True)["headers"]
    counted.pop("host", None)
    if ";" not in counted.get("content-type", ";"):
        del counted["content-type"]
    others = run.headers.others(request.headers)
    varied = varied_by(entry.response()) if others else ()
    return {**counted, **{name: value for name, value in others.items() if name in varied}}


def _argument_prefixes(entry: Entry) -> list[Steps]:
    """Where a step's arguments stand in the body as sent, which is what rules name."""
    if entry.kind is Kind.MODEL:  # the agent may pass them on to any kind of tool
        return [(), ("arguments",), ("params", "arguments"), ("arguments", "arguments")]
    outer = "arguments" if entry.origin.scheme == "retape" else "params"
    named = entry.operation.startswith((f"{MCP_PREFIX}tools/call", f"{MCP_PREFIX}prompts/get"))
    return [(outer, "arguments") if named else (outer,)]


def _operation(step: Step) -> str:
    """Drops a loopback server's port, which is another in each run."""
    operation, origin = step.entry.operation, step.entry.origin
    if origin.host not in ("127.0.0.1", "::1", "localhost"):
        return operation
    return operation.replace(origin.authority, origin.authority.removesuffix(f":{origin.port}"), 1)


def _decoded_operation(step: Step) -> str:
    """With its path percent-decoded, as replay compares it."""
    operation = _operation(step)
    if "%" not in operation or "?" in operation:
        return operation
    return str(normalise(Request("", step.entry.origin, operation), ())["path"])


def words(answer: Any) -> Any:
    """An answer's text without its case, spacing and punctuation."""
    return _WORD.findall(answer.casefold()) if isinstance(answer, str) else answer


def comparable(value: Any) -> Any:
    """A JSON value with its numbers as `matching` holds them, except that 40.0 is 40."""
    if isinstance(value, dict):
        return {key: comparable(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [comparable(inner) for inner in value]
    if isinstance(value, float):
        return int(value) if value.is_integer() else Fraction(repr(value))
    return value
