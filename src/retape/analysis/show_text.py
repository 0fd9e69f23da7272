"""A run in the terminal: as a timeline, one step in full, or the stable text that git compares."""

from __future__ import annotations

import math
from dataclasses import replace

from rapidfuzz.distance import Prefix
from rich.cells import cell_len

from retape.analysis import figures, narrative
from retape.analysis.decisions import RunNoise
from retape.analysis.file_changes import print_files
from retape.analysis.narrative import Narrator, Passage
from retape.analysis.screen import Screen, Span, pad
from retape.analysis.story import Step, Story
from retape.dialects.plain import as_text, message_value
from retape.dialects.reading import read_turns
from retape.dialects.turn import Prompt
from retape.jsontext.values import compact
from retape.matching.standards import standard_for
from retape.store.body import WHOLE_LIMIT, Body
from retape.store.events import Event, Headers, Kind, Role, media_type
from retape.terminal import one_line, plural

_COLUMNS = ("#", "kind", "operation", "status", "time", "tokens", "cost")
_NUMERIC = ("#", "time", "tokens", "cost")
_KIND_STYLES = {Kind.MODEL: "magenta", Kind.TOOL: "cyan", Kind.RETRIEVAL: "green", Kind.STATE: "yellow"}
_LABEL_STYLES = {"user": "blue", "assistant": "magenta", "call": "cyan", "result": "cyan", "error": "red"}
_LABEL_STYLES |= {"removed": "yellow", "turn": "bold"}
_UNTOLD = ("tools", "parameters", "thinking", "reply")
_MOST_PASSAGES = 12


def print_timeline(story: Story, screen: Screen, *, brief: bool = False) -> None:
    """A line for each step and, unless `brief`, under it what is new there."""
    screen.line((story.cassette.name, "bold"))
    screen.fields([*narrative.facts(story), ("total", narrative.totals(story))])
    if story.steps:
        _print_steps(story, screen, brief)
        if not brief and (screen.has_cut or any(step.has_size_only for step in story.steps)):
            screen.line()
            screen.line(("Long texts are cut, or given by their size. In full: retape show TAPE SEQ", "dim"))
    print_files(story.cassette, screen, patches=not brief)


def _print_steps(story: Story, screen: Screen, brief: bool) -> None:
    rows = [_cells(step) for step in story.steps]
    widths = {
        name: max(map(cell_len, (name, *cells)))
        for name, cells in zip(_COLUMNS, zip(*rows, strict=True), strict=True)
        if any(cells)
    }
    others = sum(widths.values()) - widths.get("operation", 0) + 2 * len(widths)
    room = max(screen.width - others - 20, 24) if screen.width else None
    widths["operation"] = min(widths.get("operation", 0), room or 60)
    left = screen.width - others - widths["operation"] if screen.width else math.inf

    def columns(cells: tuple[str, ...], styles: dict[str, str]) -> list[Span]:
        return [
            (_cell(name, cell, widths[name], cut=bool(room)), styles.get(name, "dim"))
            for name, cell in zip(_COLUMNS, cells, strict=True)
            if name in widths
        ]

    screen.line()
    screen.line(*columns(_COLUMNS, {}), ("decision", "dim"), fit=True)
    narrator, system = Narrator(story), ""
    for step, cells in zip(story.steps, rows, strict=True):
        styles = {"kind": _KIND_STYLES.get(step.kind, "dim"), "operation": "bold"}
        styles["status"] = "red" if step.failed else "dim"
        if room and cell_len(cells[2]) > widths["operation"]:
            cells = (*cells[:2], one_line(narrative.short_operation(step)), *cells[3:])
        tags = "".join(f"[{tag}] " for tag in narrative.tags(step))
        decision = narrative.decision(step)
        # What a tool was asked, and what it said, get lines of their own where the terminal is too narrow.
        below = not (brief or step.turns) and cell_len(tags + decision) > left
        screen.line(*columns(cells, styles), (tags, "yellow"), "" if below else decision, fit=True)
        if not brief:
            skipped = _UNTOLD if below else (*_UNTOLD, "request", "response")
            told = [passage for passage in narrator.tell(step) if passage.label not in skipped]
            for at, passage in enumerate(told):
                if passage.label == "system":
                    told[at], system = passage._replace(value=_from_change(system, passage.value)), passage.value
            _print_briefly(told, step, " " * (widths["#"] + 4), screen)


def _from_change(old: str, new: str) -> str:
    """`new` from just before it parts from `old`, so that a change far into a long text is in sight."""
    same = Prefix.similarity(old, new)
    return new if same < 60 or old == new else f"…{new[same - 40 :]}"


def _cells(step: Step) -> tuple[str, ...]:
    entry = step.entry
    time, cost = figures.duration(entry.end - entry.start), figures.dollars(step.cost)
    operation = one_line(narrative.operation(step))
    return str(step.seq), step.kind.value, operation, narrative.status(step), time, figures.tokens(step.usage), cost


def _cell(name: str, text: str, width: int, *, cut: bool) -> str:
    return (pad(text, width, right=name in _NUMERIC) if cut or cell_len(text) <= width else text) + "  "


def _print_briefly(told: list[Passage], step: Step, indent: str, screen: Screen) -> None:
    if len(step.turns) == 1 and len(told) > _MOST_PASSAGES + 1:
        hidden = told[:-_MOST_PASSAGES]
        removed = [passage for passage in hidden if passage.label == "removed"]
        screen.line(indent, (f"… {len(hidden) - len(removed):,} more: show step {step.seq}", "dim"))
        told = removed + told[len(hidden) :]
    for label, value, name in told:
        head = (f"{label:10} ", _LABEL_STYLES.get(label, "dim"))
        screen.line(indent, head, (name and f"{name} ", "bold"), figures.brief(value, 200), fit=True)


def print_step(story: Story, screen: Screen, *, history: bool) -> None:
    """The story's last step in full. With `history`, also all that a chat turn repeats."""
    *before, step = story.steps
    event = step.entry.event()
    narrator = Narrator(story)
    if history:
        step = replace(step, turns=read_turns(event), earlier=0)
    else:
        for earlier in before:
            narrator.tell(earlier)
    screen.line((f"step {step.seq}: {step.kind} {narrative.operation(step)}", "bold"))
    screen.fields(
        [*narrative.measures(step), *_setup(step), ("protocol", event.protocol), ("hash", event.request_hash)]
    )
    request, response = event.request, event.response
    _print_head(f"{request.method} {request.url}", request.headers, screen)
    if not step.turns:
        _print_body(request.body, request.headers, "request", screen)
    if response is not None:
        _print_head(f"{response.status} {response.reason}", response.headers, screen)
        if not step.turns:
            _print_body(response.body, response.headers, "response", screen)
        if response.trailers:
            _print_head("trailers", response.trailers, screen)
    if not step.turns:
        _print_messages(event, screen)
    told = narrator.tell(step)
    if repeated := _repeated(step, told):
        screen.line()
        screen.line((f"… left out, as told before: {repeated}. --all shows everything", "dim"))
    for passage in told:
        if passage.label in ("retrieved", "error") or (step.turns and passage.label != "parameters"):
            screen.line()
            _print_passage(passage, 0, screen)


def _setup(step: Step) -> list[tuple[str, str]]:
    prompt = step.turns[-1].prompt if step.turns else Prompt()
    tools = ", ".join(tool.name for tool in prompt.tools)
    parameters = ", ".join(f"{name}={compact(value)}" for name, value in prompt.parameters.items())
    return [(name, text) for name, text in (("parameters", parameters), ("tools", tools)) if text]


def _repeated(step: Step, told: list[Passage]) -> str:
    prompt = step.turns[0].prompt if step.turns else Prompt()
    labels = {passage.label for passage in told}
    parts = {
        "the system prompt": prompt.system and "system" not in labels,
        "the tool definitions": prompt.tools and "tools" not in labels,
        plural(step.earlier, "earlier message"): step.earlier,
    }
    return ", ".join(name for name, left_out in parts.items() if left_out)


def _print_head(first_line: str, headers: Headers, screen: Screen) -> None:
    screen.line()
    screen.line((first_line, "bold"))
    for name, value in headers:
        screen.line("  ", (f"{name}: ", "dim"), value)


def _print_body(body: Body, headers: Headers, side: str, screen: Screen) -> None:
    if not body.size:
        return
    text = None if body.is_large else as_text(body.read())
    screen.line()
    if text is None:
        size = f"{body.size:,} bytes of {media_type(headers) or 'data'}"
        screen.line("  ", (f"{size}; --body {side} writes them out", "dim"))
    else:
        screen.block(figures.spelled(text).rstrip("\n"), 2)


def _print_messages(event: Event, screen: Screen) -> None:
    for message in event.messages:
        screen.line()
        screen.line((message.sender.value, "bold"), (f" at {figures.duration(message.at)}", "dim"))
        screen.block(figures.spelled(message_value(message, WHOLE_LIMIT)), 2)


def _print_passage(passage: Passage, indent: int, screen: Screen) -> None:
    style = _LABEL_STYLES.get(passage.label, "yellow")
    if passage.label == "turn":
        screen.line(" " * indent, (f"turn {passage.value}", style))
        return
    screen.line(" " * indent, (passage.label, style), (f" {passage.name}", "bold"))
    screen.block(figures.spelled(passage.value), indent + 2)


def print_stable(story: Story, screen: Screen) -> None:
    """The story without step numbers, times, ids or costs, so that a line differs only if the run does."""
    in_git = ("command", "models", "labels", "unsealed", "not recorded")
    screen.fields(fact for fact in narrative.facts(story) if fact[0] in in_git)
    narrator, noise = Narrator(story), RunNoise(story, standard_for(story.cassette.format))
    for step in story.steps:
        told = narrator.tell(step)
        entry = step.entry
        if entry.kind in (Kind.CLOCK, Kind.RANDOM, Kind.ID) or entry.role is Role.OPTIONAL:
            continue
        screen.line()
        source = "".join(f" [{tag}]" for tag in narrative.tags(step) if not tag.startswith("within"))
        operation = f"{noise.operation(step)} {entry.model or ''}".strip()
        screen.line(f"{step.kind} {operation}: {narrative.status(step)}{source}")
        for passage in told:
            if passage.label != "thinking":
                _print_passage(passage, 2, screen)
    if story.cassette.seal and story.cassette.seal.snapshot:
        print_files(story.cassette, screen, patches=True, whole=True)
