"""Token exchanges that a live model needs: a recorded one would give the agent only a placeholder."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import parse_qsl

from retape.jsontext.values import obj, parse, string
from retape.redaction.placeholders import placeholders
from retape.regression.endpoints import ModelEndpoint
from retape.store.cassette import Cassette
from retape.store.entry import Entry
from retape.store.events import Kind, Request

_GRANTS = ("client_credentials", "refresh_token", "jwt-bearer", "token-exchange", "apikey")
"""The last word of OAuth's `grant_type`. An authorization code is left out: using it spends it."""
_AWS_ACTIONS = ("AssumeRole", "AssumeRoleWithWebIdentity", "AssumeRoleWithSAML", "GetSessionToken")
_POST_PATH = re.compile(r":generate(?:Access|Id)Token$|/sts/v1\.0/issueToken$")
_GET_PATH = re.compile(r"/token$|/federation/credentials$|/security-credentials/[^/]+$|/v[12]/credentials\b")
_SMALL = 1 << 20


def is_token_exchange(request: Request) -> bool:
    """Whether the request only trades one credential for another."""
    if request.method == "GET":
        return _GET_PATH.search(request.path) is not None
    if request.method != "POST" or request.body.size > _SMALL:
        return False
    data = request.body.read()
    fields = obj(parse(data)) or dict(parse_qsl(f"{request.query}&{data.decode('latin-1')}"))
    grant = string(fields, "grant_type") or string(fields, "grantType")
    return (
        grant.rpartition(":")[2] in _GRANTS
        or string(fields, "Action") in _AWS_ACTIONS
        or _POST_PATH.search(request.path) is not None
    )


class RecordedToken(NamedTuple):
    entry: Entry
    endpoint: ModelEndpoint
    placeholders: set[bytes]
    """Those in the exchange's answer."""


def token_endpoints(cassette: Cassette) -> list[ModelEndpoint]:
    return list(dict.fromkeys(token.endpoint for token in model_tokens(cassette)))


def model_tokens(cassette: Cassette) -> list[RecordedToken]:
    """The recorded exchanges whose token went to a model, or to another such exchange."""
    needed: set[bytes] = set()
    found = []
    for entry in reversed(cassette.entries):
        if entry.kind is Kind.MODEL:
            needed |= placeholders_in(entry.request(), body=False)
        elif needed and is_token_exchange(request := entry.request()):
            response = entry.response()
            issued = _placeholders(response.body.read()) if response and response.body.size <= _SMALL else set()
            if needed & issued:
                found.append(RecordedToken(entry, ModelEndpoint(request.method, request.origin, request.path), issued))
                needed |= placeholders_in(request, body=True)
    return found[::-1]


def placeholders_in(request: Request, *, body: bool) -> set[bytes]:
    head = "\n".join([request.target, *(value for _, value in request.headers)]).encode(errors="replace")
    return _placeholders(head) | (_placeholders(request.body.read()) if body and not request.body.is_large else set())


def placeholders_of(text: str) -> set[bytes]:
    return _placeholders(text.encode(errors="replace"))


def _placeholders(data: bytes) -> set[bytes]:
    return {data[start:end] for start, end, *_ in placeholders(data)}
