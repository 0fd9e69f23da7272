"""Changing values in JSON text. All other bytes stay, since agents pass an answer on to a model as it is spelled."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from retape.dialects.loose import parse, parse_if_json
from retape.jsontext.paths import Step

type Steps = tuple[Step, ...]
type Edit = Callable[[Steps, Any], str | None]
"""Gives the JSON text to put in a value's place, or None to look inside the value."""

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s,:\ufeff]*")
_STREAMED = re.compile(r"^(data: ?|)(\{[^\r\n]*)", re.MULTILINE)


def edit_json(text: str, edit: Edit) -> str:
    """`text` is a document, or a stream with one on each line. JSON in a string is edited too."""
    if isinstance(parse(text.removeprefix("\ufeff")), dict | list):
        return _edited(text, (), edit)
    return _STREAMED.sub(lambda line: line[1] + (_edited(line[2], (), edit) if parse(line[2]) else line[2]), text)


def leaves(text: str) -> list[tuple[Steps, Any]]:
    """Each string, number, boolean and null that `edit_json` would visit."""
    found: list[tuple[Steps, Any]] = []

    def note(steps: Steps, value: Any) -> None:
        if not isinstance(parse_if_json(value), dict | list):
            found.append((steps, value))

    edit_json(text, note)
    return found


def _edited(text: str, steps: Steps, edit: Edit) -> str:
    pieces, place = [], 0
    for start, end, new in _edits(text, _skip(text, 0), steps, edit):
        pieces += [text[place:start], new]
        place = end
    return "".join(pieces) + text[place:]


def _edits(text: str, opening: int, steps: Steps, edit: Edit) -> Iterator[tuple[int, int, str]]:
    """For the members of the object or array that begins at `opening`."""
    place, index = _skip(text, opening + 1), 0
    while text[place] not in "]}":
        step: Step = index
        if text[opening] == "{":
            step, place = _DECODER.raw_decode(text, place)
            place = _skip(text, place)
        value, end = _DECODER.raw_decode(text, place)
        inner = (*steps, step)
        if (new := edit(inner, value)) is not None:
            yield place, end, new
        elif isinstance(value, dict | list):
            yield from _edits(text, place, inner, edit)
        elif isinstance(parse_if_json(value), dict | list) and (new := _edited(value, inner, edit)) != value:
            yield place, end, json.dumps(new)
        place, index = _skip(text, end), index + 1


def _skip(text: str, place: int) -> int:
    found = _BETWEEN.match(text, place)
    assert found is not None
    return found.end()
