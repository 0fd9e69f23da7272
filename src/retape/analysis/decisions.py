"""What an agent decided, apart from how anything was worded."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from retape.analysis.noise import Noise
from retape.analysis.story import Step, Story
from retape.dialects.identify import MCP_PREFIX
from retape.dialects.loose import Object, parse_if_json
from retape.matching.rules import IgnoreRule
from retape.store.events import Kind, Role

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
    """The tool, or the operation."""
    content: Object
    """What is compared: `arguments`, `query`, `body`, `messages`, `retrieved` or `answer`."""
    step: Step = field(repr=False)
    outcome: Any = None
    """What came back. It is no decision, but may explain the next one."""
    cause: int | None = None
    """The model step whose tool calls this request follows."""

    @property
    def seq(self) -> int:
        return self.step.seq

    @property
    def key(self) -> str:
        """Equal for decisions that are the same."""
        content = _words(self.content["answer"]) if self.act is Act.ANSWER else self.content
        return json.dumps([self.act, self.name, _whole_numbers(content)], sort_keys=True)


def decisions_of(story: Story, rules: Sequence[IgnoreRule] = ()) -> list[Decision]:
    """In order. Values that `rules` name, and the time of the run, are masked."""
    noise = Noise(story, rules)
    answer = story.answer
    decisions: list[Decision] = []
    cause = None
    for step in story.steps:
        if step.entry.role is Role.KEPT:
            continue
        if step.entry.kind is Kind.MODEL:
            decisions += _calls(step, noise)
            cause = step.seq if step.uses else None
        elif _is_act(step) and not noise.ignores(step):
            decisions.append(_request(step, noise, cause))
        if answer and answer[0] == step.seq:
            content = noise.mask(step, {"answer": parse_if_json(answer[1])})
            decisions.append(Decision(Act.ANSWER, "final answer", content, step))
    return decisions


def _calls(step: Step, noise: Noise) -> Iterator[Decision]:
    for use in step.uses:
        content = noise.mask(step, {"arguments": use.call.arguments})
        yield Decision(Act.CALL, use.call.name, content, step, use.result and use.result.content)


def _is_act(step: Step) -> bool:
    entry = step.entry
    if entry.operation.startswith(MCP_PREFIX):
        return entry.operation.removeprefix(MCP_PREFIX).startswith(_MCP_ACTS)
    return entry.kind in (Kind.TOOL, Kind.STATE, Kind.RETRIEVAL) and entry.role is Role.STEP


def _request(step: Step, noise: Noise, cause: int | None) -> Decision:
    content, name = noise.mask(step, step.arguments), noise.mask_operation(step)
    outcome = [step.status or step.entry.ending.value, step.result]
    if step.entry.kind is not Kind.RETRIEVAL:
        return Decision(Act.REQUEST, name, content, step, outcome, cause)
    found = step.result if step.retrieved is None else step.retrieved
    return Decision(Act.RETRIEVAL, name, content | {"retrieved": found}, step, None, cause)


def _words(answer: Any) -> Any:
    return _WORD.findall(answer.casefold()) if isinstance(answer, str) else answer


def _whole_numbers(value: Any) -> Any:
    """40.0 and 40 are one amount."""
    if isinstance(value, dict):
        return {key: _whole_numbers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
