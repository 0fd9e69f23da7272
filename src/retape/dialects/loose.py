"""Moved to `retape.jsontext`."""

from retape.jsontext.values import (
    Object,
    array,
    compact,
    count,
    dig,
    obj,
    objects,
    parse,
    parse_body,
    parse_if_json,
    string,
)

__all__ = [
    "Object",
    "array",
    "compact",
    "count",
    "dig",
    "obj",
    "objects",
    "parse",
    "parse_body",
    "parse_if_json",
    "string",
]
