"""Reading each message of a chat once, however many requests repeat it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate

from retape.jsontext.history import with_list
from retape.jsontext.values import Object, dig, parse
from retape.store.history import Split


class SharedItem(dict[str, Any]):
    """An object in a list that many requests have. It keeps what was read from it, so it must not be changed."""

    __slots__ = ("readings",)

    def __init__(self, fields: Object) -> None:
        super().__init__(fields)
        self.readings: dict[object, tuple[object, Any]] = {}


def once[**P, T](read: Callable[Concatenate[Object, P], T]) -> Callable[Concatenate[Object, P], T]:
    """Make `read` run on a `SharedItem` only when its other arguments, which are positional, have changed."""

    @functools.wraps(read)
    def remembering(item: Object, /, *more: P.args, **named: P.kwargs) -> T:
        if type(item) is not SharedItem:
            return read(item, *more, **named)
        known: tuple[object, T] | None = item.readings.get(read)
        if known is None or known[0] != more:
            known = item.readings[read] = more, read(item, *more, **named)
        return known[1]

    return remembering


def parse_shared(split: Split[SharedItem]) -> Object | None:
    """The request, in which only the items that are new were parsed. None if it has to be parsed whole."""
    document = parse(split.outline)
    for steps, _, items in split.lists:
        if dig(document, *steps) != []:  # it is not JSON, or a later member has the same name
            return None
        for item in [item for item in items if item.note is None]:
            if type(fields := parse(item.raw)) is not dict:
                return None
            item.note = SharedItem(fields)
        document = with_list(document, steps, [item.note for item in items])
    return dict(document)
