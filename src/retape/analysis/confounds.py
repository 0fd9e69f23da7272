"""What differs between two runs besides their decisions. Each may be a second change made at once."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from retape.analysis.decisions import RunNoise
from retape.analysis.story import Story
from retape.store.events import Kind


def confounds(a: Story, b: Story) -> Iterator[str]:
    ours, theirs = _settings(a), _settings(b)
    if a.turns and b.turns:
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                yield f"{name} differs: {_listed(ours.get(name))} in A, {_listed(theirs.get(name))} in B"
    inputs_a, inputs_b = _inputs(a), _inputs(b)
    for name in inputs_a | inputs_b:
        if inputs_a.get(name) != inputs_b.get(name):
            yield f"the input {name} differs"
    for side, story in (("A", a), ("B", b)):
        if story.cassette.seal is None:
            yield f"{side} is unsealed: its recorder stopped early, so later steps may be missing"
    codes = [seal.exit_code for story in (a, b) if (seal := story.cassette.seal) and seal.exit_code is not None]
    if len(set(codes)) == 2:
        yield f"the exit code differs: {codes[0]} in A, {codes[1]} in B"


def other_prompts(a: RunNoise, b: RunNoise) -> Iterator[str]:
    ours, theirs = _opening(a, b), _opening(b, a)
    return (f"{name} differs" for name in ours if theirs and ours[name] != theirs[name])


def _opening(run: RunNoise, other: RunNoise) -> dict[str, bytes]:
    """What the first chat of a run was told, before the model had any say."""
    step = next((step for step in run.story.steps if step.turns and step.turns[0].reply.parts), None)
    if step is None:
        return {}
    prompt = step.turns[0].prompt
    told = {
        "the system prompt": prompt.system,
        "the set of tool definitions": {tool.name: [tool.description, tool.schema] for tool in prompt.tools},
        "the first request's text": [message.text for message in prompt.messages],
    }
    return {name: run.key(step, {name: value}, other) for name, value in told.items()}


def _settings(story: Story) -> dict[str, set[str]]:
    settings: dict[str, set[str]] = {}
    for turn in story.turns:
        named = {"the model": turn.model, "the model revision": turn.reply.revision}
        for name, value in turn.prompt.parameters.items():
            named[f"the parameter {name}"] = json.dumps(value, sort_keys=True, ensure_ascii=False)
        for name, text in named.items():
            if text:
                settings.setdefault(name, set()).add(text)
    return settings


def _inputs(story: Story) -> dict[str, object]:
    return {step.entry.operation: step.result for step in story.steps if step.entry.kind is Kind.INPUT}


def _listed(values: Iterable[str] | None) -> str:
    text = ", ".join(sorted(values or ["unset"]))
    return text if len(text) <= 120 else f"{text[:119]}…"
