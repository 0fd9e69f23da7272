"""Reading the bodies of control requests, and writing the answers."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from retape.jsontext.values import parse
from retape.proxy.exchange import Exchange
from retape.service.modes import RunRequest
from retape.service.refusal import Refusal
from retape.session.spec import Outcome
from retape.whereabouts import PLACES_HEADER

BODY_LIMIT = 64 << 10
_PATIENCE = 30

type _Fields = Mapping[str, tuple[str, Callable[[Any], bool]]]


def _is_table(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(each, str) for each in value.values())


_RUN_REQUEST: _Fields = {
    "cassette": ("a name", lambda value: isinstance(value, str)),
    "port": (
        "true, or a number from 1024 to 65535",
        lambda value: isinstance(value, bool) or (isinstance(value, int) and 1024 <= value < 65536),
    ),
    "force": ("true or false", lambda value: isinstance(value, bool)),
    "labels": ("an object of strings", _is_table),
    "variables": ("an object of strings", _is_table),
    "mode": ("record or replay", lambda value: value in ("record", "replay")),
}
_OUTCOME: _Fields = {"exitCode": ("a number from 0 to 255", lambda value: type(value) is int and 0 <= value < 256)}
_CHALLENGES = {
    HTTPStatus.UNAUTHORIZED: [("www-authenticate", 'Bearer realm="Retape"')],
    HTTPStatus.PROXY_AUTHENTICATION_REQUIRED: [("proxy-authenticate", 'Basic realm="Retape"')],
}


async def read_run_request(exchange: Exchange, mode: str) -> RunRequest:
    given = await _read(exchange, _RUN_REQUEST)
    if "cassette" not in given:
        raise _bad('name the cassette, as in {"cassette": "refund"}')
    if given.pop("mode", mode) != mode:
        raise Refusal(HTTPStatus.CONFLICT, "wrong_mode", f"this service's mode is {mode}, and is fixed at its start.")
    port = given.pop("port", False)
    places = parse(exchange.fields.get(PLACES_HEADER, "{}"))
    if not _is_table(places):
        raise _bad(f"the header {PLACES_HEADER} must be a JSON object of strings")
    return RunRequest(**given, places=places, port=0 if port is True else port or None)


async def read_outcome(exchange: Exchange) -> Outcome:
    exit_code = (await _read(exchange, _OUTCOME)).get("exitCode")
    return Outcome(replaces=not exit_code, exit_code=exit_code)


def send_json(exchange: Exchange, document: object, status: HTTPStatus = HTTPStatus.OK) -> None:
    headers = [("content-type", "application/json"), ("cache-control", "no-store"), *_CHALLENGES.get(status, ())]
    exchange.answer(status, headers, json.dumps(document).encode() + b"\n")


def send_refusal(exchange: Exchange, refusal: Refusal) -> None:
    send_json(exchange, {"error": {"code": refusal.code, "message": f"Retape: {refusal}"}}, refusal.status)


async def _read(exchange: Exchange, fields: _Fields) -> dict[str, Any]:
    body = b""
    try:
        async with asyncio.timeout(_PATIENCE):
            while len(body) <= BODY_LIMIT and not exchange.inbox.exhausted:
                body += await exchange.inbox.read()
    except TimeoutError:
        raise _bad(f"the body did not arrive within {_PATIENCE} seconds") from None
    if len(body) > BODY_LIMIT:
        raise Refusal(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "too_large", f"a control body has at most {BODY_LIMIT >> 10} KB."
        )
    try:
        document = json.loads(body.strip() or b"{}")
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise _bad("the body must be a JSON object")
    for name, value in document.items():
        if name not in fields:
            raise _bad(f"the field {name[:60]!r} is unknown. The fields are: {', '.join(fields)}")
        if value is not None and not fields[name][1](value):
            raise _bad(f"{name!r} must be {fields[name][0]}")
    return {name: value for name, value in document.items() if value is not None}


def _bad(problem: str) -> Refusal:
    return Refusal(HTTPStatus.BAD_REQUEST, "bad_request", f"{problem}.")
