"""The `[[assert]]` tables of a case. Each has one key that says what is asserted, and may have some that narrow it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from retape.analysis.figures import brief
from retape.regression.cases.observed_calls import ObservedCall, ObservedRun
from retape.regression.cases.schemas import read_schema, violation
from retape.tables import Table

_SHOWN = 160
_ABOUT_FILES = ("file", "file_unchanged")
_CHANGES = ("created", "changed", "deleted")


@dataclass(frozen=True, slots=True)
class Assertion:
    kind: str
    subject: Any
    """The value of the key `kind`: a name, an exit code, a text or a pattern."""
    having: dict[str, Any] | None = None
    times: int | None = None
    after_error: str | None = None
    schema: Any = None
    in_trials: bool = True
    change: str | None = None
    contains: str | None = None

    @classmethod
    def read(cls, values: object, where: str, folder: Path) -> Assertion:
        """A schema in a file is sought from `folder`."""
        table = Table(values, where, [*_KINDS, "with", "times", "after_error", "schema", "change", "contains", "trial"])
        kinds = [kind for kind in _KINDS if kind in table.values]
        if len(kinds) != 1:
            raise table.error(f"give exactly one of: {', '.join(_KINDS)}.")
        kind = kinds[0]
        if stray := sorted(table.values.keys() - {kind, "trial", *_KINDS[kind].narrowed_by}):
            raise table.error(
                f"'{stray[0]}' means nothing beside '{kind}'. Remove it, or give it an [[assert]] of its own."
            )
        subject = table.get(kind, int) if kind == "exit_code" else table.get(kind, str)
        if subject == "":
            raise table.error(f"'{kind}' is empty, so it would assert nothing.")
        if kind == "output_matches":
            table.pattern(kind)
        if (change := table.get("change", str)) not in (None, *_CHANGES):
            raise table.error(f"'change' must be one of: {', '.join(_CHANGES)}.")
        having = table.get("with", dict)
        return cls(
            kind,
            subject,
            having and json.loads(json.dumps(having, default=lambda moment: moment.isoformat())),
            table.get("times", int),
            table.get("after_error", str),
            read_schema(table, folder) if kind == "arguments_of" else None,
            table.get("trial", bool) is not False and kind not in _ABOUT_FILES,
            change,
            table.get("contains", str),
        )

    @property
    def is_about_files(self) -> bool:
        return self.kind in _ABOUT_FILES

    def __str__(self) -> str:
        text = f"{self.kind} {brief(self.subject, _SHOWN)}"
        text += f" with {brief(self.having, _SHOWN)}" if self.having else ""
        text += f" after an error of {self.after_error}" if self.after_error else ""
        text += f" {self.change}" if self.change else ""
        text += f" contains {brief(self.contains, _SHOWN)}" if self.contains else ""
        return text if self.times is None else f"{text}, times {self.times}"

    def problem(self, conduct: ObservedRun) -> str | None:
        """Why the assertion does not hold. None if it does."""
        return _KINDS[self.kind].check(self, conduct)

    def fits(self, call: ObservedCall) -> bool:
        return call.is_named(self.subject) and (not self.having or _has(call.arguments, self.having))


def _has(actual: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(key in actual and _has(actual[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list):
        return isinstance(actual, list) and len(actual) == len(wanted) and all(map(_has, actual, wanted))
    if isinstance(actual, str) and not isinstance(wanted, str):
        return actual == json.dumps(wanted)  # a query or a form has only text
    return bool(actual == wanted) and isinstance(actual, bool) == isinstance(wanted, bool)


def _spelled(call: ObservedCall) -> str:
    return f"{call.name} {brief(call.arguments, _SHOWN)}" if call.arguments else call.name


def _instead(name: str, calls: list[ObservedCall]) -> str:
    if alike := [call for call in calls if call.is_named(name)]:
        return f"the call was {_spelled(alike[-1])}"
    others = dict.fromkeys(call.name for call in calls if call.chosen or call.is_act)
    return f"it was not called; the calls were {brief(', '.join(others), _SHOWN)}" if others else "nothing was called"


def _called(assertion: Assertion, conduct: ObservedRun) -> str | None:
    calls = conduct.calls
    if name := assertion.after_error:
        failure = next((at for at, call in enumerate(calls) if call.failed and call.is_named(name)), None)
        if failure is None:
            return f"{name} never failed" if conduct.named(name) else f"{name} was not called"
        calls = calls[failure + 1 :]
    fitting = [call for call in calls if assertion.fits(call)]
    # A model's choice, and the function of the same name that carries it out, are one call.
    count = max(sum(call.chosen for call in fitting), sum(not call.chosen for call in fitting))
    if assertion.times is not None and (count or not assertion.times):
        return None if count == assertion.times else f"the number of such calls was {count}"
    return None if count else _instead(assertion.subject, calls)


def _arguments_of(assertion: Assertion, conduct: ObservedRun) -> str | None:
    calls = conduct.named(assertion.subject)
    if not calls:
        return _instead(assertion.subject, conduct.calls)
    return next(filter(None, (violation(call.arguments, assertion.schema) for call in calls)), None)


def _never(assertion: Assertion, conduct: ObservedRun) -> str | None:
    return next((f"it was attempted: {_spelled(call)}" for call in conduct.calls if assertion.fits(call)), None)


def _last_request(assertion: Assertion, conduct: ObservedRun) -> str | None:
    last = next((call for call in reversed(conduct.calls) if call.is_act), None)
    if last is None:
        return "no request was made to a tool"
    return None if assertion.fits(last) else f"it was {_spelled(last)}"


def _exit_code(assertion: Assertion, conduct: ObservedRun) -> str | None:
    return None if conduct.exit_code == assertion.subject else f"the command exited {conduct.exit_code}"


def _output(assertion: Assertion, conduct: ObservedRun) -> str | None:
    pattern = re.escape(assertion.subject) if assertion.kind == "output" else assertion.subject
    if re.search(pattern, conduct.output, re.MULTILINE):
        return None
    ending = brief(conduct.output[-_SHOWN:], _SHOWN)
    return f"the output ended: {ending}" if ending else "there was no output"


def _file(assertion: Assertion, conduct: ObservedRun) -> str | None:
    changes = conduct.changed(assertion.subject)
    if not changes:
        others = ", ".join(change.name for change in conduct.files)
        return f"it was not touched; the run changed {brief(others, _SHOWN)}" if others else "no file was touched"
    fitting = [change for change in changes if assertion.change in (None, change.verb)]
    if not fitting:
        return f"{changes[0].name} was {changes[0].verb}"
    contents = [change.after.content or b"" for change in fitting if change.after]
    if assertion.contains is None or any(assertion.contains.encode() in content for content in contents):
        return None
    return f"{fitting[0].name} {'does not hold that text' if contents else 'was deleted'}"


def _file_unchanged(assertion: Assertion, conduct: ObservedRun) -> str | None:
    return next((f"{change.name} was {change.verb}" for change in conduct.changed(assertion.subject)), None)


class _Kind(NamedTuple):
    check: Callable[[Assertion, ObservedRun], str | None]
    narrowed_by: tuple[str, ...] = ()


_KINDS = {
    "called": _Kind(_called, ("with", "times", "after_error")),
    "arguments_of": _Kind(_arguments_of, ("schema",)),
    "never": _Kind(_never, ("with",)),
    "last_request": _Kind(_last_request, ("with",)),
    "exit_code": _Kind(_exit_code),
    "output": _Kind(_output),
    "output_matches": _Kind(_output),
    "file": _Kind(_file, ("change", "contains")),
    "file_unchanged": _Kind(_file_unchanged),
}


class Check(NamedTuple):
    assertion: Assertion
    problem: str | None

    def to_json(self) -> dict[str, Any]:
        return {"assertion": str(self.assertion), "passed": self.problem is None, "problem": self.problem}
