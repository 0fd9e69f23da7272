"""Assertions drawn from a run: few enough to read, and only about values that the next run will have too."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from retape.analysis.story import Story
from retape.jsontext.values import obj
from retape.matching.clock import find_moments
from retape.redaction.placeholders import holds_placeholder
from retape.regression.cases.observed_calls import ObservedCall, ObservedRun
from retape.regression.cases.schemas import flaw, inferred, violation

type Draft = dict[str, Any]
"""An `[[assert]]` table."""

_MOST_CALLS = 6
_MOST_FIELDS = 6
_SHORT_TEXT = 60
_SHORT_SCHEMA = 600
_FREE_TEXT_WORDS = 4
_READS = re.compile(r"(?i)(?:^|[\W_])(?:get|list|read|search|find|look|fetch|query|check|view|show|think)")
_PROSE_KEYS = ("description", "title", "examples", "default")
_NAMED_SCHEMAS = ("properties", "$defs", "definitions", "patternProperties")


def draw(story: Story, conduct: ObservedRun, noise: Collection[str] = ()) -> list[Draft]:
    """Draft assertions from a run. `noise` holds the values that are known to change from run to run."""

    def about(key: str, call: ObservedCall) -> Draft:
        fields = [pair for pair in obj(call.arguments).items() if pair[0].isprintable() and _is_steady(pair[1], noise)]
        having = dict(fields[:_MOST_FIELDS])
        return {key: _name(call, noise)} | ({"with": having} if having else {})

    chosen = {call.name: call for call in conduct.calls if call.chosen}
    acts = [call for call in conduct.calls if call.is_act]
    main = list((chosen or {call.name: call for call in acts}).values())[-_MOST_CALLS:]
    offered = {tool.name: tool.schema for turn in story.turns for tool in turn.prompt.tools if not tool.remote}
    drafts = [about("called", call) for call in main]
    for call in main[-1:]:
        if schema := _schema(call, offered.get(call.name), conduct):
            drafts.append({"arguments_of": _name(call, noise), "schema": schema})
    drafts += [
        {"called": _name(then, noise), "after_error": _name(failed, noise)} for failed, then in _fallbacks(conduct)
    ]
    unused = [name for name in offered if name and not conduct.named(name) and not _READS.search(name)]
    drafts += [{"never": name} for name in unused[:_MOST_CALLS]]
    drafts += [about("last_request", call) for call in acts[-1:]]
    if conduct.exit_code is not None:
        drafts.append({"exit_code": conduct.exit_code})
    return drafts + list(_output(story, conduct, noise))


def _name(call: ObservedCall, noise: Collection[str]) -> str:
    parts = call.name.split("/")
    return "/".join(part if part not in noise and part.isprintable() else "*" for part in parts)


def _is_steady(value: Any, noise: Collection[str]) -> bool:
    """Whether the next run will have this value too. A live model would word free text differently."""
    if not isinstance(value, str | int | float):
        return False
    text = str(value)
    short = len(text) <= _SHORT_TEXT and len(text.split()) <= _FREE_TEXT_WORDS
    return short and text.isprintable() and not _is_noisy(text, noise)


def _is_noisy(text: str, noise: Collection[str]) -> bool:
    return (
        any(find_moments(text))
        or holds_placeholder(text.encode(errors="replace"))
        or any(value in text for value in noise)
    )


def _schema(call: ObservedCall, declared: Any, conduct: ObservedRun) -> Any:
    """A schema for a call's arguments: the tool's own if it is short and the run met it, or else an inferred one."""
    if not isinstance(call.arguments, dict) or not call.arguments:
        return None
    for schema in (_without_prose(obj(declared)), inferred(call.arguments)):
        text = json.dumps(schema)
        usable = schema.get("properties") and len(text) <= _SHORT_SCHEMA and not flaw(text)
        if usable and not any(violation(each.arguments, schema) for each in conduct.named(call.name)):
            return text if re.search(r"[ \[]null|\\ud", text) else schema  # TOML cannot spell these
    return None


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_prose(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: {name: _without_prose(inner) for name, inner in obj(value).items()}
        if key in _NAMED_SCHEMAS
        else _without_prose(value)
        for key, value in schema.items()
        if key not in _PROSE_KEYS
    }


def _fallbacks(conduct: ObservedRun) -> Iterator[tuple[ObservedCall, ObservedCall]]:
    """Each operation's first failure, with what the agent turned to: something else, or failing that a retry."""
    seen: set[str] = set()
    for at, call in enumerate(conduct.calls):
        if call.failed and not call.housekeeping and call.name not in seen and len(seen) < _MOST_CALLS:
            seen.add(call.name)
            later = [each for each in conduct.calls[at + 1 :] if each.is_act or each.kind is call.kind]
            if later:
                yield call, next((each for each in later if each.name != call.name), later[0])


def _output(story: Story, conduct: ObservedRun, noise: Collection[str]) -> Iterator[Draft]:
    for line in conduct.output.strip().splitlines()[-1:]:
        text = line.strip()[:120]
        timed = re.search(r"\d ?(?:m?s|sec\w*)\b", text)
        if text.isprintable() and not timed and not _is_noisy(text, noise):
            said = str(story.answer[1]).strip() if story.answer else ""
            quotes_model = said and (text in said or said.splitlines()[-1][:20] in line)
            yield {"output": text} | ({"trial": False} if quotes_model else {})
