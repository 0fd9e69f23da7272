"""Reads a suite's filters back from a vcrpy cassette, which keeps them only inside two functions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any

_PLACES = {
    "replace_headers": "header",
    "replace_query_parameters": "query",
    "replace_post_data_parameters": "body",
    "replace_body_parameters": "body",
}


def filtered_names(cassette: Any) -> list[tuple[str, str]]:
    """From `filter_headers` and its like. Each is `header`, `query` or `body`, and a name."""
    return [
        (_PLACES[each.func.__name__], str(name))
        for each in _filters(cassette)
        if isinstance(each, functools.partial) and _is_vcrpys(each) and each.func.__name__ in _PLACES
        for name, _ in each.keywords.get("replacements", ())
    ]


def own_filters(cassette: Any) -> list[str]:
    """The names of the functions given as `before_record_request` and `before_record_response`."""
    functions = (getattr(each, "func", each) for each in _filters(cassette) if not _is_vcrpys(each))
    return [getattr(each, "__name__", type(each).__name__) for each in functions]


def _filters(cassette: Any) -> Iterator[Any]:
    for combined in filter(inspect.isfunction, (cassette._before_record_request, cassette._before_record_response)):
        yield from inspect.getclosurevars(combined).nonlocals.get("filter_functions", ())


def _is_vcrpys(function: Any) -> bool:
    return str(getattr(getattr(function, "func", function), "__module__", "")).startswith("vcr.")
