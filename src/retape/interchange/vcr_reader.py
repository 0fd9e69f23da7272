"""Reads vcrpy cassettes. YAML is loaded as plain data: no tag runs code, and depth and aliases are limited."""

from __future__ import annotations

import json
import time
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

import yaml

from retape.interchange.capture import LATEST, ImportedCall, ImportedRun, as_recorded, request_at, status_of
from retape.interchange.source import Fields, Malformed, SourceFile, too_deep
from retape.jsontext.values import DEPTH_LIMIT, array, dig
from retape.store.body import Body
from retape.store.events import Headers, Response, header

if TYPE_CHECKING:
    _Base = yaml.SafeLoader
else:
    _Base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_TAG = "tag:yaml.org,2002:"
_NODE_SIZE = 16
_LONGEST_NUMBER = 100

_STEP = 0.1
"""vcrpy keeps no times, so calls follow one another: this long each, or as their Date headers say."""


def read_vcr(document: Fields, source: SourceFile) -> ImportedRun:
    calls = [_call(interaction) for interaction in document.children("interactions")]
    dates = [_date(call) for call in calls]
    now = next(filter(None, dates), time.time())
    for call, date in zip(calls, dates, strict=True):
        call.start = max(now, date)
        call.end, now = call.start + _STEP / 2, call.start + _STEP
    return ImportedRun.timed("vcrpy", [as_recorded(call, source) for call in calls])


def _call(interaction: Fields) -> ImportedCall:
    sent, got = interaction.child("request"), interaction.child("response")
    headers = _headers(sent)
    if isinstance(sent.values.get("body"), dict) and header(headers, "content-type") is None:
        headers.append(("content-type", "application/json"))  # aiohttp's json=, which it spells after vcrpy looked
    request = request_at(sent, "uri", headers, _content(sent, "body"))
    if "status_code" in got:  # httpx, before vcrpy 6
        response = Response(status_of(got, "status_code"), _headers(got), Body.of(_content(got, "content")))
    else:
        status = got.child("status")
        content = _content(got if "parsed_body" in got else got.child("body"), "string")
        response = Response(status_of(status, "code"), _headers(got), Body.of(content), status.text("message"))
    return ImportedCall(request, response, 0.0, 0.0)


def _headers(side: Fields) -> Headers:
    headers = side.child("headers")
    return [(_text(name), _text(value)) for name, values in headers.values.items() for value in _flat(values)]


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
    "apply:multidict._multidict.istr",
):  # fmt: skip
    _Loader.add_constructor(f"{_TAG}python/object/{_name}", _first_argument)
_Loader.add_constructor(_TAG + "python/tuple", _sequence)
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
