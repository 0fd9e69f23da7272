"""What an agent did in one run, in the terms that assertions use."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from retape.dialects.identify import MCP_PREFIX
from retape.dialects.plain import arguments_of, result_of
from retape.dialects.reading import read_turns
from retape.jsontext.values import obj
from retape.matching.report import Divergence, Reason
from retape.store.body import WHOLE_LIMIT
from retape.store.events import Ending, Event, Kind, Role
from retape.store.snapshot import FileChange

_MCP_TOOL = f"{MCP_PREFIX}tools/call "
_MCP_UPKEEP = re.compile(f"{MCP_PREFIX}(?!tools/call|resources/read|prompts/get).*")
_ACTS = (Kind.TOOL, Kind.STATE, Kind.RETRIEVAL)


@dataclass(frozen=True, slots=True)
class ObservedCall:
    """A tool that a model chose, or a request that the agent made, whether or not it was answered."""

    name: str
    arguments: Any
    kind: Kind | None = None
    """None for a model's choice."""
    failed: bool = False
    """The cassette answered it with an error. A miss is not one."""
    housekeeping: bool = False

    @property
    def chosen(self) -> bool:
        return self.kind is None

    @property
    def is_act(self) -> bool:
        return self.kind in _ACTS and not self.housekeeping

    def is_named(self, pattern: str) -> bool:
        return any(_glob(pattern).fullmatch(name) for name in (self.name, self.name.removeprefix(_MCP_TOOL)))


@dataclass(slots=True)
class ObservedRun:
    calls: list[ObservedCall] = field(default_factory=list)
    """In the order in which they began."""
    exit_code: int | None = None
    output: str = ""
    files: Sequence[FileChange] = ()
    """What it did to the project's files. Known only if its writes were thrown away."""

    def named(self, pattern: str) -> list[ObservedCall]:
        return [call for call in self.calls if call.is_named(pattern)]

    def changed(self, pattern: str) -> list[FileChange]:
        return [change for change in self.files if _glob(pattern).fullmatch(change.name)]


def calls_of(events: Iterable[tuple[Event, bool]], divergences: Iterable[Divergence] = ()) -> list[ObservedCall]:
    """List the calls in a run. Each event comes with whether it was answered."""
    calls = [call for event, answered in events if event.role is not Role.KEPT for call in _calls(event, answered)]
    return calls + [
        ObservedCall(each.operation, {}, Kind.TOOL) for each in divergences if each.reason is Reason.BLOCKED
    ]


def flattened(asked: dict[str, Any]) -> Any:
    """A function's arguments, or a request's query and body fields side by side."""
    if "arguments" in asked:
        return asked["arguments"]
    flat = {name: value for name, value in asked.items() if name != "query"}
    if isinstance(flat.get("body"), dict):
        flat |= flat.pop("body")
    return obj(asked, "query") | flat


def _calls(event: Event, answered: bool) -> Iterator[ObservedCall]:
    turns = read_turns(event) if answered else []
    failed = answered and (_failed(event) or any(turn.reply.error for turn in turns))
    if event.kind is Kind.MODEL:
        # A chat repeats its history, so holding every prompt would take memory by the square of its length.
        arguments = {"model": event.model} if event.model else {}
    else:
        arguments = flattened(arguments_of(event, WHOLE_LIMIT))
    housekeeping = event.role is not Role.STEP or _MCP_UPKEEP.fullmatch(event.operation) is not None
    yield ObservedCall(event.operation, arguments, event.kind, failed, housekeeping)
    yield from (ObservedCall(call.name, call.arguments) for turn in turns for call in turn.reply.calls)


def _failed(event: Event) -> bool:
    if event.response is None or event.response.status >= 400:
        return True
    if event.operation.startswith(MCP_PREFIX):
        result = obj(result_of(event, WHOLE_LIMIT))
        return bool(result.get("isError")) or (isinstance(result.get("code"), int) and result["code"] < 0)
    # An answer that a fork holds back is how a time-out is staged.
    return event.ending not in (Ending.COMPLETE, Ending.ABANDONED) or event.delay > 0


@functools.lru_cache(maxsize=256)
def _glob(pattern: str) -> re.Pattern[str]:
    """Compile a glob in which only `*` is special, since paths hold brackets."""
    return re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
