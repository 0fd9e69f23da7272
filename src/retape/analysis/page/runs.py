"""A run's steps as the page draws them, with what a replay or a diff found at each."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from retape.analysis import figures, narrative
from retape.analysis.page import images
from retape.analysis.page.contents import PageContents
from retape.analysis.page.contexts import Contexts
from retape.analysis.page.exchanges import exchange_passages, request_passages
from retape.analysis.story import Step, Story
from retape.dialects.plain import message_value
from retape.dialects.reading import TurnReader
from retape.jsontext.values import Object, array, compact, count, obj, parse_if_json, string
from retape.store.body import WHOLE_LIMIT, Body
from retape.store.events import Event, Role
from retape.store.history import Split
from retape.terminal import plural, progress


class Flag(NamedTuple):
    """What a replay or a diff says of a step."""

    seq: int
    text: str
    finding: int | None
    """Its number among the sheet's findings."""
    request: Object
    """What the replay sent, as in the report's `details`."""
    extra: Object | None = None
    """The divergence, if it is about a call that is not in the run, and came before step `seq`."""

    @property
    def key(self) -> str:
        """The step's name in a link."""
        return f"new-{self.finding}" if self.extra else str(self.seq)


def run_json(story: Story, contents: PageContents, flags: Sequence[Flag] = (), *, crashed: bool = False) -> Object:
    """The page opens on the first of `flags`; else on the last step if it `crashed`, or on the first that failed."""
    contexts = Contexts(contents, has_held_history=any(turn.prompt.continues for turn in story.turns))
    at_step: dict[int, list[Flag]] = defaultdict(list)
    for flag in flags:
        at_step[flag.seq].append(flag)
    steps = []
    for step in progress(story.steps, "making the page", len(story.steps)):
        here = at_step.pop(step.seq, [])
        steps += [_extra_step(flag, contents) for flag in here if flag.extra]
        first, *others = _rows(step, story.reader, contexts, contents)
        steps += [first | _flagged([flag for flag in here if not flag.extra], contents), *others]
    steps += [_extra_step(flag, contents) for later in at_step.values() for flag in later if flag.extra]
    # The waterfall leaves out the agent's start-up, which may be most of a short run.
    start = min((step.entry.start for step in story.steps), default=0)
    seal = story.cassette.seal
    notable = steps[-1:] if crashed else [step for step in steps if step["failed"]]
    return {
        "tape": shlex.quote(story.cassette.name),
        "command": shlex.join(seal.command) if seal and seal.command else "CMD...",
        "start": start,
        "span": max((step.entry.end for step in story.steps), default=0) - start,
        "first": flags[0].key if flags else next((step["key"] for step in notable), None),
        "agents": contexts.agents,
        "steps": steps,
    }


def _rows(step: Step, reader: TurnReader, contexts: Contexts, contents: PageContents) -> list[Object]:
    """One for the step, or one for each turn if it is a WebSocket with several."""
    event = step.entry.event()
    split = reader.split(event) if step.turns else None
    turns = step.turns
    if step.earlier:  # the story has only the new messages
        (turn,), (whole,) = turns, reader.read(replace(event, response=None), split)
        turns = [replace(turn, prompt=replace(turn.prompt, messages=whole.prompt.messages))]
    keys = [str(step.seq), *(f"{step.seq}.{number}" for number in range(2, len(turns) + 1))]
    read = [
        contexts.add(key, turn, event, lambda: _bodies(event, split)) for key, turn in zip(keys, turns, strict=False)
    ]
    told = _generated_images(step, event, contents) if turns else exchange_passages(event, contents)
    told += [contents.passage("retrieved", step.retrieved)] if step.retrieved else []
    told += [contents.passage("error", failure)] if (failure := narrative.failure(step)) else []
    # A request is stored as its difference from the turn before, or from the last call of the same operation.
    name, base = (keys[0], read[0]["since"]) if read else (step.entry.operation,) * 2
    raw = _raw(event, split, name, base, contents)
    parts = step.by_turn() if len(turns) > 1 else [step]
    return [
        _row(part)
        | {"key": keys[at], "turns": read[at : at + 1], "passages": told if part is parts[-1] else [], "raw": raw}
        for at, part in enumerate(parts)
    ]


def _bodies(event: Event, split: Split[Any] | None) -> Iterator[Body]:
    """Where an image may be. A new one is near the end."""
    yield from [event.response.body] if event.response else []
    if split is None:
        yield event.request.body
        return
    longest_first = sorted(split.lists, key=lambda each: -len(each.items))
    yield from (Body.of(item.raw) for each in longest_first for item in reversed(each.items))
    yield Body.of(split.outline)


def _raw(event: Event, split: Split[Any] | None, name: str, base: str | None, contents: PageContents) -> Object:
    request, response = event.request, event.response
    head = _head(f"{request.method} {request.url}", request.headers)
    raw = {"request": contents.raw.add_request(head, request.body, split, name, base)}
    if response is not None:
        head = _head(f"{response.status} {response.reason}".strip(), [*response.headers, *response.trailers])
        raw["response"] = contents.raw.add(head, response.body)
    if event.messages:
        lines = (f"{each.sender}: {compact(message_value(each, WHOLE_LIMIT))}" for each in event.messages)
        said = Body.of("\n".join(lines).encode(errors="backslashreplace"))
        raw["messages"] = contents.raw.add(plural(len(event.messages), "message"), said)
    return raw


def _row(step: Step) -> Object:
    entry = step.entry
    return {
        "seq": step.seq,
        "kind": step.kind,
        "operation": narrative.operation(step),
        "short": narrative.short_operation(step),
        "status": narrative.status(step),
        "decision": narrative.decision(step),
        "tags": narrative.tags(step),
        "failed": has_failed(step),
        "served": entry.role is not Role.KEPT and not narrative.is_servers_response(step),
        "start": entry.start,
        "end": entry.end,
        "time": figures.duration(entry.end - entry.start),
        "measures": narrative.measures(step),
    }


def has_failed(step: Step) -> bool:
    """An MCP tool reports its failure inside a successful response."""
    return step.failed or obj(step.result).get("isError") is True


def _generated_images(step: Step, event: Event, contents: PageContents) -> list[int]:
    """Those of an answer that is no message."""
    if event.response is None or not step.turns[-1].reply.summary:
        return []
    body = event.response.body
    found = list(filter(None, [images.image_in(body), *images.images_inside(body).values()]))
    return [contents.passage("images", "", pictures=found)] if found else []


def _head(first_line: str, headers: Iterable[Sequence[str]]) -> str:
    return "\n".join([first_line, *(": ".join(pair) for pair in headers)])


def _flagged(flags: list[Flag], contents: PageContents) -> Object:
    if not flags:
        return {}
    found: Object = {
        "flags": list(dict.fromkeys(flag.text for flag in flags)),
        "findings": [flag.finding for flag in flags if flag.finding is not None],
    }
    if request := next((flag.request for flag in flags if flag.request), None):
        headers = ([str(word) for word in array(pair)] for pair in array(request, "headers"))
        head = _head(f"{string(request, 'method')} {string(request, 'url')}", headers)
        found["replayed"] = contents.raw.add(head, Body.of(string(request, "body").encode(errors="replace")))
        if request.get("body") is None:
            found["replayedNotice"] = (
                f"The body is binary or too large, and was not kept: {count(request, 'size'):,} bytes."
            )
    return found


def _extra_step(flag: Flag, contents: PageContents) -> Object:
    kind, operation = string(flag.extra, "kind"), string(flag.extra, "operation")
    url, body = string(flag.request, "url"), string(flag.request, "body")
    return {
        "key": flag.key,
        "kind": kind,
        "operation": operation,
        "short": operation,
        "decision": figures.brief(body, 120),
        "tags": [],
        "failed": False,
        "measures": [("url", url)] if url else [],
        "turns": [],
        "passages": request_passages(url.partition(":")[0], parse_if_json(body), contents, kind),
        "raw": {},
    } | _flagged([flag], contents)
