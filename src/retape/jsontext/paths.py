"""JSON paths: how a rule names fields, and how a difference says where it is.

messages[0].content    one field            messages[*].content    in every element
metadata.*             every member         ..request_id           at any depth
["odd.key"]            a quoted name        $.amount               the `$` is optional
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from enum import Enum

type Step = str | int
type Steps = tuple[Step, ...]
type Position = frozenset[int]
"""The places in a pattern that a walk down a document may have reached. Empty: no match below."""


class _Wild(Enum):
    ANY = "*"
    DEEP = ".."


_TOKEN = re.compile(r'(\.\.)|\.?(?:\[(\d+)\]|\[("(?:[^"\\]|\\.)*")\]|\[\'([^\']*)\'\]|(\*|\[\*\])|([^.\[\]]+))')
_PLAIN_NAME = re.compile(r"[\w@:-]+")


class JsonPath:
    def __init__(self, text: str) -> None:
        """Raises ValueError if `text` is not a path."""
        self.text = text
        self._steps: list[Step | _Wild] = []
        rest = text[1:] if text[:2] in ("$", "$.", "$[") else text
        while rest:
            token = _TOKEN.match(rest)
            if token is None:
                raise ValueError(f"cannot read {rest!r}; a JSON path looks like messages[*].content")
            deep, index, double_quoted, single_quoted, star, name = token.groups()
            if deep or star:
                self._steps.append(_Wild.DEEP if deep else _Wild.ANY)
            elif index or double_quoted:
                self._steps.append(json.loads(index or double_quoted))
            else:
                self._steps.append(name or single_quoted)
            rest = rest[token.end() :]
        if not text or self._steps[-1:] == [_Wild.DEEP]:
            raise ValueError("it names no field; a JSON path looks like messages[*].content")
        self.root = self._closure([0])
        self._named = frozenset(self._steps)
        self._moves: dict[tuple[Position, Step | None], Position] = {}

    @property
    def names(self) -> list[str]:
        """The member names that any document with a match must contain."""
        return [step for step in self._steps if isinstance(step, str)]

    @property
    def has_index(self) -> bool:
        return any(isinstance(step, int) for step in self._steps)

    @property
    def last_name(self) -> str:
        return self.names[-1] if self.names else ""

    def descend(self, position: Position, step: Step) -> Position:
        # All the steps that the path does not name lead to the same place, so there are few moves to remember.
        if (move := (position, step if step in self._named else None)) not in self._moves:
            self._moves[move] = self._descend(position, step)
        return self._moves[move]

    def _descend(self, position: Position, step: Step) -> Position:
        reached = []
        for place in position:
            wanted = self._steps[place] if place < len(self._steps) else None
            if wanted is _Wild.DEEP:
                reached.append(place)
            elif wanted is _Wild.ANY or wanted == step:
                reached.append(place + 1)
        return self._closure(reached)

    def ends_at(self, position: Position) -> bool:
        return len(self._steps) in position

    def matches(self, steps: Iterable[Step]) -> bool:
        position = self.root
        for step in steps:
            position = self.descend(position, step)
        return self.ends_at(position)

    def _closure(self, places: list[int]) -> Position:
        skips = [place + 1 for place in places if self._steps[place : place + 1] == [_Wild.DEEP]]
        return frozenset(places + skips)


def spell(steps: Iterable[Step]) -> str:
    """The path that names exactly these steps."""
    text = ""
    for step in steps:
        if isinstance(step, int):
            text += f"[{step}]"
        elif _PLAIN_NAME.fullmatch(step):
            text += f".{step}" if text else step
        else:
            text += f"[{json.dumps(step)}]"
    return text
