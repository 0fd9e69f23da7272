"""The report of a replay. docs/schemas has the schema of its JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, Literal, NotRequired, TypedDict

from retape.jsontext.paths import Step, spell
from retape.store.events import Kind, Source


class DifferenceJson(TypedDict):
    path: str
    expected: Any
    received: Any
    absent: NotRequired[Literal["expected", "received"]]


class DivergenceJson(TypedDict):
    seq: int
    kind: str
    operation: str
    source: str
    reason: Literal["changed", "unexpected", "out_of_order", "unconsumed", "blocked"]
    differences: list[DifferenceJson]


class ReportJson(TypedDict):
    """What `Report.to_json` returns. `retape.client` exports these three types."""

    runId: str
    verdict: Literal["matched", "diverged"]
    events: int
    matched: int
    blocked: int
    liveCalls: int
    background: int
    isolation: str
    unrecorded: list[str]
    local: dict[str, int]
    unwatched: str | None
    tolerated: list[dict[str, Any]]
    firstDivergence: DivergenceJson | None
    divergences: list[DivergenceJson]
    warnings: list[str]
    exitCode: int | None
    clock: Literal["recorded", "real"]
    files: dict[str, Any] | None


class _Absent(Enum):
    ABSENT = "absent"


ABSENT = _Absent.ABSENT
"""The value of a field that one side does not have."""


class Reason(StrEnum):
    CHANGED = "changed"
    UNEXPECTED = "unexpected"
    OUT_OF_ORDER = "out_of_order"
    UNCONSUMED = "unconsumed"
    BLOCKED = "blocked"


class Cause(Enum):
    """What a divergence looks like, if that suggests a remedy. `wording` has the advice for each."""

    SKIPPED = auto()
    REPEATED = auto()
    LOGIN = auto()
    RACE = auto()
    REORDERED = auto()
    CLOCK = auto()
    FOLDER = auto()
    TOOL_OUTPUT = auto()


@dataclass(frozen=True, slots=True)
class Difference:
    steps: tuple[Step, ...]
    expected: Any
    """A JSON value or ABSENT. Of a long text, only the words around the change."""
    received: Any
    whole: tuple[Any, Any] | None = field(default=None, compare=False)
    """Both values in full."""

    @property
    def path(self) -> str:
        return spell(self.steps)

    def to_json(self) -> dict[str, Any]:
        result = {"path": self.path, "expected": self.expected, "received": self.received}
        for side in ("expected", "received"):
            if result[side] is ABSENT:
                result |= {side: None, "absent": side}
        return result


@dataclass(frozen=True, slots=True)
class Divergence:
    seq: int
    kind: Kind
    operation: str
    source: Source
    reason: Reason
    differences: list[Difference] = field(default_factory=list)
    cause: Cause | None = field(default=None, compare=False)
    protocol: str | None = field(default=None, compare=False)
    """What a blocked connection looks like, such as MySQL."""

    def to_json(self) -> dict[str, Any]:
        return {
            "seq": self.seq,
            "kind": self.kind,
            "operation": self.operation,
            "source": self.source,
            "reason": self.reason,
            "differences": [difference.to_json() for difference in self.differences],
        }


@dataclass(frozen=True, slots=True)
class Tolerated:
    seq: int
    difference: Difference
    rule: str

    def to_json(self) -> dict[str, Any]:
        return {"seq": self.seq, **self.difference.to_json(), "rule": self.rule}


@dataclass(slots=True)
class Report:
    run_id: str
    events: int = 0
    matched: int = 0
    blocked: int = 0
    """Requests and connections that were refused. Each retry of a miss counts."""
    live_calls: int = 0
    background: int = 0
    isolation: str = "variables"
    unrecorded: list[str] = field(default_factory=list)
    """The addresses outside the run that were reached without being in the cassette."""
    local: dict[str, int] = field(default_factory=dict)
    """How often each of the test's own services was reached."""
    unwatched: str | None = None
    """What could have gone around Retape unseen."""
    tolerated: list[Tolerated] = field(default_factory=list)
    divergences: list[Divergence] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    exit_code: int | None = None
    """The command's own, if Retape ran one."""
    clock: str = "real"
    files: dict[str, Any] | None = None
    """What became of the command's writes, if Retape ran one."""

    def to_json(self) -> dict[str, Any]:
        divergences = [divergence.to_json() for divergence in self.divergences]
        return {
            "runId": self.run_id,
            "verdict": "diverged" if divergences else "matched",
            "events": self.events,
            "matched": self.matched,
            "blocked": self.blocked,
            "liveCalls": self.live_calls,
            "background": self.background,
            "isolation": self.isolation,
            "unrecorded": self.unrecorded,
            "local": self.local,
            "unwatched": self.unwatched,
            "tolerated": [tolerated.to_json() for tolerated in self.tolerated],
            "firstDivergence": divergences[0] if divergences else None,
            "divergences": divergences,
            "warnings": self.warnings,
            "exitCode": self.exit_code,
            "clock": self.clock,
            "files": self.files,
        }
