"""A report's `details`: what a page shows of a replay beyond its verdict. All of it is redacted."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from retape.dialects.plain import as_text
from retape.jsontext.canonical import plain
from retape.jsontext.values import Object
from retape.matching.misses import KEPT_REQUESTS
from retape.matching.report import ABSENT, Difference, Divergence
from retape.store.events import Request

if TYPE_CHECKING:
    from retape.session.replay import ReplaySession

_LONGEST_BODY = 2 << 20
_TAIL = 8000
_REDACTED_TAIL = 256 << 10
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def details(session: ReplaySession, divergences: Sequence[Divergence], output: Mapping[str, str | None]) -> Object:
    """`output` has what the command wrote to the streams that were kept, by their names."""
    texts = {
        name: session.redactor.text(_COLOUR.sub("", text[-_REDACTED_TAIL:]))
        for name, text in output.items()
        if text is not None
    }
    return {
        "divergences": [_divergence(each, session.misses.request_of(each)) for each in divergences[:KEPT_REQUESTS]],
        **{name: text[-_TAIL:] for name, text in texts.items()},
        "cut": [name for name, text in texts.items() if len(text) > _TAIL],
    }


def _divergence(divergence: Divergence, request: Request | None) -> Object:
    # A long text is several differences, one for each place in it.
    whole = {(each.steps, None if each.whole else at): _whole(each) for at, each in enumerate(divergence.differences)}
    return {"differences": [each.to_json() for each in whole.values()], "request": request and _request(request)}


def _whole(difference: Difference) -> Difference:
    if difference.whole is None:
        return difference
    expected, received = (value if value is ABSENT else plain(value) for value in difference.whole)
    return Difference(difference.steps, expected, received)


def _request(request: Request) -> Object:
    body = as_text(request.body.read()) if request.body.size <= _LONGEST_BODY else None
    return {
        "method": request.method,
        "url": request.url,
        "headers": [list(pair) for pair in request.headers],
        "body": body,
        "size": request.body.size,
    }
