"""The HTTP exchange by which a function that is a boundary is recorded and replayed.

    POST …/calls/NAME   {"kind", "version", "arguments"}
        replay:  {"result": …} or {"error": …}
        record:  {"call": N}; the client runs the function, and reports
    POST …/results/N    {"result": …} or {"error": …}

docs/boundaries.md specifies it for other languages.
"""

from __future__ import annotations

import json
import re
from typing import Any

from retape.errors import InputError
from retape.proxy.exchange import Exchange
from retape.store.events import Headers, Kind, Origin, Request, Response

PREFIX = "/_retape/"
ORIGIN = Origin("retape", "boundary", 0)
JSON: Headers = [("content-type", "application/json")]

_ROUTE = re.compile(r"/_retape/(calls|results)/([^?]+)(?:\?(.*))?")


def read_route(exchange: Exchange) -> tuple[str, str, bool]:
    """`calls` or `results`, the name or number after it, and whether the caller says that it runs alone."""
    found = _ROUTE.fullmatch(exchange.target)
    if found is None or exchange.method != "POST":
        raise _bad_call("the routes are POST calls/NAME and POST results/NUMBER")
    return found[1], found[2], "alone=true" in (found[3] or "").split("&")


def caller_of(exchange: Exchange) -> str | None:
    """Calls that name one caller are never inside each other, however they overlap."""
    found = re.search(r"[?&]caller=([^&]+)", exchange.target)
    return found[1] if found else None


def call_request(name: str, sent: Request) -> Request:
    call = _document(sent)
    if call.get("kind") not in list(Kind) or "arguments" not in call:
        raise _bad_call(f"a call needs 'arguments', and a 'kind' out of: {', '.join(Kind)}")
    return Request("CALL", ORIGIN, f"/{name}", JSON, sent.body)


def result_head(sent: Request) -> Response:
    outcome = _document(sent).keys() & {"result", "error"}
    if len(outcome) != 1:
        raise _bad_call("a result needs either 'result' or 'error'")
    return Response(500 if "error" in outcome else 200, [*JSON, ("content-length", str(sent.body.size))])


def no_such_call(number: str) -> InputError:
    return _bad_call(f"no call {number[:20]} is open")


def _document(sent: Request) -> dict[str, Any]:
    try:
        document = None if sent.body.is_large else json.loads(sent.body.read())
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise _bad_call("its body must be a JSON object of at most 32 MB")
    return document


def _bad_call(problem: str) -> InputError:
    return InputError(f"a boundary call is malformed: {problem}. See docs/boundaries.md.")
