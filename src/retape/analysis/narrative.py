"""Descriptions of a run and its steps, shared by the terminal and the page."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, assert_never

from retape.analysis import figures
from retape.analysis.command_summaries import answer_in_short, asked_in_short
from retape.analysis.story import Step, Story
from retape.dialects.turn import (
    Attachment,
    ChatMessage,
    Part,
    Prompt,
    Reply,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolResult,
    Turn,
)
from retape.jsontext.values import obj, string
from retape.store.events import COMMAND_SCHEMES, Ending, Kind, Role, Source
from retape.store.inbound import SERVER
from retape.terminal import plural

_SETUP = ("system", "tools", "parameters")
"""The labels of passages that say how a model was set up, rather than what was said."""

_FAILURES = {
    Ending.ABANDONED: "the client hung up first",
    Ending.DNS: "the host name did not resolve",
    Ending.REFUSED: "the connection was refused",
    Ending.UNREACHABLE: "the host was unreachable",
    Ending.TLS: "the TLS handshake failed",
    Ending.RESET: "the connection was reset",
    Ending.CUT: "the answer was cut short",
    Ending.INTERRUPTED: "the recording stopped before it ended",
}


class Passage(NamedTuple):
    label: str
    """A role, one of _SETUP, or: turn, removed, thinking, call, result, error, reply, request, response, retrieved."""
    value: Any
    name: str = ""
    """The tool, for a call or a result."""


def facts(story: Story) -> list[tuple[str, str]]:
    """The labelled facts about a run as a whole."""
    header, seal = story.cassette.header, story.cassette.seal
    known = [("run", f"{header.run_id}, recorded {figures.moment(header.time)}")]
    if header.parent:
        known.append(("fork of", f"{header.parent.run_id}: {header.parent.reason}"))
    known.append(("imported from", header.imported_from or ""))
    if steps := ", ".join(str(step.seq) for step in story.steps if step.entry.accepted):
        known.append(("accepted", f"the model never saw the prompts of step {steps}; `retape update` asks it"))
    if seal is None:
        known.append(("unsealed", "the recorder stopped early, so later steps may be missing"))
    else:
        code = "" if seal.exit_code is None else f" (exit {seal.exit_code})"
        known.append(("command", (shlex.join(seal.command) + code).strip()))
        known.append(("not recorded", ", ".join(seal.unrecorded)))
    known += [
        ("models", ", ".join(_model(*model) for model in story.models.items())),
        ("commit", header.commit or ""),
        ("labels", ", ".join(f"{name}={value}" for name, value in header.labels.items())),
        ("signed by", story.cassette.signer or ""),
        ("encrypted", f"to {plural(len(story.cassette.recipients), 'key')}" if story.cassette.encrypted else ""),
        ("expires", figures.moment(header.expires) if header.expires else ""),
    ]
    for mark in story.cassette.marks:
        why = mark.reason or string(mark.data, "verdict")
        known.append(("mark", f"{mark.name} by {mark.who}, {figures.moment(mark.when)}{why and f': {why}'}"))
    return [(name, text) for name, text in known if text]


def _model(asked: str, revisions: list[str]) -> str:
    return asked if revisions in ([], [asked]) else f"{asked} ({', '.join(revisions)})"


def totals(story: Story) -> str:
    usage, cost = story.usage, figures.dollars(story.cost)
    if story.unpriced:
        cost = f"{cost} and {plural(story.unpriced, 'step')} of unknown price" if cost else "price unknown"
    tokens = f"tokens {figures.tokens_in_full(usage)}" if usage else ""
    return "; ".join(filter(None, [plural(len(story.steps), "step"), figures.duration(story.duration), tokens, cost]))


def operation(step: Step) -> str:
    model = step.entry.model or (step.turns[0].model if step.turns else None)
    name = step.entry.operation if step.kind is step.entry.kind else step.turns[0].operation
    return f"{name} {model or ''}".strip()


def short_operation(step: Step) -> str:
    """A short name for a step: the model, or the path without its host."""
    entry = step.entry
    model = entry.model or (step.turns[0].model if step.turns else None)
    return model or entry.operation.replace(f" {entry.origin.authority}/", " …/", 1)


def status(step: Step) -> str:
    entry = step.entry
    if step.status is None:
        return "none" if entry.ending is Ending.COMPLETE else entry.ending.value
    if entry.origin.scheme == "retape" and not is_servers_response(step):
        return "raised" if step.status >= 400 else "ok"
    return f"{step.status} {entry.ending}" if failure(step) else str(step.status)


def is_servers_response(step: Step) -> bool:
    return step.entry.origin == SERVER and step.kind is Kind.OUTPUT


def tags(step: Step) -> list[str]:
    entry = step.entry
    named = [entry.source.value] if entry.source is not Source.CASSETTE else []
    named += [entry.role.value] if entry.role is not Role.STEP else []
    named += [f"delayed {figures.duration(entry.delay)}"] if entry.delay else []
    return named + ([f"within {entry.within}"] if entry.within else [])


def decision(step: Step) -> str:
    """What came of a step, in a few words."""
    if len(step.turns) > 1:
        return plural(len(step.turns), "turn") + (f", {_calls(step)}" if step.uses else "")
    if step.turns and not step.failed:
        reply = step.turns[0].reply
        said = ["answers"] if reply.text and all(call.remote for call in reply.calls) else []
        return ", ".join([_calls(step), *said] if step.uses else said) or reply.summary or _wordless(reply)
    if step.turns or step.status is None:
        return "fails"
    given, got = _asked(step), step.result if step.retrieved is None else plural(len(step.retrieved), "result")
    if (scheme := step.entry.origin.scheme) in COMMAND_SCHEMES:
        given, got = asked_in_short(scheme, obj(step.arguments, "body")) or given, answer_in_short(got)
    elif step.entry.origin == SERVER and step.kind is Kind.INPUT:
        return "" if got is None else figures.brief(got, 200)
    asked = figures.brief(given, 80) if given else ""
    if step.failed and string(got, "message"):
        got = ": ".join(filter(None, [string(got, "type"), string(got, "message")]))
    return f"{asked} → {figures.brief(got, 120)}".strip() if got is not None else asked


def _wordless(reply: Reply) -> str:
    return ", ".join(part.type for part in reply.parts if isinstance(part, Attachment)) or reply.finish_reason


def _calls(step: Step) -> str:
    return f"calls {', '.join(dict.fromkeys(use.call.name for use in step.uses))}"


def _asked(step: Step) -> Any:
    if step.entry.origin.scheme in COMMAND_SCHEMES:  # its query only marks it as set-up
        return step.arguments.get("body")
    return next(iter(step.arguments.values())) if len(step.arguments) == 1 else step.arguments


def failure(step: Step) -> str:
    """How the exchange broke off, if it did."""
    entry = step.entry
    # An SDK hangs up as soon as it has the last event of a stream.
    reply = step.turns[-1].reply if step.turns else Reply()
    finished = reply.finish_reason or (step.status == 101 and reply.usage)
    if entry.ending is Ending.COMPLETE or (entry.ending is Ending.ABANDONED and finished):
        return ""
    return _FAILURES[entry.ending] + (f": {entry.detail}" if entry.detail else "")


class Narrator:
    """Describes steps in order. It shows a model's set-up only when that changes."""

    def __init__(self, story: Story) -> None:
        self._tool_names = {id(use.result): use.call.name for use in story.uses if use.result}
        self._setup: dict[str, Any] = {}

    def tell(self, step: Step) -> list[Passage]:
        told = [self._removed(step.removed)] if step.removed else []
        for number, turn in enumerate(step.turns, 1):
            told += [Passage("turn", f"{number} of {len(step.turns)}")] if len(step.turns) > 1 else []
            told += self._turn(turn)
        told += _plain(step)
        return told + ([Passage("error", why)] if (why := failure(step)) else [])

    def _removed(self, messages: list[ChatMessage]) -> Passage:
        """A line for each thing that they said."""
        said = (passage for message in messages for passage in passages(message.role, message.parts, self._tool_name))
        lines = (f"{f'{label} {name}'.strip()}: {figures.brief(value, 80)}" for label, value, name in said)
        return Passage("removed", "\n".join(lines), f"{plural(len(messages), 'earlier message')}:")

    def _turn(self, turn: Turn) -> Iterator[Passage]:
        yield from self._changed_setup(turn.prompt)
        for message in turn.prompt.messages:
            yield from passages(message.role, message.parts, self._tool_name)
        yield from passages("assistant", turn.reply.parts, self._tool_name)
        yield from _closing(turn.reply)

    def _changed_setup(self, prompt: Prompt) -> Iterator[Passage]:
        tools = {tool.name: definition(tool) for tool in prompt.tools}
        for label, value in zip(_SETUP, (prompt.system, tools, prompt.parameters), strict=True):
            if value and value != self._setup.get(label):
                yield Passage(label, value)
            self._setup[label] = value

    def _tool_name(self, result: ToolResult) -> str:
        return self._tool_names.get(id(result), result.name)


def definition(tool: Tool) -> Any:
    return "run by the provider" if tool.remote else {"description": tool.description, "schema": tool.schema}


def passages(role: str, parts: list[Part], tool_name: Callable[[ToolResult], str]) -> Iterator[Passage]:
    """One message, or one reply."""
    # Citations cut one text into many blocks.
    text = ""
    for part in [*parts, None]:
        if isinstance(part, Text):
            text += part.text if role == "assistant" or not text else f"\n{part.text}"
            continue
        if text.strip():
            yield Passage(role, text)
        text = ""
        match part:
            case Thinking():
                yield from [Passage("thinking", part.text)] if part.text else []
            case Attachment():
                yield Passage(role, f"[{part.type}: {part.reference}]")
            case ToolCall():
                yield Passage("call", part.arguments, part.name + (" (remote)" if part.remote else ""))
            case ToolResult():
                yield Passage("result", part.content, (tool_name(part) + " (failed)" * part.is_error).strip())
            case None:
                pass
            case _:
                assert_never(part)


def _closing(reply: Reply) -> Iterator[Passage]:
    if reply.summary:
        yield Passage("reply", reply.summary)
    if reply.error:
        yield Passage("error", reply.error)


def _plain(step: Step) -> Iterator[Passage]:
    if step.turns:
        return
    if _asked(step):
        yield Passage("request", _asked(step))
    if step.retrieved:
        yield Passage("retrieved", step.retrieved)
    if step.result is not None:
        yield Passage("response", step.result)


def measures(step: Step) -> list[tuple[str, str]]:
    """The figures and details that are shown under one step."""
    entry, usage = step.entry, step.usage
    reply = step.turns[-1].reply if step.turns else Reply()
    known = [
        ("status", status(step)),
        ("time", f"{figures.duration(entry.end - entry.start)}, from {figures.duration(entry.start)}"),
        ("revision", reply.revision),
        ("finish", reply.finish_reason),
        ("tokens", figures.tokens_in_full(usage) if usage else ""),
        ("cost", figures.dollars(step.cost)),
        ("source", ", ".join(dict.fromkeys([entry.source.value, *tags(step)]))),
    ]
    return [(name, text) for name, text in known if text]
