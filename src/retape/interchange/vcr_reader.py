"""Reads the cassettes of vcrpy, go-vcr and Ruby's VCR, which spell one structure in several ways.

YAML is loaded as plain data: no tag runs code, and depth and aliases are limited.
"""

from __future__ import annotations

import contextlib
import json
import re
import time
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import yaml

from retape.interchange.capture import LATEST, ImportedCall, ImportedRun, as_recorded, request_at, status_of
from retape.interchange.source import Fields, Malformed, SourceFile, too_deep
from retape.jsontext.values import DEPTH_LIMIT, array, dig, obj
from retape.store.body import Body
from retape.store.events import Headers, Response, header, media_type

if TYPE_CHECKING:
    _Base = yaml.SafeLoader
else:
    _Base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_TAG = "tag:yaml.org,2002:"
_NODE_SIZE = 16
_LONGEST_NUMBER = 100

_STEP = 0.1
"""The files keep no exact times, so calls follow one another: this long each, or as their Date headers say."""

_FORM = "application/x-www-form-urlencoded"
_BODY_FIELDS = {"string", "base64_string", "encoding"}
_TOP = re.compile(r"""(?m)^(?:["']?(?:http_)?interactions["']?\s*:|-\s+(?:request:|!ruby/struct:VCR))""")


def is_vcr_yaml(text: str) -> bool:
    return bool(_TOP.search(text)) or all(re.search(rf"(?m)^{name}:\s+- ", text) for name in ("requests", "responses"))


def is_vcr_document(document: Any) -> bool:
    if isinstance(document, list):
        return "method" in obj(document, 0, "request") and "status" in obj(document, 0, "response")
    names = document.keys() if isinstance(document, dict) else set()
    has_lists = "responses" in names and "method" in obj(document, "requests", 0)
    return has_lists or "interactions" in names or "http_interactions" in names


def read_vcr(document: Fields, source: SourceFile) -> ImportedRun:
    is_ruby = "http_interactions" in document.values
    if "responses" in document and "interactions" not in document:  # as a suite's own serializer is given them
        requests, responses = (list(document.children(name)) for name in ("requests", "responses"))
        if len(requests) != len(responses):
            raise Malformed(f"it has {len(requests)} requests but {len(responses)} responses")
        pairs = list(zip(requests, responses, strict=True))
    else:
        interactions = document.children("http_interactions" if is_ruby else "interactions")
        pairs = [(each.child("request"), each.child("response")) for each in interactions]
    calls = [_call(sent, got, is_ruby) for sent, got in pairs]
    dates = [_date(call) for call in calls]
    now = next(filter(None, dates), time.time())
    for call, date in zip(calls, dates, strict=True):
        call.start = max(now, date)
        call.end, now = call.start + _STEP / 2, call.start + _STEP
    tool = "vcr" if is_ruby else "go-vcr" if any("code" in got for _, got in pairs) else "vcrpy"
    return ImportedRun.timed(tool, [as_recorded(call, source) for call in calls])


def _call(sent: Fields, got: Fields, is_ruby: bool) -> ImportedCall:
    if "protocol" in sent and "uri" not in sent:  # vcrpy before 1.0
        url = f"{sent.text('protocol')}://{sent.text('host')}:{sent.get('port', int)}{sent.text('path')}"
        sent = Fields(sent.values | {"uri": url}, sent.path)
    request = request_at(sent, "url" if "url" in sent and "uri" not in sent else "uri", _headers(sent), b"")
    call = ImportedCall(request, _response(got, is_ruby), 0.0, 0.0)
    if is_ruby:
        request.body = Body.of(_wrapped(sent, encoded=True))
    elif "parsed_body" not in sent and _is_fields(sent.values.get("body")):
        _spell_fields(sent, call)
    else:
        request.body = Body.of(_content(sent, "body"))
    if not request.body.size and sent.number("content_length") > 0:  # go-vcr
        call.lacks = "request body"
    return call


def _response(got: Fields, is_ruby: bool) -> Response:
    headers = _headers(got)
    if "content" in got.values and "status_code" in got:  # httpx, before vcrpy 6
        return Response(_status(got, "status_code"), headers, Body.of(_content(got, "content")))
    body = Body.of(_content(got, "parsed_body") if "parsed_body" in got else _wrapped(got, encoded=is_ruby))
    if "code" in got:  # go-vcr
        reason = _text(got.values.get("status")).partition(" ")[2]
        return Response(_status(got, "code"), headers, body, reason, _headers(got, "trailer"))
    if "status_code" in got:
        return Response(_status(got, "status_code"), headers, body)
    status = got.child("status")
    code = _status(status, "status_code" if "status_code" in status else "code")
    return Response(code, headers, body, _text(status.values.get("message")))


def _status(holder: Fields, name: str) -> int:
    if isinstance(code := holder.values.get(name), str) and re.fullmatch("[0-9]{3}", code):
        holder = Fields({name: int(code)}, holder.path)
    return status_of(holder, name)


def _wrapped(side: Fields, *, encoded: bool) -> bytes:
    """A body that may be wrapped in an object. With `encoded`, the object names the character set of its text."""
    if not isinstance(side.values.get("body"), dict):
        return _content(side, "body")
    body = side.child("body")
    others = [name for name, value in body.values.items() if value and name not in _BODY_FIELDS]
    if others and ("string" not in body or "file" in others):
        raise side.wrong("body", "is not kept as `string` or `base64_string`")
    if body.text("base64_string"):
        return body.decoded("base64_string")
    charset = body.text("encoding") if encoded else ""
    if isinstance(text := body.values.get("string"), str) and charset and not re.search("(?i)puny|idna", charset):
        with contextlib.suppress(LookupError, ValueError):  # Ruby's ASCII-8BIT is no character set
            return text.encode(charset)
    return _content(body, "string")


def _is_fields(body: Any) -> bool:
    return isinstance(body, dict) or (isinstance(body, list) and bool(body) and all(map(_is_pair, body)))


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str | bytes)


def _spell_fields(sent: Fields, call: ImportedCall) -> None:
    """Set the body from aiohttp's `data=` or `json=`. vcrpy saves both alike, before aiohttp has spelled them."""
    request, body = call.request, sent.values["body"]
    fields = list(body.items()) if isinstance(body, dict) else [(name, value) for name, value in body]
    if not (media := media_type(request.headers)):
        is_flat = all(type(value) in (str, int, float) for _, value in fields)
        # OAuth allows only a form.
        media = _FORM if is_flat and (isinstance(body, list) or "grant_type" in body) else "application/json"
        request.headers.append(("content-type", media))
        if fields and is_flat and media != _FORM and "model" not in body:
            call.doubt = f"is read as JSON. If it sent a form, give it the header Content-Type: {_FORM} in the file"
    if any(isinstance(value, bytes) for _, value in fields) or media.startswith("multipart/"):
        call.lacks = "multipart body"
    elif media == _FORM:
        request.body = Body.of(urlencode(fields, doseq=True, errors="replace").encode())
    else:
        request.body = Body.of(_content(Fields({"parsed_body": body}, sent.path), "body"))


def _headers(side: Fields, name: str = "headers") -> Headers:
    """They are an object, a list of pairs, or a list of lines."""
    if not isinstance(listed := side.values.get(name), list):
        pairs = list(side.child(name).values.items())
    elif all(map(_is_pair, listed)):
        pairs = [(key, value) for key, value in listed]
    elif all(isinstance(line, str) and ":" in line for line in listed):
        pairs = [(key, value.strip()) for key, _, value in (line.partition(":") for line in listed)]
    else:
        raise side.wrong(name, "is not an object, or a list of pairs or of lines")
    return [(_text(key), _text(value)) for key, values in pairs for value in _flat(values)]


def _flat(values: Any) -> list[Any]:
    return [inner for value in values for inner in _flat(value)] if isinstance(values, list) else [values]


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else "" if value is None else str(value)


def _content(holder: Fields, name: str) -> bytes:
    """Suites with a serializer of their own often keep JSON as `parsed_body`, to make it readable."""
    parsed = "parsed_body" in holder
    value = holder.values.get(name := "parsed_body" if parsed else name)
    try:
        if parsed or not all(isinstance(piece, str | bytes | None) for piece in _flat(value)):
            return json.dumps(value).encode()
        return b"".join(piece.encode() if isinstance(piece, str) else piece or b"" for piece in _flat(value))
    except (TypeError, ValueError):
        raise holder.wrong(name, "is not text, bytes or JSON") from None


def _date(call: ImportedCall) -> float:
    try:
        moment = parsedate_to_datetime(header(call.response.headers if call.response else [], "date") or "").timestamp()
    except (ValueError, OverflowError):
        return 0.0
    return moment if 0 < moment < LATEST else 0.0


class _Loader(_Base):
    """Also reads the few Python tags that vcrpy has written over the years, as the data that they wrap."""


def _scalar(loader: _Loader, node: Any) -> str:
    return str(loader.construct_scalar(node))


def _integer(loader: _Loader, node: Any) -> int | str:
    # A long number in base 60 takes quadratic time.
    return loader.construct_yaml_int(node) if len(node.value) <= _LONGEST_NUMBER else _scalar(loader, node)


def _sequence(loader: Any, node: Any) -> Any:
    return loader.construct_sequence(node, deep=True)


def _attributes(loader: _Loader, node: Any) -> Any:
    return {str(name).lstrip("_"): value for name, value in loader.construct_mapping(node, deep=True).items()}


def _first_argument(loader: _Loader, node: Any) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return dig(loader.construct_sequence(node, deep=True), 0)
    fields = loader.construct_mapping(node, deep=True)
    return dig(array(fields, "args") or array(fields, "state"), 0)


def _refuse(loader: _Loader, suffix: str, node: Any) -> None:
    raise Malformed(
        f"line {node.start_mark.line + 1} has the tag {node.tag.replace(_TAG, '!!')[:80]}, and only plain data is read"
    )


for _name in ("python/str", "python/unicode", "timestamp", "value"):
    _Loader.add_constructor(_TAG + _name, _scalar)
for _name in (
    "new:_io.BytesIO", "apply:builtins.iter", "apply:builtins.bytearray", "new:multidict._multidict.istr",
    "apply:multidict._multidict.istr", "apply:builtins.frozenset", "apply:__builtin__.frozenset",
):  # fmt: skip
    _Loader.add_constructor(f"{_TAG}python/object/{_name}", _first_argument)
_Loader.add_constructor(_TAG + "python/tuple", _sequence)
_Loader.add_constructor(_TAG + "python/object:vcr.request.Request", _attributes)
_Loader.add_constructor("!binary", _Loader.yaml_constructors[_TAG + "binary"])  # Ruby's spelling
_Loader.add_constructor(_TAG + "int", _integer)
_Loader.add_multi_constructor("", _refuse)


def load_yaml(text: str, source: SourceFile) -> Any:
    try:
        _measure(text, source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or ""):  # libyaml scans ahead, and has a limit of its own
            raise too_deep() from None
        raise Malformed(f"its YAML breaks at line {error.problem_mark.line + 1 if error.problem_mark else 1}") from None
    except RecursionError:
        raise too_deep() from None
    except (yaml.YAMLError, ValueError, TypeError, LookupError, OverflowError):
        raise Malformed("it holds a character or a tagged value that YAML does not allow") from None


def _measure(text: str, source: SourceFile) -> None:
    """Each alias is charged as a copy of what it names."""
    anchors: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    size = deepest = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size, deepest))
            size, deepest = size + _NODE_SIZE, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, outer = opened.pop()
            anchors[anchor] = size - before, deepest - len(opened)
            deepest = max(deepest, outer)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = _NODE_SIZE + len(event.value), 0
            size += _NODE_SIZE + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise Malformed("it has an alias that names nothing, or names what holds it")
            copied, height = anchors[event.anchor]
            source.spend(copied)
            size, deepest = size + copied, max(deepest, len(opened) + height)
        if deepest > DEPTH_LIMIT:
            raise too_deep()
