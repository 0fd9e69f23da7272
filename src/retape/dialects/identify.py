"""Identifying a request: its kind, its operation and the model that it asks for."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

import orjson

from retape.dialects.endpoints import Endpoint, endpoints_at, provider_at
from retape.dialects.retrieval import is_retrieval
from retape.jsontext.values import Object, obj, parse, string
from retape.store.commands import COMMAND_SCHEMES, KIND_HEADER
from retape.store.events import Kind, Request, header, media_type

MCP_PREFIX = "mcp/"

_MCP_METHOD = re.compile(
    r"initialize|ping|(?:tools|resources|prompts|notifications|completion|logging|tasks|server|subscriptions)/.+"
)
_FORM_FIELD = re.compile(rb'form-data; name="?([\w\[\]]+)"?(?:\r\n(?:[^\r\n]+\r\n)*\r\n([^\r\n]{0,200}))?')
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")
_KINDS = {kind.value: kind for kind in Kind}


class Identity(NamedTuple):
    kind: Kind
    operation: str
    model: str | None = None


def identify(request: Request) -> Identity:
    """Never raises, and never reads a large body."""
    if request.origin.scheme == "retape":
        return _boundary(request)
    if request.origin.scheme in COMMAND_SCHEMES:
        kind = _KINDS.get(header(request.headers, KIND_HEADER) or "", Kind.TOOL)
        return Identity(kind, f"{request.method} {request.origin.authority}{request.path}")
    if found := model_endpoint(request):
        return Identity(Kind.MODEL, found.operation, model_asked(request))
    if call := mcp_message(request):
        kind = Kind.RETRIEVAL if call["method"] == "resources/read" else Kind.TOOL
        return Identity(kind, _mcp_operation(call["method"], obj(call, "params")))
    method, path = request.method.upper(), request.path
    kind = Kind.RETRIEVAL if is_retrieval(method, request.origin.host, path) else Kind.TOOL
    return Identity(kind, f"{method} {request.origin.authority}{path}")


def model_endpoint(request: Request) -> Endpoint | None:
    if request.origin.scheme == "retape" or request.origin.scheme in COMMAND_SCHEMES:
        return None
    for endpoint, _ in endpoints_at(request.method.upper(), request.path):
        if not endpoint.needs or _is_providers_own(request) or _has_shape(request, endpoint):
            return endpoint
    return None


def model_asked(request: Request) -> str | None:
    """The model that a request to a model endpoint names, in its path, body or query."""
    in_path = next((model for _, model in endpoints_at(request.method.upper(), request.path) if model), None)
    if in_path:
        return unquote(in_path)
    fields = _fields(request)
    deployment = _DEPLOYMENT.search(request.path)
    return string(fields, "model") or string(fields, "deployment") or (deployment and deployment[1]) or None


def mcp_message(request: Request) -> Object | None:
    """The JSON-RPC message, if this is a call of an MCP server over HTTP."""
    if not request.body.size or request.body.is_large:
        return None
    data = request.body.read()
    # Only `params` can be long, so in any key order the version is near one end.
    if b'"jsonrpc"' not in data[:512] and b'"jsonrpc"' not in data[-512:]:
        return None
    message = _parse(data)
    return message if "jsonrpc" in message and _MCP_METHOD.fullmatch(string(message, "method")) else None


def boundary_name(request: Request) -> str:
    return unquote(request.path.removeprefix("/"))


def _boundary(request: Request) -> Identity:
    name, fields = boundary_name(request), _fields(request)
    if name.startswith(MCP_PREFIX):
        name = _mcp_operation(name.removeprefix(MCP_PREFIX), obj(fields, "arguments"))
    return Identity(_KINDS.get(string(fields, "kind"), Kind.TOOL), name)


def _mcp_operation(method: str, params: Object) -> str:
    return f"{MCP_PREFIX}{method} {string(params, 'name')[:200]}".rstrip()


def _is_providers_own(request: Request) -> bool:
    # Below these, a provider keeps state: adding to a thread's /messages runs no model.
    holds_state = re.search("/(?:threads|conversations|sessions|agents)/[^/]+/", request.path)
    return provider_at(request.origin.host) is not None and not holds_state


def _has_shape(request: Request, endpoint: Endpoint) -> bool:
    if endpoint.dialect == "anthropic" and header(request.headers, "anthropic-version"):
        return request.body.is_large or "messages" in _fields(request)
    fields = _fields(request)
    if not string(fields, "model"):
        fields.pop("model", None)
    if "/openai/deployments/" in request.path:
        fields["model"] = ""
    return all(fields.keys() & need.split("|") for need in endpoint.needs)


def _fields(request: Request) -> Object:
    """The top level of what a request says: its JSON body, its form, or else its query."""
    if not request.body.size:
        return dict(parse_qsl(request.query))
    if request.body.is_large:
        return {}
    data = request.body.read()
    if media_type(request.headers) == "multipart/form-data":
        return {name.decode(): value.decode(errors="replace") for name, value in _FORM_FIELD.findall(data)}
    return _parse(data)


def _parse(data: bytes) -> Object:
    try:
        return obj(orjson.loads(data))
    except orjson.JSONDecodeError:
        return obj(parse(data))
