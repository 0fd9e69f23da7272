"""Replacing values in JSON text. All other bytes stay, since agents pass a response on to a model as it is spelled."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from retape.jsontext.edits import Edit, edited, shifted
from retape.jsontext.framing import one_line_objects
from retape.jsontext.paths import Steps
from retape.jsontext.tokens import Type, tokens
from retape.jsontext.values import parse, parse_if_json

type Replacer = Callable[[Steps, Any], str | None]
"""Returns the JSON text to put in a value's place, or None to keep it. Members come before their container."""


def edit_json(text: str, replacer: Replacer, outer: Steps = ()) -> str:
    """Edit a document, or a stream with one on each line. JSON inside a string is edited too."""
    data = text.encode(errors="surrogatepass")
    documents = [(0, data)] if isinstance(parse(data), dict | list) else one_line_objects(data)
    edits = [edit for start, document in documents for edit in shifted(_edits(document, replacer, outer), start)]
    return edited(data, edits).decode(errors="surrogatepass")


def leaves(text: str) -> list[tuple[Steps, Any]]:
    """Each string, number, boolean and null that `edit_json` would visit."""
    found: list[tuple[Steps, Any]] = []

    def note(steps: Steps, value: Any) -> None:
        if not isinstance(parse_if_json(value), dict | list):
            found.append((steps, value))

    edit_json(text, note)
    return found


def _edits(document: bytes, replacer: Replacer, outer: Steps) -> list[Edit]:
    edits: list[Edit] = []
    for token in (token for token in tokens(document) if token.steps):
        (start, end), steps = token.span, outer + token.steps
        value = json.loads(document[start:end], strict=False)
        new = replacer(steps, value)
        if new is None and token.type is Type.STRING and isinstance(parse_if_json(value), dict | list):
            new = None if (inner := edit_json(value, replacer, steps)) == value else json.dumps(inner)
        if new is not None:
            while edits and edits[-1].start >= start:
                edits.pop()
            edits.append(Edit(start, end, new.encode(errors="surrogatepass")))
    return edits
