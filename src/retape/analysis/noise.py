"""Values in a decision that differ in every run: what [[ignore]] rules name, and the time of the run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from retape.analysis.story import Step, Story
from retape.dialects.loose import Object
from retape.matching.rules import IgnoreRule

IGNORED = "<ignored>"
NOW = "<now>"

_NEAR = 120.0
_TIMESTAMP = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?|(?<![\w.])1\d{9}(?:\d{3}|\.\d+)?(?!\w)"
)

type Path = tuple[str | int, ...]


class Noise:
    def __init__(self, story: Story, rules: Sequence[IgnoreRule]) -> None:
        self._header = story.cassette.header
        self._rules = [rule for rule in rules if rule.part != "headers"]

    def ignores(self, step: Step) -> bool:
        """Whether a rule names the whole event."""
        return any(not (rule.field or rule.pattern) and rule.kind for rule in self._covering(step))

    def mask(self, step: Step, content: Object) -> Object:
        rules = self._covering(step)
        return {key: self._walk(value, (key,), rules, step) for key, value in content.items()}

    def mask_operation(self, step: Step) -> str:
        """A loopback server gets another port in each run, and is the same tool all the same."""
        operation, origin = step.entry.operation, step.entry.origin
        if origin.host in ("127.0.0.1", "::1", "localhost"):
            operation = operation.replace(origin.authority, origin.authority.removesuffix(f":{origin.port}"), 1)
        return str(self._walk(operation, ("path",), self._covering(step), step))

    def _covering(self, step: Step) -> list[IgnoreRule]:
        entry = step.entry
        rules = [
            rule for rule in self._rules if rule.kind in (None, entry.kind) and rule.scope.covers_origin(entry.origin)
        ]
        request = entry.request() if any(rule.scope.path or rule.scope.method for rule in rules) else None
        return [rule for rule in rules if request is None or rule.scope.covers(request)]

    def _walk(self, value: Any, path: Path, rules: list[IgnoreRule], step: Step) -> Any:
        for rule in rules:
            named = _names(rule, path)
            if named and not rule.pattern:
                return IGNORED
            if rule.pattern and isinstance(value, str) and (named or not rule.field):
                value = rule.pattern.sub(_blank, value)
        if isinstance(value, dict):
            return {key: self._walk(inner, (*path, key), rules, step) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._walk(inner, (*path, at), rules, step) for at, inner in enumerate(value)]
        if isinstance(value, str):
            return _TIMESTAMP.sub(lambda found: NOW if self._is_now(found[0], step) else found[0], value)
        return NOW if _TIMESTAMP.fullmatch(str(value)) and self._is_now(str(value), step) else value

    def _is_now(self, text: str, step: Step) -> bool:
        if "-" not in text:
            moments = [float(text), float(text) / 1000]
        else:
            try:
                moment = datetime.fromisoformat(text)
            except ValueError:
                return False
            utc = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            moments = [utc] if moment.tzinfo else [utc, utc - self._header.utc_offset]
        return any(-_NEAR <= moment - self._header.time <= step.entry.end + _NEAR for moment in moments)


def _names(rule: IgnoreRule, path: Path) -> bool:
    if rule.field is None or path[0] == "path" or (path[0] == "query") != (rule.part == "query"):
        return False
    if (name := rule.field.last_name) and name not in (*path, "params"):
        return False
    # Rules name a place in the body as sent, where a function's or an MCP tool's arguments lie deeper.
    sent = (path[1:], path, ("params", *path), ("arguments", *path)) if path[0] == "arguments" else (path[1:],)
    return any(rule.field.matches(steps) for steps in sent)


def _blank(found: re.Match[str]) -> str:
    start, end = found.span(1 if found.re.groups and found[1] is not None else 0)
    return found.string[found.start() : start] + IGNORED + found.string[end : found.end()]
